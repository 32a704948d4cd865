"""Searches one set of quantized rows: scan, refine in float64, and tighten the limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ferrule.core.loader import NONE
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.mainloop import TILE_ROWS
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact import filtering, quantize, refine, scan
from ferrule.ops.exact.batch import Counters, OwnRows, Pairs, QuantizedQueries, QuantizedRows
from ferrule.ops.exact.filtering.copies import needed_copies
from ferrule.ops.exact.filtering.gpu import BatchFilter, exclusion_table
from ferrule.ops.exact.filtering.plan import balanced, in_key_order
from ferrule.ops.exact.merge_topk import TopKSink
from ferrule.ops.exact.merge_topk.guesses import Guesses, caution_for, safe_rank
from ferrule.ops.exact.scan import plan
from ferrule.ops.exact.scan.cpu import Nearest, Within
from ferrule.ops.exact.scan.gpu import NO_CAP, Candidates
from ferrule.runtime import Array, Stream

TYPICAL_K = 16  # sizes the lists of a radius search
_SPARE_SHARE = 5  # after guesses, a fifth more than k rows are refined first
_MOST_WRONG_GUESSES = 64  # of a batch, for the next one to guess too
_MOST_RESCANS = 2
_FEWEST_RESCAN_QUERIES = 8
_EXHAUSTIVE_QUERIES = 512  # enough to keep tensor cores busy, few enough for long lists
_MARKS_PADDING = 8192  # bytes for the small arrays that marking needs


def widest_shape(stream: Stream, rows: int, width: int, k: int) -> plan.ScanShape:
    """The costliest scan of rows that are not quantized yet."""
    tiles, precision = max(1, ceil_div(rows, TILE_ROWS)), quantize.widest_precision(stream)
    return scan.shape_for(stream, tiles, width, precision, k or TYPICAL_K)


class Sink(Protocol):
    """Where refined pairs go: each query's best k, or with a k of 0, all within a radius."""

    @property
    def k(self) -> int: ...

    @property
    def threshold(self) -> Array | float: ...

    def merge(self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first: int) -> None:
        """Takes in `pairs`, whose rows count from `first`, and leaves it empty."""

    def cpu_goal(self, stream: Stream, first: int) -> Nearest | Within:
        """What takes the place of `merge` on the CPU."""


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
    rescans: int = 0  # how many this search is nested in
    may_guess: bool = False  # only if the sink is empty, and the rows that pass are spread evenly
    tight: bool = False  # whether the sink has seen many times as many rows before
    filter: PairFilter | None = None  # for these queries and rows, whose keys they must carry
    _excluded: Array | None = None

    def run(
        self, rows: QuantizedRows, slots: RowIds | None, advance: Callable[[int], object]
    ) -> RowIds:
        """Searches for all queries, or those at `slots`. Returns the ones that are invalid."""
        invalid, shape = NONE, self.shape(rows)
        slots = in_key_order(self.filter, rows.keys, slots)
        for batch in self._batches(slots, plan.batch_size(shape, self.memory)):
            if batch is not None and rows.keys is not None and rows.keys.lead is not None:
                batch = balanced(batch, shape.blocks)
            skipped, deferred, overflow, unproved = self._first_pass(rows, shape, batch)
            invalid = np.concatenate([invalid, skipped])
            if len(deferred):
                self._answer_deferred(rows, deferred, overflow)
            if len(unproved):
                self.may_guess = len(unproved) < _MOST_WRONG_GUESSES
                replace(self, may_guess=False).run(rows, unproved, lambda _: None)
            advance(len(self.queries if batch is None else batch))
        return np.sort(invalid) if len(invalid) else NONE

    def excluded(self) -> Array | None:
        """Made when first needed, behind a scan."""
        if self._excluded is None:
            self._excluded = exclusion_table(self.stream, self.filter)
        return self._excluded

    def shape(self, rows: QuantizedRows) -> plan.ScanShape:
        k = self.sink.k or TYPICAL_K
        return scan.shape_for(self.stream, rows.tiles, rows.width, rows.params.precision, k)

    def _batches(self, slots: RowIds | None, size: int) -> list[RowIds | None]:
        if slots is None and len(self.queries) <= size:
            return [None]
        slots = np.arange(len(self.queries), dtype=np.int32) if slots is None else slots
        return [slots[start : start + size] for start in range(0, len(slots), size)]

    def _first_pass(
        self, rows: QuantizedRows, shape: plan.ScanShape, slots: RowIds | None
    ) -> tuple[RowIds, RowIds, NDArray[np.int32], RowIds]:
        """Answers most queries.

        Returns the invalid, the deferred, `Candidates.deferred`, and those whose guess was wrong.
        """
        batch = _Batch(self, rows, slots, self.memory, exhaustive=False)
        count = batch.queries.count
        staged = 1 if self.tight else count  # as few stages as one query gets
        stages = plan.stages_for(shape, staged) if self.sink.k else (plan.Stage(0, rows.tiles),)
        guesses, sink = None, self.sink
        if self.may_guess and len(stages) > 2 and isinstance(sink, TopKSink):
            for stage in stages[:-1]:
                batch.guess(stage, safe_rank(sink.k, stage.stride))
            stages, guesses = stages[-1:], Guesses(self.stream, sink.best, batch.queries)
        for stage in stages:
            # After guesses the sink is empty, so one misplaced row would leave the limit loose.
            batch.scan(stage, sink.k + sink.k // _SPARE_SHARE if guesses else sink.k)

        def meanwhile() -> None:
            if guesses:
                guesses.check()
            if count == len(self.queries) and isinstance(sink, TopKSink):
                sink.announce()

        counters = batch.drain(most=8192 + 16 * shape.k, meanwhile=meanwhile)
        wrong = guesses.wrong() if guesses else np.zeros(count, bool)
        if not counters.invalid and not counters.deferred and not wrong.any():
            return NONE, NONE, NONE, NONE
        slots = np.arange(count, dtype=np.int32) if slots is None else slots
        overflow = self.stream.download(batch.candidates.deferred)
        late = overflow[:, 1] > 0
        invalid = self.stream.download(batch.queries.limits) == -np.inf
        return slots[invalid], slots[late], overflow[late], slots[wrong & ~late & ~invalid]

    def _answer_deferred(
        self, rows: QuantizedRows, slots: RowIds, overflow: NDArray[np.int32]
    ) -> None:
        """Answers queries that have more candidates than a list holds.

        Many queries with the same candidates point to identical rows or to a tight cluster. Both
        are far cheaper after a rescan. The other queries get lists that cannot overflow.
        """
        _, groups, members = np.unique(overflow[:, 0], return_inverse=True, return_counts=True)
        # A radius search may have to return all these candidates: a second rescan removes none.
        allowed = self.rescans < (_MOST_RESCANS if self.sink.k else 1)
        worthwhile = (members >= _FEWEST_RESCAN_QUERIES) & allowed
        pairs = np.bincount(groups, overflow[:, 1])
        worthwhile &= pairs >= scan.rescan_pairs(self.stream, rows.width)
        worthwhile &= self._rescan_rows(rows) > 0
        for group in np.flatnonzero(worthwhile):
            self._rescan(rows, slots[groups == group])
        # Queries with the same candidates go together, so those rows stay in the cache.
        order = np.argsort(groups, kind="stable")
        self._scan_exhaustively(rows, slots[order][~worthwhile[groups[order]]])

    def _scan_exhaustively(
        self, rows: QuantizedRows, slots: RowIds, marks: Array | None = None
    ) -> None:
        """Scans a few tiles at a time. With `marks`, it only marks the candidates."""
        memory = self.memory - (0 if marks is None else 2 * marks.nbytes + _MARKS_PADDING)
        size = min(_EXHAUSTIVE_QUERIES, plan.batch_size(self.shape(rows), memory))
        for part in self._batches(slots, size):
            batch = _Batch(self, rows, part, memory, exhaustive=True)
            step = batch.candidates.sizes.safe_tiles
            for first in range(0, rows.tiles, step):
                stage = plan.Stage(first, min(first + step, rows.tiles))
                if marks is None:
                    batch.scan(stage, self.sink.k)
                    batch.drain(most=NO_CAP)
                else:
                    batch.candidates.mark(stage, marks)
            del batch  # before the next one is allocated

    def _rescan_rows(self, rows: QuantizedRows) -> int:
        """How many rows a rescan may quantize at a time, in half of the working memory."""
        half, width = self.memory // 2, rows.width
        widest = widest_shape(self.stream, rows.count, width, self.sink.k)
        spare = half - quantize.fixed_bytes(self.stream, width) - 8 * len(rows.values)
        keys = filtering.footprint(self.filter)
        spare -= keys.fixed + keys.stored_row * len(rows.values)
        if plan.bytes_for(widest, 1) > half or identical.BYTES_PER_ROW * rows.count > self.memory:
            return 0
        count = spare // (quantize.bytes_per_row(self.stream, width) + keys.quantized_row)
        return count if count >= min(rows.count, 1024) else 0

    def _rescan(self, rows: QuantizedRows, slots: RowIds) -> None:
        """Searches only the queries' candidates, quantized anew around their own centre."""
        marks = self.stream.zeros((len(rows.values),), np.uint8)
        self._scan_exhaustively(rows, slots, marks)
        chosen = np.flatnonzero(self.stream.download(marks).view(bool)).astype(np.int32)
        del marks
        if self.sink.k:
            firsts = identical.find_identical(self.stream, rows.values, chosen)
            chosen = needed_copies(chosen, firsts, self.sink.k, self.filter, slots)
        inner = replace(self, memory=self.memory // 2, rescans=self.rescans + 1, may_guess=False)
        step = self._rescan_rows(rows)
        for start in range(0, len(chosen), step):
            part = chosen[start : start + step]
            metric = rows.params.metric
            local = filtering.quantize_rows(self.stream, rows.values, metric, part, self.filter)
            inner.run(local, slots, lambda _: None)
            del local


class _Batch:
    """The device state of one batch of queries."""

    def __init__(
        self, search: Search, rows: QuantizedRows, slots: RowIds | None, memory: int,
        exhaustive: bool,
    ) -> None:  # fmt: skip
        self.search, self.rows = search, rows
        stream, threshold = search.stream, search.sink.threshold
        self.queries = quantize.quantize_queries(stream, search.queries, slots, rows, threshold)
        count = self.queries.count
        passing = search.filter and BatchFilter(stream, search.filter, slots, rows, search.excluded)
        uneven = passing is not None and passing.ranges is not None
        sizes = plan.buffer_sizes(search.shape(rows), count, memory, exhaustive, uneven)
        self.candidates = Candidates(
            stream, rows, self.queries, sizes, search.own, search.own_shift, passing
        )
        self.pairs = Pairs(stream, count, sizes.pairs)

    def _refine(self, best: int, most: int) -> None:
        search = self.search
        # The most promising rows would pass a second test, and a radius search wants no gaps.
        again = not best and search.sink.k > 0 and refine.rescoring_pays(self.rows)
        self.candidates.select(self.pairs, best, most, by_position=again)
        if again:
            refine.rescore_pairs(search.stream, self.rows, self.queries, self.pairs)
        refine.refine_pairs(search.stream, self.rows, self.queries, self.pairs)
        search.sink.merge(search.stream, self.queries, self.pairs, search.first_row)

    def scan(self, stage: plan.Stage, best: int) -> None:
        """Scans, then refines the `best` candidates: their exact distances halve the margin."""
        self.candidates.scan(stage)
        if best:
            self._refine(best=best, most=8 * best + 32)

    def guess(self, stage: plan.Stage, rank: int) -> None:
        """Scans, then takes the estimated cost of the `rank`-th candidate for the limit."""
        self.candidates.scan(stage)
        self.candidates.select(self.pairs, rank, 0, caution=caution_for(self.rows.width))

    def drain(self, most: int, meanwhile: Callable[[], None] = lambda: None) -> Counters:
        """Refines every row that is left, except for queries with more than `most`.

        `meanwhile` is called after each merge is queued, before the wait for it.
        """
        stream, invalid = self.search.stream, 0
        while True:
            self._refine(best=0, most=most)
            meanwhile()
            counters = Counters.read(stream, self.queries)
            invalid += counters.invalid
            if not counters.unfinished:
                return counters._replace(invalid=invalid)
            Counters.reset(stream, self.queries)
