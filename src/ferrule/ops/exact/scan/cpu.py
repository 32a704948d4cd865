"""The scan on the CPU, with its selection, refinement and merge: a few long calls a thread."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import share_out, thread_count
from ferrule.ops.exact.quantize.cpu import TILE_ROWS, Tiles
from ferrule.ops.exact.scan import cpu_plan
from ferrule.ops.native import aligned_bytes

# A query that a scan did not answer. `near_row` is one of its candidates, or -1 if it is invalid.
# It refined one row in `rarity`, and a radius search has yet to see the rows from `lowest_row`.
UNANSWERED = np.dtype([(name, np.int64) for name in ("slot", "near_row", "rarity", "lowest_row")])

CAUTION = 1.0  # see scan.h


class Nearest(NamedTuple):
    """Answers to improve, as in `Best`. The rows that are scanned count from `first_row`."""

    rows: NDArray[np.int64]
    distances: Floats
    first_row: int = 0

    @classmethod
    def cleared(cls, metric: Metric, count: int, k: int) -> "Nearest":
        rows, distances = np.empty((count, k), np.int64), np.empty((count, k))
        rows.fill(-1)
        distances.fill(metric.worst)
        return cls(rows, distances)

    @property
    def k(self) -> int:
        return int(self.rows.shape[1])


class Within(NamedTuple):
    """`collect(queries, rows, distances)` is lent the pairs, in no order, one thread at a time."""

    radius: float
    collect: Callable[[RowIds, RowIds, Floats], object]
    k: int = 0


class Scanner:
    """One thread's scans of up to `size` of the `queries` at a time, against `tiles`.

    `pair_filter` is a `PairFilter` of pair_filter.h. Scanners with one goal share one `lock`.
    """

    def __init__(
        self, tiles: Tiles, queries: HostArray, goal: Nearest | Within, pair_filter: Any, size: int,
        lock: Any, patience: int = 0, marks: HostArray | None = None,
    ) -> None:  # fmt: skip
        self.kernels, self.goal, self.size, self.lock = tiles.kernels, goal, size, lock
        nbytes = self.kernels.scan_bytes(tiles.width, tiles.struct.code_bytes, size, goal.k)
        self._slots, self._lines = np.empty(size, np.int32), np.empty((size, 4), np.int64)
        # Checking an array at every call would show in the time for one query.
        self._reports = self._lines.ctypes.data, self._slots.ctypes.data
        self.memory = aligned_bytes(nbytes)
        self.left: list[HostArray] = []
        self.misjudged: list[RowIds] = []
        make = partial(
            self.kernels.Scan, rows=tiles.struct, filter=pair_filter, queries=queries,
            memory=self.memory, patience=patience, marks=marks,
        )  # fmt: skip
        if isinstance(goal, Nearest):
            self.struct = make(
                k=goal.k, best_rows=goal.rows, best_distances=goal.distances,
                first_row=goal.first_row,
            )  # fmt: skip
        else:
            room = cpu_plan.PAIRS_PER_QUERY * size
            self.pairs = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
            self.struct = make(
                radius=goal.radius, pair_capacity=room, pair_queries=self.pairs[0],
                pair_rows=self.pairs[1], pair_distances=self.pairs[2],
            )  # fmt: skip

    def steps(
        self, slots: RowIds, part: slice, lowest_rows: HostArray | None = None
    ) -> Iterator[None]:
        """Scans the tiles `part` for the queries `slots`, and pauses every few milliseconds.

        Afterwards, `left` holds the queries that were not answered. Of several batches, only the
        last is merged under the lock, so no other scanner may have the queries of the others.
        """
        self.struct.caution, self.left, self.misjudged = CAUTION, [], []
        yield from self._pass(slots, part, lowest_rows)
        if self.misjudged:
            self.struct.caution, again, self.misjudged = math.inf, self.misjudged, []
            yield from self._pass(np.concatenate(again), part, None)

    def _pass(self, slots: RowIds, part: slice, lowest_rows: HostArray | None) -> Iterator[None]:
        slots, tiles = np.ascontiguousarray(slots, np.int32), part.stop - part.start
        batches = self.kernels.Batches(slots, lowest_rows, len(slots), self.size, part.start, tiles)
        while batches.done < len(slots):
            scanned = self.kernels.scan_batches(self.struct, batches, *self._reports)
            self._hand_on_pairs()
            yield
            if scanned:
                self._finish_batch()

    def _hand_on_pairs(self) -> None:
        if isinstance(self.goal, Within) and (count := self.struct.pairs):
            (queries, rows, distances), self.struct.pairs = self.pairs, 0
            with self.lock:
                self.goal.collect(queries[:count], rows[:count], distances[:count])

    def _finish_batch(self) -> None:
        if count := self.kernels.finish_scan(self.struct, *self._reports):
            self.left.append(self._lines[:count].copy())
        if count := self.struct.misjudged:
            self.misjudged.append(self._slots[:count].copy())
        if self.goal.k:
            with self.lock:
                self.kernels.merge_scan(self.struct)


def scan(
    tiles: Tiles,
    queries: HostArray,
    slots: RowIds,
    goal: Nearest | Within,
    pair_filter: Any,
    memory: int,
    *,
    patience: int = 0,
    lowest_rows: HostArray | None = None,
    marks: HostArray | None = None,
    only: slice = slice(None),
    advance: Callable[[int], object] | None = None,
) -> list[tuple[slice, HostArray]]:
    """Searches the tiles, or `only` some, for the queries `slots`, within `memory` bytes.

    With `marks` (see scan.h), it only marks the candidates.
    Returns ranges of tiles, each with the queries that are `UNANSWERED` for it. Without `patience`
    (see scan.h), those are only the invalid ones. `advance` is told how many more are done.
    """
    first, stop, _ = only.indices(tiles.tiles)
    shape = cpu_plan.Shape((stop - first) * TILE_ROWS, tiles.width, tiles.row_bytes, goal.k)
    work = cpu_plan.divide(shape, len(slots), thread_count(), memory)
    lock, scanners, done = threading.Lock(), dict[int, Scanner](), list[int]()
    left: dict[int, list[HostArray]] = {}

    def part_at(part: int) -> slice:
        return slice(*(first + (stop - first) * edge // work.parts for edge in (part, part + 1)))

    def report() -> None:
        while advance and done:
            advance(done.pop())

    def scan_block(block: tuple[int, int], thread: int) -> Iterator[None]:
        if thread not in scanners:
            scanners[thread] = Scanner(
                tiles, queries, goal, pair_filter, work.size, lock, patience, marks
            )
        scanner, batch, part = scanners[thread], slice(block[0], block[0] + work.block), block[1]
        lowest = None if lowest_rows is None else lowest_rows[batch]
        yield from scanner.steps(slots[batch], part_at(part), lowest)
        if scanner.left:
            left.setdefault(part, []).extend(scanner.left)
        if not part:
            done.append(len(slots[batch]))
        if not thread:
            report()

    starts = range(0, len(slots), work.block)
    share_out(scan_block, [(at, part) for at in starts for part in range(work.parts)], work.threads)
    report()
    return [(part_at(part), np.concatenate(left[part]).view(UNANSWERED)[:, 0]) for part in left]
