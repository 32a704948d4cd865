"""Groups of rows that are nearly the same."""

from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ferrule.algorithms.duplicates.grouping import Grouped, Grouping
from ferrule.algorithms.duplicates.identical import distinct_rows
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.core.arguments import finite_number
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import RowShaped, SomeIds, ids_at, table_of
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, Mask, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Stream


def _with_nulls(values: HostArray, present: NDArray[np.bool_]) -> pa.Array:
    buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


class Duplicates(RowShaped):
    """One line for each row that has a duplicate, in row order."""

    def __init__(self, grouped: Grouped, ids: pa.ChunkedArray | SomeIds | None) -> None:
        rows, groups, sizes, keep, matches, distances = grouped
        self._groups = int(np.count_nonzero(groups == rows))
        self._dropped = int(np.count_nonzero(~keep))
        self._table = table_of(
            {
                "row": rows,
                "group_row": groups,
                "size": sizes,
                "keep": keep,
                "duplicate_of": _with_nulls(matches, ~keep),
                "similarity": _with_nulls(1 - distances, ~keep),
                "id": None if ids is None else ids_at(ids, rows),
            }
        )

    def to_arrow(self) -> pa.Table:
        return self._table

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return (
            f"<Duplicates: {len(self):,} rows in {self._groups:,} groups, "
            f"{self._dropped:,} to drop>"
        )


def checked_similarity(similarity: Any) -> float:
    value = finite_number(similarity, "similarity")
    if not -1 <= value <= 1:
        raise InputError(f"similarity is {similarity!r}, but a cosine lies between -1 and 1")
    return value


def radius_for(similarity: float) -> float:
    """The largest distance d for which 1 - d >= similarity holds in float64."""
    low, high = 0.0, 3.0
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if 1 - middle >= similarity else (low, middle)
    return low


def _link_dense_group(
    join: RadiusJoin, group: RowNumbers, distinct: Mask, grouping: Grouping
) -> None:
    """Adds the pairs of a dense group's rows with the rows outside it."""
    inside = np.zeros(len(distinct), bool)
    inside[group] = True
    join.mask = distinct & ~inside
    with closing(join.pieces(inside)) as found:
        for pairs in found:
            grouping.add(pairs)


def duplicates(
    data: Any,
    *,
    similarity: float = 0.95,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> Duplicates:
    """The connected groups of rows whose cosine similarity is at least `similarity`.

    Groups can be chains, so a row's `keep` is false only if an earlier kept row is itself similar
    enough; `duplicate_of` is the nearest such row.
    """
    radius = radius_for(checked_similarity(similarity))
    with CallContext(data, device=device, memory=memory, progress=progress, stream=stream) as call:
        loader = ChunkLoader(call, call.sources[0])
        ids = loader.source.ids()
        distinct, copies = distinct_rows(loader, None)
        join = RadiusJoin(loader, loader, Metric.COSINE, radius, distinct)
        grouping, asked, dense_groups = Grouping(loader.rows, copies), distinct.copy(), []
        with closing(join.pieces(asked)) as found:
            for pairs in found:
                for group in grouping.add(pairs):
                    dense_groups.append(group[asked[group]])
                    asked[group] = False
        for group in filter(len, dense_groups):
            _link_dense_group(join, group, distinct, grouping)
        return Duplicates(grouping.finish(), ids)
