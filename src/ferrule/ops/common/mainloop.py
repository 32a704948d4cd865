"""Picks the tensor-core main loop for a card. Exact search and k-means both build on it."""

import os
from typing import NamedTuple

from ferrule.errors import InputError
from ferrule.ops.common.kernels import GpuKernel, gpu_kernel
from ferrule.runtime import Device

TILE_ROWS = 256  # these three as in tiles.cuh
TILE_QUERIES = 128
LINE_BYTES = 128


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

    def kernel(self, name: str, precision: str) -> GpuKernel:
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
    """The best main loop for the card, or the portable one that FERRULE_SCAN names."""
    name, limits = os.environ.get("FERRULE_SCAN"), device.limits
    if not name and limits.compute_capability == (9, 0):
        return MAINLOOPS["hopper"]
    if not name or name == "portable":
        return MAINLOOPS["portable" if limits.shared_memory >= 2 * 66560 else "portable-small"]
    if name in MAINLOOPS and name != "hopper":
        return MAINLOOPS[name]
    raise InputError(f"FERRULE_SCAN is {name!r}: use portable, or unset it")
