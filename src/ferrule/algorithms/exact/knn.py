"""Exact k nearest neighbours."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from ferrule.algorithms.exact.direct import search_directly
from ferrule.algorithms.exact.join import Join, open_loaders, search_call
from ferrule.core.arguments import whole_number
from ferrule.core.context import DeviceSpec, Memory
from ferrule.core.delivery import HostResults
from ferrule.core.kept import pair_columns
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import Ids, Neighbors
from ferrule.core.sizing import check_result_fits
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.best import Best
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.merge_topk import TopKSink
from ferrule.runtime import Stream


def knn(
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: str = "euclidean",
    where: Any = None,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> Neighbors:
    """The `k` rows of `data` nearest to each query, exactly as a float64 brute force finds them.

    Without `queries`, every row is a query and is not its own neighbour. `where`, a boolean mask or
    a pyarrow expression, selects the rows that may be neighbours. Ties go to the lower row.
    """
    k, kind = whole_number(k, "k"), parse_metric(metric)
    options = {"device": device, "memory": memory, "progress": progress, "stream": stream}
    with search_call(data, queries, **options) as call:
        rows, asked = open_loaders(call)
        return nearest(rows, asked, kind, rows.mask(where), k, ids_of(rows, asked))


def iter_knn(
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: str = "euclidean",
    where: Any = None,
    **options: Any,
) -> Iterator[Neighbors]:
    """`knn` for one group of queries after another, with k cut to the number of rows."""
    k, kind = whole_number(k, "k"), parse_metric(metric)
    with search_call(data, queries, **options) as call:
        rows, asked = open_loaders(call)
        ids, k = ids_of(rows, asked), max(1, min(k, rows.rows))
        join = Join(rows, asked, kind, rows.mask(where), k=k, answer=k * Best.BYTES)
        with closing(join.groups()) as groups:
            for group in groups:
                best = Best.cleared(call.stream, kind, len(group.values), k)
                join.search(group, group.chosen(None), TopKSink(best))
                found = call.stream.download(best.rows), call.stream.download(best.distances)
                del best
                yield Neighbors(*found, kind, ids, group.first)
        if not asked.rows:
            yield Neighbors(np.empty((0, k), np.int64), np.empty((0, k)), kind, ids)


def ids_of(rows: ChunkLoader, queries: ChunkLoader) -> Ids:
    of_rows, kept = rows.source.ids(), pair_columns(queries.source, rows.source)
    return Ids(of_rows if queries is rows else queries.source.ids(), of_rows, kept)


def nearest(
    rows: ChunkLoader,
    queries: ChunkLoader,
    metric: Metric,
    mask: Mask | None,
    k: int,
    ids: Ids,
    quantized: QuantizedRows | None = None,
) -> Neighbors:
    """The whole answer, on the host or on the caller's stream."""
    call, count, found = rows.call, queries.rows, max(1, min(k, rows.rows))
    stream = call.stream
    if small := search_directly(rows, queries, metric, mask, k, quantized):
        return Neighbors(*small, metric, ids)
    if call.blocking or found < k:
        what = f"{k:,} neighbours for each of {count:,} queries"
        advice = "Lower k, or let `ferrule knn -o FILE` stream them to a file."
        check_result_fits(count * k * Best.BYTES, what, advice)
        on_host = HostResults(stream, (count, k), np.int64, np.float64)
        result = None
    else:
        result = Best.cleared(stream, metric, count, k)
    answer = 0 if result else found * Best.BYTES
    join = Join(rows, queries, metric, mask, k=found, answer=answer, quantized=quantized)
    with closing(join.groups()) as groups:
        for group in groups:
            size = len(group.values)
            span = slice(group.first, group.first + size)
            if result:
                sink = TopKSink(result if size == count else result[span])
                join.search(group, group.chosen(None), sink)
                continue
            best = Best.cleared(stream, metric, size, found)
            join.search(group, group.chosen(None), TopKSink(best))
            for target, source in zip(on_host.ready(), (best.rows, best.distances), strict=True):
                if found == k:
                    stream.copy(target[span], source)
                else:
                    target[span, :found] = stream.download(source)
            del best, source
    if result:
        return Neighbors(result.rows, result.distances, metric, ids)
    indices, distances = on_host.ready()
    indices[:, found:], distances[:, found:] = -1, metric.worst
    return Neighbors(call.deliver(indices), call.deliver(distances), metric, ids)
