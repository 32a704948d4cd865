"""Launches top_k.cu."""

import functools
import itertools
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import GpuKernel, ceil_div, gpu_kernel
from ferrule.ops.top_k.plan import plan_for
from ferrule.ops.top_k.selection import Selection
from ferrule.runtime import Array, Stream

_BITS = {1: "u8", 2: "u16", 4: "unsigned", 8: "u64"}


def _bits(value: HostArray) -> int:
    return int(value.view(f"u{value.itemsize}"))


@functools.cache
def kernel_for(name: str, dtype: np.dtype[Any]) -> GpuKernel:
    infinity = 0 if dtype.kind in "iu" else _bits(np.array(np.inf, dtype))
    bits, wide, signed = _BITS[dtype.itemsize], int(dtype.itemsize == 8), int(dtype.kind == "i")
    return gpu_kernel(name, BITS=bits, WIDE=wide, SIGNED=signed, INFINITY_BITS=f"{infinity}ull")


class GpuSelection(Selection):
    SCORES_PER_RUN = 1 << 34

    def __init__(
        self, stream: Stream, rows: int, width: int, dtype: np.dtype[Any], k: int, largest: bool
    ) -> None:
        super().__init__(stream, rows, width, dtype, k, largest)
        gpu = stream.device.limits
        self.plan = plan_for(rows, width, k, dtype.itemsize, gpu.multiprocessors, gpu.shared_memory)
        self.bytes_per_row += self.plan.bytes_per_row

    def run(
        self, scores: Array, unreadable: Array | None, columns: Array, values: Array
    ) -> HostArray | None:
        stream, (rows, width), k = self.stream, scores.shape, columns.shape[1]
        first_nans = stream.empty((rows,), np.int64)
        lists, length = self._sorted_lists(scores)
        any_nan = stream.zeros((1,), np.int32)
        kernel_for("write_best", scores.dtype)(
            stream, ceil_div(rows * k, 256), 256,
            scores=scores, rows=rows, width=width, unreadable=unreadable, lists=lists,
            length=length, k=k, padding=_bits(self.padding),
            columns=columns, values=values, first_nans=first_nans, any_nan=any_nan,
        )  # fmt: skip
        return stream.download(first_nans) if stream.download(any_nan)[0] else None

    def _sorted_lists(self, scores: Array) -> tuple[Array, int]:
        stream, plan, (rows, width) = self.stream, self.plan, scores.shape
        lists, levels = stream.empty((rows * plan.buffer_bytes,), np.uint8), plan.levels()
        kernel_for("select_best", scores.dtype)(
            stream, rows * plan.segments, plan.threads, shared=plan.room * plan.item_bytes,
            scores=scores, width=width, largest=self.largest, segments=plan.segments,
            strips=plan.strips, hop=plan.hop, length=plan.length, room=plan.room, lists=lists,
        )  # fmt: skip
        merged = stream.empty(lists.shape, np.uint8) if levels[1:] else lists
        for (count, length), (pairs, merged_length) in itertools.pairwise(levels):
            merge = kernel_for("merge_lists", scores.dtype)
            grid = ceil_div(rows * pairs * length, 128)
            stream.launch(merge, grid, 256, lists, rows, count, length, merged, merged_length)
            lists, merged = merged, lists
        return lists, levels[-1][1]
