"""The update step of k-means: exact sums of each cluster's points, and their means."""

from typing import NamedTuple, Self

import numpy as np

from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.kmeans.update import cpu, gpu
from ferrule.ops.kmeans.update.exact_sums import ClusterSums
from ferrule.runtime import Array, Stream

# Moves points from the clusters `before`, if any, to those `after`. Both leave out -1. `many` is
# a hint that a large share of them move.
move_points = dispatch(cpu.move_points, gpu.move_points)
_find_means = dispatch(cpu.find_means, gpu.find_means)


class ClusterStats(NamedTuple):
    """By cluster: its size, and its mean's squared distances to three points."""

    sizes: Floats
    to_origin: Floats
    to_anchor: Floats
    to_centroid: Floats
    moved: int  # points that changed cluster since the last means

    @classmethod
    def download(cls, stream: Stream, stats: Array) -> Self:
        found = stream.download(stats)
        sizes, to_origin, to_anchor, to_centroid = found[:-1].reshape(4, -1)
        return cls(sizes, to_origin, to_anchor, to_centroid, int(found[-1]))


def find_means(stream: Stream, sums: ClusterSums, old: Array, anchor: Array) -> tuple[Array, Array]:
    """The next centroids, and `ClusterStats`. A cluster without a mean keeps its `old` centroid."""
    means = stream.empty(old.shape, np.float64)
    stats = stream.empty((4 * len(old) + 1,), np.float64)
    _find_means(stream, sums, old, anchor, means, stats)
    return means, stats
