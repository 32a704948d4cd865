"""The answer of a k-nearest-neighbour search while it is on the device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, run_on_cpu
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array, Stream

_CHEAP_DOWNLOAD = 4096  # elements: up to here a copy costs less than a launch


@dataclass(frozen=True, slots=True)
class Best:
    """Two matrices of queries x k. Places not yet filled hold row -1 and the worst distance."""

    metric: Metric
    rows: Array
    distances: Array
    pinned: bool = False

    BYTES = 16

    @classmethod
    def unwritten(cls, stream: Stream, metric: Metric, count: int, k: int, pinned: bool) -> "Best":
        """For a kernel that fills every place. A `pinned` answer needs no download."""
        make = stream.device.pinned if pinned else stream.empty
        return cls(metric, make((count, k), np.int64), make((count, k), np.float64), pinned)

    @classmethod
    def cleared(cls, stream: Stream, metric: Metric, count: int, k: int) -> "Best":
        best = cls.unwritten(stream, metric, count, k, pinned=False)
        if count:
            for_device(stream, cpu=_clear_on_cpu, gpu=_clear_on_gpu)(stream, best)
        return best

    def __getitem__(self, queries: slice) -> "Best":
        return Best(self.metric, self.rows[queries], self.distances[queries], self.pinned)

    def look_for_padding(self, stream: Stream) -> Callable[[], bool]:
        """Returns a function that waits, and tells whether any query has fewer than k rows."""
        rows = self.rows
        if for_device(stream, cpu=True, gpu=rows.size <= _CHEAP_DOWNLOAD):
            return lambda: bool(stream.download(rows)[:, -1].min() < 0)
        (count, k), found = rows.shape, stream.device.pinned((1,), np.int32)
        stream.launch(gpu_kernel("find_padding"), ceil_div(count, 256), 256, rows, count, k, found)
        return lambda: bool(found.read()[0])


def _clear_on_cpu(stream: Stream, best: Best) -> None:
    def clear(rows: HostArray, distances: HostArray) -> None:
        rows[:], distances[:] = -1, best.metric.worst

    run_on_cpu(stream, clear, writes=[best.rows, best.distances])


def _clear_on_gpu(stream: Stream, best: Best) -> None:
    size, worst = best.rows.size, best.metric.worst
    kernel = gpu_kernel("clear")
    stream.launch(kernel, ceil_div(size, 256), 256, best.rows, best.distances, size, worst)
