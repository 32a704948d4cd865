"""The assignment step of k-means: every point's truly nearest centroid."""

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import on_gpu, padded_width
from ferrule.ops.common.mainloop import TILE_QUERIES, TILE_ROWS
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import code_bytes
from ferrule.ops.exact.quantize.plan import PILOT_ROWS, sample_size
from ferrule.ops.kmeans.assign.centroids import centroid_width
from ferrule.ops.kmeans.assign.cpu import CpuPoints
from ferrule.ops.kmeans.assign.gpu import GpuPoints
from ferrule.ops.kmeans.assign.points import Points
from ferrule.runtime import Array, Stream


def points_for(stream: Stream, values: Array, metric: Metric, unreadable: RowIds) -> Points:
    """Rounds `values`, which has at least one row."""
    return (GpuPoints if on_gpu(stream) else CpuPoints)(stream, values, metric, unreadable)


def bytes_per_row(stream: Stream, width: int) -> int:
    """A rounded point and its terms, with three labels and a cost."""
    return code_bytes(width, "float16") + 88 if on_gpu(stream) else 4 * width + 36


def fixed_bytes(stream: Stream, clusters: int, width: int) -> int:
    """The centroids, their rounded copy, and the sample that the frame is chosen from."""
    centroids = 8 * clusters * centroid_width(stream, width) + 16384
    if not on_gpu(stream):
        return centroids + (clusters + 2) * (4 * width + 12)
    codes = (clusters + TILE_ROWS + TILE_QUERIES) * (code_bytes(width, "float16") + 8)
    return (
        centroids
        + codes
        + 8 * padded_width(width) * (sample_size(512, width) + 1)
        + 32 * PILOT_ROWS
    )
