"""Groups of rows that are nearly the same."""

from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ferrule.algorithms.duplicates.grouping import Grouping
from ferrule.algorithms.exact.join import Join
from ferrule.algorithms.exact.within import pairs_within
from ferrule.core.arguments import finite_number
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import RowShaped, table_of
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, Mask, RowNumbers
from ferrule.ops.common.identical import find_identical
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Stream
from ferrule.tables import take


def _with_nulls(values: HostArray, present: NDArray[np.bool_]) -> pa.Array:
    buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


class Duplicates(RowShaped):
    """One line for each row that has a duplicate, in row order."""

    def __init__(
        self,
        grouping: Grouping,
        skipped: RowNumbers,
        ids: pa.ChunkedArray | None,
        numbers: RowNumbers | None = None,
    ) -> None:
        """If only some rows were grouped, `numbers` are theirs, and `ids` only theirs."""

        def numbered(places: RowNumbers) -> RowNumbers:
            return places if numbers is None else numbers[places]

        groups = grouping.finish()
        groups[skipped] = skipped
        sizes = np.bincount(groups, minlength=len(groups))[groups]
        rows = np.flatnonzero(sizes > 1)
        dropped = ~grouping.keep[rows]
        self._groups = int(np.count_nonzero(groups[rows] == rows))
        self._dropped = int(np.count_nonzero(dropped))
        self._table = table_of(
            {
                "row": numbered(rows),
                "group_row": numbered(groups[rows]),
                "size": sizes[rows],
                "keep": ~dropped,
                "duplicate_of": _with_nulls(numbered(grouping.duplicate_of[rows]), dropped),
                "similarity": _with_nulls(1 - grouping.distance[rows], dropped),
                "id": None if ids is None else take(ids, rows),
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


def first_identical_rows(loader: ChunkLoader, size: int) -> RowNumbers:
    """For each row, the first identical row in its chunk. Their pairs need not be searched for."""
    first_of = np.arange(loader.rows)
    with closing(loader.chunks(size)) as chunks:
        for chunk in chunks:
            rows = chunk.chosen(None)
            rows = np.arange(len(chunk.values), dtype=np.int32) if rows is None else rows
            firsts, _ = find_identical(loader.call.stream, chunk.values, rows)
            first_of[chunk.first :][rows] = firsts + np.int64(chunk.first)
    return first_of


def _link_dense_group(
    loader: ChunkLoader, group: RowNumbers, distinct: Mask, radius: float, grouping: Grouping
) -> None:
    """Adds the pairs of a dense group's rows with the rows outside it."""
    inside = np.zeros(loader.rows, bool)
    inside[group] = True
    join = Join(loader, loader, Metric.COSINE, distinct & ~inside)
    with closing(pairs_within(join, radius, inside)) as found:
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
        ids, join = loader.source.ids(), Join(loader, loader, Metric.COSINE, None)
        loader.first_of = first_of = first_identical_rows(loader, join.division.rows)
        grouping = Grouping(first_of)
        join.mask = distinct = grouping.keep.copy()
        asked, dense_groups = distinct.copy(), []
        with closing(pairs_within(join, radius, asked)) as found:
            for pairs in found:
                for group in grouping.add(pairs):
                    dense_groups.append(group[asked[group]])
                    asked[group] = False
        del join, found
        for group in filter(len, dense_groups):
            _link_dense_group(loader, group, distinct, radius, grouping)
        return Duplicates(grouping, loader.skipped(), ids)
