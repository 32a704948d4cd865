"""The scan on tensor cores."""

import os
from typing import NamedTuple

import numpy as np

from ferrule.errors import InputError
from ferrule.ops.common.kernels import GpuKernel, ceil_div, gpu_kernel
from ferrule.ops.exact.batch import (
    LINE_BYTES,
    TILE_QUERIES,
    TILE_ROWS,
    Pairs,
    Precision,
    code_bytes,
)
from ferrule.ops.exact.scan.candidates import NO_CAP, Candidates
from ferrule.ops.exact.scan.plan import Stage
from ferrule.runtime import Array, Device


class Mainloop(NamedTuple):
    """How to build and launch a kernel on mainloop.cuh."""

    defines: dict[str, int]
    threads: int
    shared: int
    blocks_per_multiprocessor: int

    @property
    def rows_per_step(self) -> int:
        """How many rows an epilogue is given at a time."""
        return TILE_ROWS if self.defines["HOPPER"] else TILE_ROWS // 2

    def kernel(self, name: str, precision: Precision) -> GpuKernel:
        return gpu_kernel(name, INT8=int(precision == "int8"), **self.defines)

    def blocks(self, device: Device) -> int:
        return self.blocks_per_multiprocessor * device.limits.multiprocessors


MAINLOOPS = {
    "hopper": Mainloop({"HOPPER": 1}, 384, 4 * 32768 + 6 * 16384 + 1024 + 64, 1),
    "portable": Mainloop({"HOPPER": 0, "BUFFERS": 2}, 128, 65536, 2),
    "portable-small": Mainloop({"HOPPER": 0, "BUFFERS": 1}, 128, 32768, 2),
    "portable-turing": Mainloop({"HOPPER": 0, "BUFFERS": 1, "TURING": 1}, 128, 32768, 2),
}


def mainloop_for(device: Device) -> Mainloop:
    """The best sweep for the card, or the portable one that FERRULE_SCAN names."""
    name, limits = os.environ.get("FERRULE_SCAN"), device.limits
    if not name and limits.compute_capability == (9, 0):
        return MAINLOOPS["hopper"]
    if not name or name == "portable":
        return MAINLOOPS["portable" if limits.shared_memory >= 2 * 66560 else "portable-small"]
    if name in MAINLOOPS and name != "hopper":
        return MAINLOOPS[name]
    raise InputError(f"FERRULE_SCAN is {name!r}: use portable, or unset it")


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
