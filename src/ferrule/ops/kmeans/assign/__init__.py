"""The assignment step of k-means: every point's truly nearest centroid.

Centroids on a device are float64, of unit length under cosine, and padded to `centroid_width`.
"""

import numpy as np

from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.kmeans.assign import cpu, gpu
from ferrule.runtime import Array, Stream

_SMALL_ARRAYS_BYTES = 16 << 10

points_for = dispatch(cpu.CpuPoints, gpu.GpuPoints)
bytes_per_row = dispatch(cpu.bytes_per_row, gpu.bytes_per_row)
centroid_width = dispatch(cpu.centroid_width, gpu.centroid_width)
widen_centroids = dispatch(cpu.widen_centroids, gpu.widen_centroids)
count_occupied = dispatch(cpu.count_occupied, gpu.count_occupied)
_quantized_bytes = dispatch(cpu.quantized_bytes, gpu.quantized_bytes)


def fixed_bytes(stream: Stream, clusters: int, width: int) -> int:
    """What an assignment takes, however few the points."""
    centroids = 8 * clusters * centroid_width(stream, width)
    return centroids + _quantized_bytes(stream, clusters, width) + _SMALL_ARRAYS_BYTES


def upload_centroids(stream: Stream, centroids: Floats) -> Array:
    padding = centroid_width(stream, centroids.shape[1]) - centroids.shape[1]
    return stream.upload(np.pad(centroids, ((0, 0), (0, padding))) if padding else centroids)


def download_centroids(stream: Stream, centroids: Array, width: int) -> Floats:
    return np.ascontiguousarray(stream.download(centroids)[:, :width])
