"""The largest or smallest k values of each row of a matrix, in order, ties to the lower column."""

import functools
import itertools
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu, row_blocks, run_on_cpu
from ferrule.ops.top_k.cpu import best_columns
from ferrule.ops.top_k.plan import Plan, plan_for
from ferrule.runtime import Array, Kernel, Stream

_BITS = {1: "u8", 2: "u16", 4: "unsigned", 8: "u64"}


def padding_for(dtype: np.dtype[Any], largest: bool) -> HostArray:
    """The worst value of a type."""
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).min if largest else np.iinfo(dtype).max, dtype)
    return np.array(-np.inf if largest else np.inf, dtype)


def _bits(value: HostArray) -> int:
    return int(value.view(f"u{value.itemsize}"))


@functools.cache
def kernel_for(name: str, dtype: np.dtype[Any]) -> Kernel:
    infinity = 0 if dtype.kind in "iu" else _bits(np.array(np.inf, dtype))
    return gpu_kernel(name, BITS=_BITS[dtype.itemsize], WIDE=int(dtype.itemsize == 8),
        SIGNED=int(dtype.kind == "i"), INFINITY_BITS=f"{infinity}ull",
    )  # fmt: skip


class Selection:
    """Selects from a matrix of `rows` x `width`, any number of its rows at a time."""

    def __init__(
        self, stream: Stream, rows: int, width: int, dtype: np.dtype[Any], k: int, largest: bool
    ) -> None:
        self.stream, self.largest = stream, largest
        self.padding = padding_for(dtype, largest)
        self.plan: Plan | None = None
        if on_gpu(stream):
            card = stream.device.limits
            self.plan = plan_for(
                rows, width, k, dtype.itemsize, card.multiprocessors, card.shared_memory
            )
        # So many take a fraction of a second, which keeps a call interruptible.
        self.most_rows = (1 << (34 if self.plan else 25)) // max(width, 512)

    @property
    def bytes_per_row(self) -> int:
        return 8 + (self.plan.bytes_per_row if self.plan else 0)

    def run(
        self, scores: Array, unreadable: Array | None, columns: Array, values: Array
    ) -> HostArray | None:
        """Fills `columns` and `values`. If there is a NaN, returns each row's first, or -1.

        Such rows get only padding, as do those that `unreadable` marks.
        """
        stream, (rows, width), k = self.stream, scores.shape, columns.shape[1]
        first_nans = stream.empty((rows,), np.int64)
        if self.plan is None:
            writes = [columns, values, first_nans]
            run_on_cpu(stream, self._select, reads=[scores, unreadable], writes=writes)
            found = stream.download(first_nans)
            return found if found.max() >= 0 else None
        lists, length = self._sorted_lists(self.plan, scores)
        any_nan = stream.zeros((1,), np.int32)
        stream.launch(
            kernel_for("write_best", scores.dtype), ceil_div(rows * k, 256), 256,
            scores, rows, width, lists, length, unreadable, k, _bits(self.padding),
            columns, values, first_nans, any_nan,
        )  # fmt: skip
        return stream.download(first_nans) if stream.download(any_nan)[0] else None

    def _sorted_lists(self, plan: Plan, scores: Array) -> tuple[Array, int]:
        stream, (rows, width), levels = self.stream, scores.shape, plan.levels()
        lists = stream.empty((rows * plan.buffer_bytes,), np.uint8)
        stream.launch(
            kernel_for("select_best", scores.dtype), rows * plan.segments, plan.threads,
            scores, width, self.largest, plan.segments, plan.strips, plan.hop, plan.length,
            plan.room, lists, shared=plan.room * plan.item_bytes,
        )  # fmt: skip
        merged = stream.empty(lists.shape, np.uint8) if levels[1:] else lists
        for (count, length), (pairs, merged_length) in itertools.pairwise(levels):
            stream.launch(
                kernel_for("merge_lists", scores.dtype), ceil_div(rows * pairs * length, 128), 256,
                lists, rows, count, length, merged, merged_length,
            )  # fmt: skip
            lists, merged = merged, lists
        return lists, levels[-1][1]

    def _select(
        self,
        scores: HostArray,
        unreadable: HostArray | None,
        columns: HostArray,
        values: HostArray,
        first_nans: HostArray,
    ) -> None:
        found = min(columns.shape[1], scores.shape[1])
        columns[:, found:], values[:, found:] = -1, self.padding
        for block in row_blocks(len(scores), scores.shape[1], elements=1 << 18):
            best, first_nans[block] = best_columns(scores[block], found, self.largest)
            columns[block, :found] = best
            values[block, :found] = np.take_along_axis(scores[block], best, axis=1)
        invalid = first_nans >= 0 if unreadable is None else (first_nans >= 0) | (unreadable > 0)
        columns[invalid], values[invalid] = -1, self.padding
