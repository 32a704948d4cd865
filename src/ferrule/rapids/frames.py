"""`to_cudf`: a result's table as a cuDF frame."""

from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.algorithms.kmeans.result import KMeans
from ferrule.algorithms.top_k import TopK
from ferrule.core.results import Neighbors, SomeIds
from ferrule.errors import InputError
from ferrule.rapids.loading import require
from ferrule.runtime import Array
from ferrule.runtime.interop.gather import gather
from ferrule.tables.buffers import without_views


def to_cudf(result: Any) -> Any:
    """The table of `result.to_arrow()`. If the result's arrays are on a GPU, it is made there."""
    if not isinstance(result, pa.Table) and not hasattr(result, "to_arrow"):
        raise InputError(
            f"to_cudf needs a result that has a table, such as knn's, not {type(result).__name__}."
        )
    cudf = require("cudf")
    build = _BUILDERS.get(type(result))
    lead = getattr(result, "labels" if isinstance(result, KMeans) else "indices", None)
    kept = result._ids.kept if isinstance(result, Neighbors) else getattr(result, "_kept", None)
    on_card = isinstance(lead, Array) and lead.device.kind == "cuda"
    if build is None or lead is None or not on_card or (kept and kept.places):
        return _uploaded(result if isinstance(result, pa.Table) else result.to_arrow())
    cupy = require("cupy")
    # CuPy waits for the arrays on its current stream, and cuDF works on the default one.
    with cupy.cuda.Device(lead.__dlpack_device__()[1]), cupy.cuda.Stream.null:
        columns = build(cupy, result)
        for side, label, values in kept.beside(columns) if kept else ():
            columns |= _labels(label, values, columns[side])
        return cudf.DataFrame(columns)


def _uploaded(table: pa.Table) -> Any:
    """cuDF has neither float16 nor Arrow's views."""
    kinds = [pa.float32() if k == pa.float16() else without_views(k) for k in table.schema.types]
    schema = pa.schema(zip(table.column_names, kinds, strict=True))
    return require("cudf").DataFrame.from_arrow(table.cast(schema))


def _labels(name: str, ids: Any, rows: Any) -> dict[str, Any]:
    """The ids of `rows`, if there are any."""
    if ids is None:
        return {}
    if isinstance(ids, SomeIds):
        ids, rows = ids.values, require("cupy").asarray(ids.rows).searchsorted(rows)
    return {name: _uploaded(pa.table({name: ids}))[name].take(rows).reset_index(drop=True)}


def _of_neighbors(cupy: Any, result: Neighbors) -> dict[str, Any]:
    indices, values = cupy.from_dlpack(result.indices), cupy.from_dlpack(result.distances)
    row, place = cupy.nonzero(indices >= 0)
    query, neighbor = row + result._first_query, indices[row, place]
    return {
        "query": query,
        "rank": place + 1,
        "neighbor": neighbor,
        "score" if result._metric.is_product else "distance": values[row, place],
        **_labels("query_id", result._ids.queries, query),
        **_labels("neighbor_id", result._ids.rows, neighbor),
    }


def _of_top_k(cupy: Any, result: TopK) -> dict[str, Any]:
    indices, values = cupy.from_dlpack(result.indices), result.values
    if values.dtype.name in ("float16", "bfloat16"):
        stream, narrow = values.device.streams[0], values
        gather(stream, values := stream.empty(narrow.shape, np.float32), narrow)
    row, place = map(cupy.ascontiguousarray, cupy.nonzero(indices >= 0))
    value = cupy.from_dlpack(values)[row, place]
    ranked = {"row": row, "rank": place + 1, "index": indices[row, place], "value": value}
    return ranked | _labels("id", result._ids, row)


def _of_kmeans(cupy: Any, result: KMeans) -> dict[str, Any]:
    labels, costs, metric = cupy.from_dlpack(result.labels), result._costs, result._metric
    rows = cupy.flatnonzero(labels >= 0)
    costs = (cupy.from_dlpack if isinstance(costs, Array) else cupy.asarray)(costs)[rows]
    distances = costs if metric.normalises else metric.value_of_sum(costs)
    clustered = {"row": rows, "cluster": labels[rows], "distance": distances}
    return clustered | _labels("id", result._ids, rows)


_BUILDERS: dict[type, Any] = {Neighbors: _of_neighbors, TopK: _of_top_k, KMeans: _of_kmeans}
