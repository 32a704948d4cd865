"""Centroids on a device are float64, of unit length under cosine, and on a GPU padded with 0."""

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.kernels import (
    ceil_div,
    on_gpu,
    padded_width,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.metrics import Metric, widened
from ferrule.runtime import Array, Stream


def centroid_width(stream: Stream, width: int) -> int:
    return padded_width(width) if on_gpu(stream) else width


def centroids_from(stream: Stream, rows: Array | HostArray, metric: Metric) -> Array:
    """Usable rows of any type, as centroids."""
    if not on_gpu(stream):
        stored = stream.download(rows) if isinstance(rows, Array) else rows
        return stream.upload(widened(stored, metric)[0])
    values, (count, width) = rows if isinstance(rows, Array) else stream.upload(rows), rows.shape
    centroids = stream.empty((count, padded_width(width)), np.float64)
    kernel = subwarp_kernel("widen_centroids", values.dtype, width)
    stream.launch(
        kernel, subwarp_blocks(count, width), 256, metric, values, width, count, centroids
    )
    return centroids


def upload_centroids(stream: Stream, centroids: Floats) -> Array:
    padding = centroid_width(stream, centroids.shape[1]) - centroids.shape[1]
    return stream.upload(np.pad(centroids, ((0, 0), (0, padding))) if padding else centroids)


def download_centroids(stream: Stream, centroids: Array, width: int) -> Floats:
    return np.ascontiguousarray(stream.download(centroids)[:, :width])


def count_empty(stream: Stream, labels: Array | HostArray, clusters: int) -> int:
    """How many clusters no label names."""
    if isinstance(labels, Array) and on_gpu(stream):
        marks = stream.zeros((clusters,), np.uint8)
        kernel = subwarp_kernel("mark_occupied", np.dtype(np.float32), 1)
        stream.launch(kernel, ceil_div(len(labels), 256), 256, labels, len(labels), marks)
        occupied = stream.download(marks)
    else:
        found = stream.download(labels) if isinstance(labels, Array) else labels
        occupied = np.bincount(found + 1, minlength=clusters + 1)[1:]
    return clusters - int(np.count_nonzero(occupied))
