"""A whole search on the CPU: the scan, and rescans of the rows that int8 cannot separate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrule.ops.common import identical
from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.metrics import Metric, paired_distances, widened
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact.filtering.copies import needed_copies
from ferrule.ops.exact.quantize import cpu as quantize
from ferrule.ops.exact.quantize.cpu import Tiles
from ferrule.ops.exact.scan import cpu_plan
from ferrule.ops.exact.scan.cpu import Nearest, Within, scan

# Refining a row takes about as long as scanning this many in int8, which is what int16 adds.
PATIENCE = 128

# Quantizing a row takes about as long as refining it, and a rescan must save that a few times over.
_RESCAN_COST = 3
_MARKING_COST = 0.25  # to read every row's code once more, in the same unit
_RESCAN_OVERHEAD = 2_000_000  # elements that could be refined while one is set up
_MOST_RESCANS = 2
_CLUSTER_SHRINKS = 4  # a new centre must make the errors at least this much smaller
_MOST_RESCAN_BYTES = 128 << 20
_MOST_FRUITLESS_CENTRES = 8


@dataclass(slots=True)
class HostSearch:
    """`queries` towards `goal`, within `memory` bytes. `pair_filter` is as in pair_filter.h.

    `pairs` is what that filter was made from, if it can tell identical rows apart.
    """

    queries: HostArray
    goal: Nearest | Within
    pair_filter: Any
    memory: int
    pairs: PairFilter | None = None
    rescans: int = 0  # how many this search is nested in

    def run(
        self,
        tiles: Tiles,
        slots: RowIds,
        advance: Callable[[int], object] | None = None,
        lowest_rows: HostArray | None = None,
    ) -> RowIds:
        """Searches for the queries at `slots`. Returns the ones that are invalid."""
        may_defer = len(slots) > _RESCAN_COST and self.rescans < _MOST_RESCANS
        may_defer &= bool(self.goal.k) or tiles.ascending  # a radius search goes on from a row
        patience = PATIENCE if may_defer and self._rescan_rows(tiles) else 0
        unanswered = scan(
            tiles, self.queries, slots, self.goal, self.pair_filter, self.memory,
            patience=patience, lowest_rows=lowest_rows, advance=advance,
        )  # fmt: skip
        invalid = np.empty(0, np.int32)
        for part, queries in unanswered:
            invalid = np.sort(queries["slot"][queries["near_row"] < 0]).astype(np.int32)
            if len(deferred := queries[queries["near_row"] >= 0]):
                self._answer_deferred(tiles, part, deferred)
        return invalid

    def _answer_deferred(self, tiles: Tiles, part: slice, deferred: HostArray) -> None:
        """Queries whose candidates lie in one tight cluster get codes around that cluster.

        The others get wider codes around the same centre, or else refine whatever is left.
        """
        shares = 1 / np.maximum(deferred["rarity"], 1)  # of the rows, that each would refine
        rows = (part.stop - part.start) * quantize.TILE_ROWS
        least_saving = _MARKING_COST + _RESCAN_OVERHEAD / (rows * (tiles.width + 64))
        clusters, others = _tight_clusters(tiles, deferred["near_row"], shares, least_saving)
        affordable = 2 * rows  # true clusters share no candidates
        for centre, members in clusters:
            if affordable <= 0:
                others = np.concatenate([others, members])
                continue
            marks = np.zeros(tiles.tiles, np.uint64)
            self._scan_part(tiles, part, deferred[members], marks)
            candidates = tiles.rows_in(part, marks)
            affordable -= len(candidates)
            self._rescan(tiles, candidates, centre, deferred[members], self.rescans + 1)
        if tiles.precision == "int8" and shares[others].sum() >= _RESCAN_COST:
            self._rescan(tiles, tiles.rows_in(part), tiles.centre, deferred[others], _MOST_RESCANS)
        elif len(others):
            self._scan_part(tiles, part, deferred[others])

    def _scan_part(
        self, tiles: Tiles, part: slice, deferred: HostArray, marks: HostArray | None = None
    ) -> None:
        slots, lowest_rows = _slots_of(deferred)
        arguments = tiles, self.queries, slots, self.goal, self.pair_filter, self.memory
        scan(*arguments, lowest_rows=lowest_rows, marks=marks, only=part)

    def _without_surplus(self, tiles: Tiles, rows: RowIds, slots: HostArray) -> RowIds:
        if not self.goal.k or self.rescans:
            return rows
        rows = rows if tiles.ascending else np.sort(rows)
        firsts = identical.find_identical_on_host(tiles.values, rows)
        return needed_copies(rows, firsts, self.goal.k, self.pairs, slots)

    def _rescan_rows(self, tiles: Tiles) -> int:
        """How many rows a rescan may quantize at a time, in half of the working memory."""
        half, width = self.memory // 2, tiles.width
        shape = cpu_plan.Shape(0, width, quantize.row_bytes(width, quantize.WIDEST), self.goal.k)
        spare = min(half, _MOST_RESCAN_BYTES) - quantize.fixed_bytes(None, width)
        count = spare // quantize.bytes_per_row(None, width)
        return count if cpu_plan.bytes_for(shape, 1) <= half and count >= quantize.TILE_ROWS else 0

    def _rescan(
        self, tiles: Tiles, rows: RowIds, centre: Floats, deferred: HostArray, rescans: int
    ) -> None:
        if not len(rows):
            return
        rows = self._without_surplus(tiles, rows, deferred["slot"])
        inner = replace(self, memory=self.memory // 2, rescans=rescans)
        (slots, lowest_rows), step = _slots_of(deferred), self._rescan_rows(tiles)
        around = quantize.centre_and_scale(tiles.values, tiles.metric, rows, centre)
        for start in range(0, len(rows), step):
            chosen = rows[start : start + step]
            wider = Tiles(tiles.values, tiles.metric, chosen, quantize.WIDEST, around)
            inner.run(wider, slots, lowest_rows=lowest_rows)
            del wider  # before the next are allocated


def _slots_of(deferred: HostArray) -> tuple[RowIds, HostArray]:
    return deferred["slot"].astype(np.int32), np.ascontiguousarray(deferred["lowest_row"])


def _tight_clusters(
    tiles: Tiles, near_rows: HostArray, shares: Floats, least_saving: float
) -> tuple[list[tuple[Floats, HostArray]], HostArray]:
    """Centres that are worth a rescan, each with its queries' places, and the other places."""
    rows, row_of = np.unique(near_rows, return_inverse=True)
    savings = np.bincount(row_of, shares)
    shares_of = savings / np.bincount(row_of)
    vectors = widened(tiles.values[rows], tiles.metric)[0]
    reaches = paired_distances(tiles.centre, vectors, Metric.EUCLIDEAN) / _CLUSTER_SHRINKS
    free, untried, clusters, fruitless = np.ones(len(rows), bool), savings.copy(), [], 0
    while untried.any() and fruitless < _MOST_FRUITLESS_CENTRES:
        leader = untried.argmax()
        distances = paired_distances(vectors[leader], vectors, Metric.EUCLIDEAN)
        near = free & (distances <= reaches[leader])
        untried[near] = 0
        if savings[near].sum() >= least_saving + _RESCAN_COST * shares_of[near].max():
            clusters.append((vectors[leader], np.flatnonzero(near[row_of])))
            free &= ~near
        else:
            fruitless += 1
    return clusters, np.flatnonzero(free[row_of])
