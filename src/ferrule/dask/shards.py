"""How a source is cut into ranges of rows, and what a worker gets to read one."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.core.context import CallContext
from ferrule.core.filters import NO_FILTER, Filter
from ferrule.core.loader import ChunkLoader, other_width
from ferrule.core.results import SomeIds
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask, RowNumbers
from ferrule.ops.common.kernels import ceil_div
from ferrule.tables import Batch, Source, take
from ferrule.tables.excerpt import excerpts, is_parquet
from ferrule.tables.matrices import MatrixSource

SHARD_BYTES = 8 << 30  # of stored vectors: the most work that a worker's death undoes
MESSAGE_BYTES = 128 << 20  # of queries sent, or of candidates returned, by one task


class Side(Enum):
    DATA = "data"
    QUERIES = "queries"


class InvalidRow(InputError):
    """Side, row and cause. The client, which knows all files, words the error."""


class Shard(Source):
    """Rows `start` to `stop` of one side of a call. A worker sees them numbered from 0."""

    def __init__(self, rows: Source, side: Side, start: int, where: Filter = NO_FILTER) -> None:
        self.name, self.width, self.dtype = rows.name, rows.width, rows.dtype
        self.skip_invalid, self.remote, self.side = rows.skip_invalid, rows.remote, side
        self.start, self.stop = start, start + rows.count_rows()
        self._rows, self.filter = rows, where

    def count_rows(self) -> int:
        return self.stop - self.start

    def batches(self, max_bytes: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        return self._rows.batches(max_bytes, start, stop)

    def unordered_batches(self, max_bytes: int) -> Iterator[Batch]:
        return self._rows.unordered_batches(max_bytes)

    def invalid_row(self, row: int, cause: str) -> InputError:
        return InvalidRow(self.side, self.start + row, cause)

    def passing(self) -> Mask | None:
        return self.filter.passing(self._rows, self.count_rows())

    def ids_at(self, rows: RowNumbers) -> SomeIds | None:
        """The ids of some of its rows, whose numbers in the whole source are in order."""
        ids = self._rows.ids()
        return None if ids is None else SomeIds(rows, take(ids, rows - self.start))

    def own(self, rows: RowNumbers) -> RowNumbers:
        """Those of the whole source's `rows`, which are in order, that it holds."""
        return rows[slice(*np.searchsorted(rows, [self.start, self.stop]))]


class _Copied(Source):
    """Rows that travel to the workers, since only the client can read them."""

    def __init__(self, whole: Source, batches: list[Batch], ids: pa.ChunkedArray | None) -> None:
        self.name, self.skip_invalid = whole.name, whole.skip_invalid
        self.width, self.dtype = batches[0].values.shape[1], batches[0].values.dtype
        self._batches, self._ids = batches, ids

    def count_rows(self) -> int:
        return sum(len(batch.values) for batch in self._batches)

    def batches(self, max_bytes: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        assert self._span(start, stop) == (0, self.count_rows()), "queries are read whole"
        yield from self._batches

    def ids(self) -> pa.ChunkedArray | None:
        return self._ids


def edges_for(rows: int, pieces: int, boundaries: Sequence[int] = (0,)) -> list[int]:
    """Even cuts, each moved to the start of a row group if one is near."""
    pieces, edges = max(1, min(pieces, rows)), {0}
    for ideal in (rows * piece // pieces for piece in range(1, pieces)):
        after = bisect_left(boundaries, ideal)
        near = min(boundaries[max(after - 1, 0) : after + 1], key=lambda row: abs(row - ideal))
        edges.add(near if 4 * pieces * abs(near - ideal) <= rows else ideal)
    return [*sorted(edges), rows]


def pieces_for(source: Source, most_bytes: int) -> int:
    return ceil_div(source.count_rows() * source.width * source.dtype.itemsize, most_bytes)


def pieces_for_answers(source: Source, row_bytes: int) -> int:
    return ceil_div(source.count_rows() * row_bytes, MESSAGE_BYTES)


def cut(
    source: Source, least: int, where: Any = None, *, side: Side = Side.DATA, multiple: int = 1
) -> list[Shard]:
    """Parquet files as `least` shards or more, unless they have fewer rows than that."""
    pieces = multiple * ceil_div(max(least, pieces_for(source, SHARD_BYTES)), multiple)
    edges = edges_for(source.count_rows(), pieces, source.boundaries())
    filters, columns = Filter.of(where).split(source, edges)
    parts = zip(excerpts(source, edges, columns), edges[:-1], filters, strict=True)
    return [Shard(rows, side, start, own) for rows, start, own in parts]


class Queries:
    """The queries in blocks. Workers read Parquet themselves; anything else is copied to them."""

    def __init__(self, source: Source, data: Source, answer_bytes: int, least: int = 1) -> None:
        self.ids = source.ids
        if source.resident is not None:
            source = _downloaded(source)
        if source.width != data.width:
            raise other_width(source.name, source.width, data.name, data.width)
        self._source, self.rows = source, source.count_rows()
        least = max(least, pieces_for_answers(source, answer_bytes))
        self._shards = cut(source, least, side=Side.QUERIES) if is_parquet(source) else None
        self._edges = edges_for(self.rows, max(least, pieces_for(source, MESSAGE_BYTES)))
        self.travel = self._shards is None

    def __len__(self) -> int:
        return len(self._edges) - 1 if self._shards is None else len(self._shards)

    def __iter__(self) -> Iterator[Shard]:
        if self._shards is not None:
            return iter(self._shards)
        return (self._copy(start, stop) for start, stop in pairwise(self._edges))

    def _copy(self, start: int, stop: int) -> Shard:
        source, ids = self._source, self.ids()
        batches = [
            Batch(batch.start - start, batch.values, batch.unreadable, batch.cause)
            for batch in source.batches(MESSAGE_BYTES, start, stop)
        ] or [Batch(0, np.empty((0, source.width), source.dtype))]
        # A slice would take its whole column along.
        ids = None if ids is None else take(ids, np.arange(start, stop))
        return Shard(_Copied(source, batches, ids), Side.QUERIES, start)


def _downloaded(source: Source) -> Source:
    with CallContext(source) as call:
        copy = MatrixSource(
            call.stream.download(ChunkLoader(call, source).load().values), source.name
        )
    copy.skip_invalid = source.skip_invalid
    return copy


def joined_ids(parts: Sequence[SomeIds | None]) -> SomeIds | None:
    """The ids of consecutive ranges of rows."""
    known = [part for part in parts if part is not None]
    if not known:
        return None
    chunks = [chunk for part in known for chunk in part.values.chunks]
    values = pa.chunked_array(chunks, known[0].values.type)
    return SomeIds(np.concatenate([part.rows for part in known]), values)
