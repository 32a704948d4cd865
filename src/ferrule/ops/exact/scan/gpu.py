"""The scan on tensor cores."""


import numpy as np

from ferrule.ops.common.kernels import ceil_div, gpu_kernel
from ferrule.ops.common.mainloop import LINE_BYTES, TILE_QUERIES, TILE_ROWS, mainloop_for
from ferrule.ops.exact.batch import Pairs, code_bytes
from ferrule.ops.exact.scan.candidates import NO_CAP, Candidates
from ferrule.ops.exact.scan.plan import Stage
from ferrule.runtime import Array


class GpuCandidates(Candidates):
    def _allocate(self) -> None:
        self.segments = 4 * self.lists.splits
        shape = (self.queries.count, self.lists.capacity, self.segments)
        self.entries = self.stream.empty((*shape, 2), np.uint32)
        self.keys = self.stream.empty(shape, np.uint32)
        self.counts = self.stream.empty((self.queries.count, self.segments), np.int32)
        self.mainloop = mainloop_for(self.stream.device)

    def scan(self, stage: Stage) -> None:
        rows, queries, lists, mainloop = self.rows, self.queries, self.lists, self.mainloop
        items = ceil_div(queries.count, TILE_QUERIES) * lists.splits
        self.stream.launch(
            mainloop.kernel("scan", rows.params.precision),
            min(items, mainloop.blocks(self.stream.device)), mainloop.threads,
            queries.codes, queries.terms, queries.limits, queries.count, rows.codes,
            rows.tile_terms, code_bytes(rows.width, rows.params.precision) // LINE_BYTES,
            stage.first, stage.stride, stage.skip, stage.tiles, stage.sample,
            self.entries, self.counts, lists.splits, lists.capacity,
            shared=mainloop.shared,
        )  # fmt: skip

    def mark(self, stage: Stage, marks: Array) -> None:
        self.scan(stage)
        marked = self.stream.zeros((self.rows.tiles * TILE_ROWS // 8,), np.uint8)
        self._review(Pairs(self.stream, self.queries.count, 0), 0, NO_CAP, marks, marked)

    def take(self, pairs: Pairs, *, best: int = 0, most: int = NO_CAP) -> None:
        self._review(pairs, best, most, None, None)

    def _review(
        self, pairs: Pairs, best: int, most: int, marks: Array | None, marked: Array | None
    ) -> None:
        rows, queries = self.rows, self.queries
        self.stream.launch(
            gpu_kernel("take", INT8=int(rows.params.precision == "int8")),
            queries.count, 1024 if queries.count <= 256 else 128,
            self.entries, self.keys, self.counts, self.segments, self.lists.capacity,
            queries.terms, queries.limits, queries.slots, rows.terms, rows.tile_terms, rows.count,
            self.own, self.own_shift, best, min(most, NO_CAP),
            pairs.queries, pairs.rows, pairs.capacity, pairs.spans, queries.tally, self.deferred,
            marks, marked,
        )  # fmt: skip
