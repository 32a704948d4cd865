"""Searches one set of rounded rows: scan, tighten the limits, and decide in float64."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ferrule.core.loader import NONE
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.exact import quantize, scan
from ferrule.ops.exact.batch import OwnRows, Pairs, QuantizedQueries, QuantizedRows, Tally
from ferrule.ops.exact.refine import measure
from ferrule.ops.exact.scan import plan
from ferrule.ops.exact.scan.candidates import NO_CAP
from ferrule.runtime import Array, Stream

TYPICAL_K = 16  # sizes the lists of a radius search
_MOST_DETOURS = 2
_FEWEST_DETOUR_QUERIES = 8
_EXHAUSTIVE_QUERIES = 512  # enough to keep tensor cores busy, few enough for long lists


class Sink(Protocol):
    """Where measured pairs go: each query's best k, or with a k of 0, all within a radius."""

    @property
    def k(self) -> int: ...

    @property
    def bar(self) -> Array | float: ...

    def merge(
        self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first_row: int
    ) -> None:
        """Takes in `pairs`, and leaves it empty."""


@dataclass(slots=True)
class Search:
    """Queries against rows that count from `first_row`, within `memory` bytes of working memory."""

    stream: Stream
    queries: Array
    sink: Sink
    memory: int
    first_row: int = 0
    own: OwnRows = OwnRows.KEEP_ALL
    own_shift: int = 0  # the first query's number among the rows

    def run(
        self,
        rows: QuantizedRows,
        slots: RowIds | None = None,
        advance: Callable[[int], None] | None = None,
        detours: int = 0,
    ) -> RowIds:
        """Searches for all queries, or those at `slots`. Returns the ones that are unusable."""
        invalid = NONE
        shape = self.shape(rows)
        for batch in self._batches(slots, plan.batch_size(shape, self.memory)):
            unusable, deferred, crowds = self._first_pass(rows, shape, batch)
            if len(unusable):
                invalid = np.concatenate([invalid, unusable])
            if len(deferred):
                self._settle(rows, deferred, crowds, detours)
            if advance:
                advance(len(self.queries if batch is None else batch))
        return invalid

    def shape(self, rows: QuantizedRows) -> plan.Shape:
        k = self.sink.k or TYPICAL_K
        return scan.shape_for(self.stream, rows.tiles, rows.width, rows.params.precision, k)

    def _batches(self, slots: RowIds | None, size: int) -> list[RowIds | None]:
        if slots is None and len(self.queries) <= size:
            return [None]
        slots = np.arange(len(self.queries), dtype=np.int32) if slots is None else slots
        return [slots[start : start + size] for start in range(0, len(slots), size)]

    def _first_pass(
        self, rows: QuantizedRows, shape: plan.Shape, slots: RowIds | None
    ) -> tuple[RowIds, RowIds, NDArray[np.int32]]:
        """Answers nearly all queries. Returns the unusable, the deferred, and their crowds."""
        batch = _Batch(self, rows, slots, self.memory, exhaustive=False)
        count = batch.queries.count
        for stage in plan.stages_for(shape, count) if self.sink.k else [plan.Stage(0, rows.tiles)]:
            batch.scan(stage)
        tally = batch.drain(most=8192 + 16 * shape.k)
        if not tally.invalid and not tally.deferred:
            return NONE, NONE, NONE
        slots = np.arange(count, dtype=np.int32) if slots is None else slots
        crowds = self.stream.download(batch.candidates.deferred)
        late = crowds[:, 1] > 0
        return (
            slots[self.stream.download(batch.queries.limits) == -np.inf],
            slots[late],
            crowds[late],
        )

    def _settle(
        self, rows: QuantizedRows, slots: RowIds, crowds: NDArray[np.int32], detours: int
    ) -> None:
        """Answers queries that have more survivors than a list holds.

        Many queries with the same survivors point to identical rows or to a tight cluster. Both
        are far cheaper after a detour. The other queries get lists that cannot overflow.
        """
        _, groups, members = np.unique(crowds[:, 0], return_inverse=True, return_counts=True)
        # Within a radius the crowd may be the answer, which no second detour makes smaller.
        allowed = detours < (_MOST_DETOURS if self.sink.k else 1)
        worthwhile = (members >= _FEWEST_DETOUR_QUERIES) & allowed
        worthwhile &= np.bincount(groups, crowds[:, 1]) >= scan.rescan_pairs(
            self.stream, rows.width
        )
        worthwhile &= self._detour_rows(rows) > 0
        for group in np.flatnonzero(worthwhile):
            self._detour(rows, slots[groups == group], detours)
        # Queries with the same survivors go together, so those rows stay in the cache.
        order = np.argsort(groups, kind="stable")
        self._exhaust(rows, slots[order][~worthwhile[groups[order]]])

    def _exhaust(self, rows: QuantizedRows, slots: RowIds, marks: Array | None = None) -> None:
        """Scans a few tiles at a time. With `marks`, it only marks the rows that survive."""
        memory = self.memory - (0 if marks is None else 2 * marks.nbytes + 8192)
        size = min(_EXHAUSTIVE_QUERIES, plan.batch_size(self.shape(rows), memory))
        for part in self._batches(slots, size):
            batch = _Batch(self, rows, part, memory, exhaustive=True)
            step = batch.candidates.lists.safe_tiles
            for first in range(0, rows.tiles, step):
                stage = plan.Stage(first, min(first + step, rows.tiles))
                if marks is None:
                    batch.scan(stage)
                    batch.drain(most=NO_CAP)
                else:
                    batch.candidates.mark(stage, marks)
            del batch  # before the next one is allocated

    def _detour_rows(self, rows: QuantizedRows) -> int:
        """How many rows a detour may round at a time, in half of the working memory."""
        half, width = self.memory // 2, rows.width
        widest = self.shape(rows)._replace(precision=quantize.widest_precision(self.stream))
        spare = half - quantize.fixed_bytes(self.stream, width) - 8 * len(rows.values)
        if plan.bytes_for(widest, 1) > half or identical.BYTES_PER_ROW * rows.count > self.memory:
            return 0
        count = spare // quantize.bytes_per_row(self.stream, width)
        return count if count >= min(rows.count, 1024) else 0

    def _detour(self, rows: QuantizedRows, slots: RowIds, detours: int) -> None:
        """Searches only the queries' survivors, without surplus twins, around a new centre."""
        marks = self.stream.zeros((len(rows.values),), np.uint8)
        self._exhaust(rows, slots, marks)
        chosen = np.flatnonzero(self.stream.download(marks).view(bool)).astype(np.int32)
        del marks
        if self.sink.k:
            # Ties go to the lowest rows, and one of those may be the query itself.
            chosen = chosen[
                identical.find_twins(self.stream, rows.values, chosen)[1] <= self.sink.k
            ]
        inner = replace(self, memory=self.memory // 2)
        step = self._detour_rows(rows)
        for start in range(0, len(chosen), step):
            part = chosen[start : start + step]
            local = quantize.quantize_rows(self.stream, rows.values, rows.params.metric, part)
            inner.run(local, slots, detours=detours + 1)
            del local


class _Batch:
    """The device state of one batch of queries."""

    def __init__(
        self,
        search: Search,
        rows: QuantizedRows,
        slots: RowIds | None,
        memory: int,
        exhaustive: bool,
    ) -> None:
        self.search, self.rows, stream = search, rows, search.stream
        self.queries = quantize.quantize_queries(
            stream, search.queries, slots, rows, search.sink.bar
        )
        count = self.queries.count
        lists = plan.lists_for(search.shape(rows), count, memory, exhaustive)
        self.candidates = scan.candidates_for(stream)(
            stream, rows, self.queries, lists, search.own, search.own_shift
        )
        self.pairs = Pairs(stream, count, lists.pairs)

    def _decide(self, best: int, most: int) -> None:
        search = self.search
        self.candidates.take(self.pairs, best=best, most=most)
        measure(search.stream, self.rows, self.queries, self.pairs)
        search.sink.merge(search.stream, self.queries, self.pairs, search.first_row)

    def scan(self, stage: plan.Stage) -> None:
        """Scans, then measures the most promising rows: their exact distances halve the margin."""
        self.candidates.scan(stage)
        if k := self.search.sink.k:
            self._decide(best=k, most=8 * k + 32)

    def drain(self, most: int) -> Tally:
        """Measures every row that is left, except for queries with more than `most`."""
        stream, invalid = self.search.stream, 0
        while True:
            self._decide(best=0, most=most)
            tally = Tally.read(stream, self.queries)
            invalid += tally.invalid
            if not tally.unfinished:
                return tally._replace(invalid=invalid)
            Tally.reset(stream, self.queries)
