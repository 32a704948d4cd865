"""The scan on tensor cores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.ops.common.kernels import ceil_div, gpu_kernel
from ferrule.ops.common.mainloop import TILE_QUERIES, TILE_ROWS, mainloop_for
from ferrule.ops.exact.batch import OwnRows, Pairs, QuantizedQueries, QuantizedRows
from ferrule.ops.exact.filtering.gpu import NO_EXCLUSIONS, NO_TESTS, BatchFilter
from ferrule.ops.exact.filtering.plan import MOSTLY, blocks_for
from ferrule.ops.exact.scan.plan import BufferSizes, Stage
from ferrule.runtime import Array, Stream

NO_CAP = 2**31 - 1
MOST_WORKING_BYTES = 1536 << 20  # more working memory makes no search faster
RESCAN_ELEMENTS = 4_500_000_000  # refining this many elements takes as long as a rescan


def resident_blocks(stream: Stream) -> int:
    """How many thread blocks run at once."""
    return mainloop_for(stream.device).blocks(stream.device)


@dataclass(eq=False)
class Candidates:
    """The rows that a scan could not rule out, in one list for each query.

    The rule `own` takes the query in `slot` to be row `own_shift + slot`.
    """

    stream: Stream
    rows: QuantizedRows
    queries: QuantizedQueries
    sizes: BufferSizes
    own: OwnRows = OwnRows.KEEP_ALL
    own_shift: int = 0
    filter: BatchFilter | None = None  # no row that fails it is ever selected

    def __post_init__(self) -> None:
        self.segments = 4 * self.sizes.splits
        shape = (self.queries.count, self.sizes.capacity, self.segments)
        self.entries = self.stream.empty((*shape, 2), np.uint32)
        self.keys = self.stream.empty(shape, np.uint32)
        self.counts = self.stream.empty((self.queries.count, self.segments), np.int32)
        self.mainloop = mainloop_for(self.stream.device)
        # For a deferred query: its first candidate, which similar queries share, and about how
        # many it has. Zeros for the others.
        self.deferred = self.stream.empty((self.queries.count, 2), np.int32)

    def scan(self, stage: Stage) -> None:
        """Lists the stage's rows that may be within each query's limit."""
        rows, queries, sizes, mainloop = self.rows, self.queries, self.sizes, self.mainloop
        query_tiles, blocks = ceil_div(queries.count, TILE_QUERIES), resident_blocks(self.stream)
        filtering = self._filter_arguments()
        if filtering.get("ranges") is not None:
            blocks = blocks_for(query_tiles, blocks)
        gpu_kernel("filtered_scan" if filtering else "scan", **rows.defines, **mainloop.defines)(
            self.stream, min(query_tiles * sizes.splits, blocks), mainloop.threads,
            shared=mainloop.shared, queries=queries.count, query_codes=queries.codes,
            query_terms=queries.terms, limits=queries.limits,
            row_codes=rows.codes, tile_terms=rows.tile_terms, blocks=rows.blocks,
            first=stage.first, stride=stage.stride, skip=stage.skip, tiles=stage.tiles,
            sample=stage.sample,
            entries=self.entries, counts=self.counts, splits=sizes.splits, capacity=sizes.capacity,
            **filtering,
        )  # fmt: skip

    def _filter_arguments(self) -> dict[str, Any]:
        if self.filter is None or (keys := self.rows.keys) is None:
            return {}
        passing = keys.share if keys.lead is None else keys.rest
        untested = self.sizes.capacity // 8 if passing >= MOSTLY else 0
        if keys.lead is not None and self.filter.tests["tests"] == 1:
            untested = NO_CAP  # every row of an inner tile passes
        return {**self.filter.tests, "ranges": self.filter.ranges, "untested": untested}

    def mark(self, stage: Stage, marks: Array) -> None:
        """Sets marks[row] for rows that may be within any limit. The stage must not overflow."""
        self.scan(stage)
        marked = self.stream.zeros((self.rows.tiles * TILE_ROWS // 8,), np.uint8)
        self.select(Pairs(self.stream, self.queries.count, 0), 0, NO_CAP, marks, marked)

    def select(
        self, pairs: Pairs, best: int, most: int,
        marks: Array | None = None, marked: Array | None = None, caution: float = 0.0,
        by_position: bool = False,
    ) -> None:  # fmt: skip
        """Moves rows that may still be within the limit from the lists to `pairs`.

        With `best`, about that many of the most promising, and at most `most`. Otherwise all that
        fit, except from a list that overflowed or has more than `most`: its query is deferred.
        With a `caution`, none: the `best`-th estimate becomes the limit, as guesses.py describes.
        Rows that are given `by_position` must be rescored next.
        """
        rows, queries = self.rows, self.queries
        gpu_kernel("select_candidates", **rows.defines)(
            self.stream, queries.count, 1024 if queries.count <= 256 else 64,
            all_entries=self.entries, all_keys=self.keys, all_counts=self.counts,
            segments=self.segments, capacity=self.sizes.capacity,
            query_terms=queries.terms, limits=queries.limits, slots=queries.slots,
            all_row_terms=rows.terms, tile_terms=rows.tile_terms, row_count=rows.count,
            own_rule=self.own, own_shift=self.own_shift, best=best, most=min(most, NO_CAP),
            pair_queries=pairs.queries, pair_rows=pairs.rows, pair_capacity=pairs.capacity,
            spans=pairs.spans, counters=queries.counters, deferred=self.deferred,
            marks=marks, marked=marked, caution=caution, by_position=by_position,
            **(NO_TESTS if self.filter is None else self.filter.tests),
            **(NO_EXCLUSIONS if self.filter is None else self.filter.exclusions),
        )  # fmt: skip
