"""The scan as float32 BLAS products, a cache-sized block of scores at a time."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import run_on_cpu
from ferrule.ops.common.mainloop import TILE_ROWS
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact.batch import DEFERRED, PAIRS, UNFINISHED, OwnRows, Pairs
from ferrule.ops.exact.quantize.cpu import ALWAYS
from ferrule.ops.exact.scan.candidates import NO_CAP, Candidates
from ferrule.ops.exact.scan.plan import Stage
from ferrule.runtime import Array

_SCORES_PER_BLOCK = 1 << 20
_PRODUCTS_PER_TASK = 1 << 35  # short enough that an interrupt is felt quickly


def _priority(scores: HostArray) -> HostArray:
    """Scores, except that rows which pass only because they cannot be bounded come last."""
    return np.where(scores > ALWAYS / 2, np.float32(-ALWAYS), scores)


def _kth_highest(scores: HostArray, k: int) -> HostArray:
    """As a column. Reorders `scores`."""
    k = min(k, scores.shape[1])
    scores.partition(-k, axis=1)
    return scores[:, -k, None]


def _best_of(scores: HostArray, count: int) -> HostArray:
    """A mask of the `count` highest scores in each line."""
    if count >= scores.shape[1]:
        return np.ones(scores.shape, bool)
    mask = np.zeros(scores.shape, bool)
    np.put_along_axis(mask, np.argpartition(scores, -count, axis=1)[:, -count:], True, axis=1)
    return mask


class CpuCandidates(Candidates):
    MOST_WORKING_BYTES, RESCAN_ELEMENTS, WIDTH_STEP = 384 << 20, 20_000_000, 1

    def _allocate(self) -> None:
        count, capacity = self.queries.count, self.sizes.capacity
        self.numbers = self.stream.empty((count, capacity), np.int32)  # -1 once selected
        self.scores = self.stream.empty((count, capacity), np.float32)
        self.counts = self.stream.empty((count,), np.int64)

    def _run(self, stage: Stage, task: Callable[..., None], *writes: Array) -> None:
        """Has threads call task(scores, row numbers, limits, slots, *writes) on blocks of rows."""
        queries, rows, stride = self.queries, self.rows, stage.stride
        size = min(self.sizes.capacity, max(256, _SCORES_PER_BLOCK // queries.count))
        stop = min(stage.stop * TILE_ROWS, rows.count)
        blocks = [
            slice(start, min(start + size * stride, stop), stride)
            for start in range(stage.first * TILE_ROWS, stop, size * stride)
        ]
        step = max(16, _PRODUCTS_PER_TASK // (queries.count * size * (rows.width + 32)))
        for start in range(0, len(blocks), step):

            def scan(*arrays: Any, part: list[slice] = blocks[start : start + step]) -> None:
                query_codes, row_codes, numbers, *others = arrays
                own = threading.local()  # a fresh buffer for each block would fault in its pages

                def scan_block(block: slice) -> None:
                    if not hasattr(own, "buffer"):
                        own.buffer = np.empty(len(query_codes) * size, np.float32)
                    codes = row_codes[block]
                    found = own.buffer[: len(query_codes) * len(codes)].reshape(-1, len(codes))
                    task(np.matmul(query_codes, codes.T, out=found), numbers[block], *others)

                for_each_block(scan_block, part)

            reads = [queries.codes, rows.codes, rows.terms, queries.limits, queries.slots]
            run_on_cpu(self.stream, scan, reads=reads, writes=writes).wait()

    def scan(self, stage: Stage) -> None:
        own, own_shift, appending = self.own, self.own_shift, threading.Lock()

        def append(found: HostArray, *arrays: Any) -> None:
            row_numbers, limits, slots, numbers, scores, counts = arrays
            capacity = numbers.shape[1]
            # A list that has overflowed will be made again, so nothing more is added to it.
            least = np.where(counts > capacity, np.inf, -limits)[:, None]
            if stage.sample:
                least = np.maximum(least, _kth_highest(_priority(found), stage.sample))
            hits = np.flatnonzero(found >= least)
            query, column = np.divmod(hits, found.shape[1])
            row = row_numbers[column]
            wanted = row >= 0
            if own is not OwnRows.KEEP_ALL:
                allowed = np.not_equal if own is OwnRows.DROP_OWN else np.greater
                slot = query if slots is None else slots[query]
                wanted &= allowed(row - np.int64(own_shift), slot)
            hits, query, row = hits[wanted], query[wanted], row[wanted]
            added = np.bincount(query, minlength=len(limits))
            with appending:
                counts += added
                ends = counts - added.cumsum()
            place = np.arange(len(hits)) + ends[query]
            fits = place < capacity
            where = (query * capacity + place)[fits]
            numbers.ravel()[where], scores.ravel()[where] = row[fits], found.ravel()[hits[fits]]

        self.stream.copy(self.counts, np.zeros(self.queries.count, np.int64))
        self._run(stage, append, self.numbers, self.scores, self.counts)

    def mark(self, stage: Stage, marks: Array) -> None:
        def mark(found: HostArray, *arrays: Any) -> None:
            row_numbers, limits, _, marks = arrays
            rows = row_numbers[(found >= -limits[:, None]).any(axis=0)]
            marks[rows[rows >= 0]] = 1

        self._run(stage, mark, marks)

    def select(self, pairs: Pairs, best: int, most: int) -> None:
        row_count = self.rows.count

        def select(*arrays: HostArray) -> None:
            limits, scores, counts, numbers, pair_queries, pair_rows, counters, deferred = arrays
            capacity = numbers.shape[1]
            depth = min(int(counts.max()), capacity)
            numbers, scores = numbers[:, :depth], scores[:, :depth]
            alive = np.arange(depth) < counts[:, None]
            alive &= (numbers >= 0) & (scores >= -limits[:, None])
            deferred[:] = 0
            if best:
                many = np.flatnonzero(np.count_nonzero(alive, axis=1) > best)
                alive[many] = _best_of(
                    np.where(alive[many], _priority(scores[many]), -np.inf), best
                )
            else:
                sizes = np.where(counts > capacity, row_count, np.count_nonzero(alive, axis=1))
                late = np.flatnonzero((counts > capacity) | (sizes > most))
                deferred[late, 0] = numbers[late].min(axis=1, where=alive[late], initial=NO_CAP)
                deferred[late, 1], alive[late] = sizes[late], False
                counters[DEFERRED] += len(late)
            query, place = np.divmod(np.flatnonzero(alive), max(depth, 1))
            counters[PAIRS] = len(query)
            counters[UNFINISHED] += int(not best and len(query) > len(pair_rows))
            query, place = query[: len(pair_rows)], place[: len(pair_rows)]
            pair_queries[: len(query)], pair_rows[: len(query)] = query, numbers[query, place]
            numbers[query, place] = -1

        reads = [self.queries.limits, self.scores, self.counts]
        writes = [self.numbers, pairs.queries, pairs.rows, self.queries.counters, self.deferred]
        run_on_cpu(self.stream, select, reads=reads, writes=writes)
