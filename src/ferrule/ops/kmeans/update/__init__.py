"""The update step of k-means: exact sums of each cluster's points, and their means."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.arrays import HostArray as HostArray
from ferrule.ops.common.kernels import (
    ELEMENTS_PER_TASK,
    ceil_div,
    on_gpu,
    row_blocks,
    run_on_cpu,
    subwarp_kernel,
)
from ferrule.ops.common.metrics import Metric
from ferrule.ops.kmeans.update import cpu
from ferrule.ops.kmeans.update.grid import Grid
from ferrule.runtime import Array, Stream


class Report(NamedTuple):
    """By cluster: its size, and its mean's squared distances to three points."""

    sizes: Floats
    to_origin: Floats
    to_anchor: Floats
    to_centroid: Floats
    moved: int  # points that changed cluster since the last report

    @classmethod
    def read(cls, stream: Stream, report: Array) -> Self:
        found = stream.download(report)
        sizes, to_origin, to_anchor, to_centroid = found[:-1].reshape(4, -1)
        return cls(sizes, to_origin, to_anchor, to_centroid, int(found[-1]))


@dataclass(frozen=True, slots=True)
class Sums:
    """`digits` is limbs x clusters x width. `sizes` ends in a count of the points that moved."""

    stream: Stream
    metric: Metric
    grid: Grid
    digits: Array
    sizes: Array

    @classmethod
    def zeros(cls, stream: Stream, metric: Metric, grid: Grid, clusters: int, width: int) -> Self:
        digits = stream.zeros((grid.limbs, clusters, width), np.int64)
        return cls(stream, metric, grid, digits, stream.zeros((clusters + 1,), np.int64))

    @staticmethod
    def bytes_for(limbs: int, clusters: int, width: int) -> int:
        return 8 * clusters * (limbs * width + 9) + 4096

    def move(
        self, values: Array, lengths: Array | None, before: Array | None, after: Array
    ) -> None:
        """Moves rows from the clusters `before`, if any, to those `after`. Both leave out -1."""
        stream, grid, metric = self.stream, self.grid, self.metric
        count, width = values.shape

        def move(*views: Any) -> None:
            cpu.move(grid, metric, *views)

        if not on_gpu(stream):
            for part in row_blocks(count, width, ELEMENTS_PER_TASK):
                reads = [values[part], None if before is None else before[part], after[part]]
                run_on_cpu(stream, move, reads=reads, writes=[self.digits, self.sizes]).wait()
            return
        span = min(256, ceil_div(count, 8 * stream.device.limits.multiprocessors))
        stream.launch(
            subwarp_kernel("move_points", values.dtype, 1), ceil_div(count, span), 256,
            values, width, count, lengths, before, after, len(self.sizes) - 1, grid.scale,
            grid.radix, grid.limbs, span, self.digits, self.sizes,
        )  # fmt: skip

    def means(self, centroids: Array, anchor: Array) -> tuple[Array, Array]:
        """The next centroids, and a `Report`. A cluster without a mean keeps its centroid."""
        stream, grid, metric = self.stream, self.grid, self.metric
        _, clusters, width = self.digits.shape
        means = stream.empty(centroids.shape, np.float64)
        report = stream.empty((4 * clusters + 1,), np.float64)

        def find_means(*views: Any) -> None:
            cpu.find_means(grid, metric, *views)

        if on_gpu(stream):
            stream.launch(
                subwarp_kernel("find_means", means.dtype, 1),
                ceil_div(clusters, 4), 128,
                metric, self.digits, self.sizes, clusters, width, grid.scale, grid.radix,
                grid.limbs, anchor, centroids, means, report,
            )  # fmt: skip
        else:
            reads, writes = [self.digits, anchor, centroids], [self.sizes, means, report]
            run_on_cpu(stream, find_means, reads=reads, writes=writes)
        return means, report
