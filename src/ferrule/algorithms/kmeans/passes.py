"""K-means over rows that are read again for every step: in chunks, or by several workers."""

from abc import abstractmethod
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.algorithms.kmeans.plan import Chunking
from ferrule.algorithms.kmeans.rows import Rows, download_rows, total_of
from ferrule.core.loader import ChunkLoader
from ferrule.ops.common.arrays import Floats, HostArray, to_host
from ferrule.ops.common.metrics import Metric
from ferrule.ops.kmeans.assign import download_centroids, points_for, upload_centroids
from ferrule.ops.kmeans.assign.points import Extent, subtotals
from ferrule.ops.kmeans.update import move_points
from ferrule.ops.kmeans.update.exact_sums import MOST_LIMBS, ClusterSums, FixedPoint
from ferrule.runtime import Array, Stream


class PassSpec(NamedTuple):
    """Without centroids, a pass only checks the rows. With `fixed_point`, it also sums them."""

    metric: Metric
    centroids: Floats | None = None
    fixed_point: FixedPoint | None = None


class PassResult(NamedTuple):
    """What one pass found in a range of rows. An invalid row has the label -1."""

    labels: NDArray[np.int32]
    costs: Floats
    extent: Extent
    digits: NDArray[np.int64] | None


def one_pass(
    loader: ChunkLoader, spec: PassSpec, size: int = 0, stage: str | None = None
) -> PassResult:
    """Reads all of `loader`, `size` rows at a time or as many as fit. Progress goes to `stage`."""
    stream, (metric, given, fixed) = loader.call.stream, spec
    clusters = 0 if given is None else len(given)
    size = size or Chunking(loader, clusters).rows(0 if fixed is None else fixed.limbs)
    labels, costs, extent = np.zeros(loader.rows, np.int32), np.zeros(loader.rows), Extent()
    centroids = None if given is None else upload_centroids(stream, given)
    sums = fixed and ClusterSums.zeros(stream, metric, fixed, clusters, loader.width)
    with closing(loader.chunks(size)) as chunks:
        for chunk in chunks:
            span = slice(chunk.first, chunk.first + len(chunk.values))
            points = points_for(stream, chunk.values, metric, chunk.unreadable)
            loader.account_for(chunk, points.invalid)
            extent = extent.merged(points.extent)
            if centroids is None:
                labels[span][chunk.unreadable] = labels[span][points.invalid] = -1
            else:
                found = points.assign(centroids)
                if sums is not None:
                    move_points(stream, sums, chunk.values, points.lengths, None, found, True)
                stream.copy(costs[span], points.costs(centroids, found)[0])
                stream.copy(labels[span], found)
                del found
            del points  # before the next chunk is quantized
            if stage is not None:
                loader.call.report(stage, span.stop, loader.rows)
    digits = None if sums is None else stream.download(sums.digits)
    return PassResult(labels, costs, extent, digits)


def fetch_rows(loader: ChunkLoader, rows: HostArray, stage: str | None = None) -> HostArray:
    """The stored values of some rows, whose numbers are in order. A `stage` shows progress."""
    if loader.whole is not None:
        return download_rows(loader.call.stream, loader.whole.values, rows)
    if loader.source.matrix is not None:
        return loader.source.matrix[rows]
    found = np.empty((len(rows), loader.width), loader.dtype)
    if len(rows):
        for batch in loader.source.batches(1 << 26, int(rows[0]), int(rows[-1]) + 1):
            low, high = np.searchsorted(rows, [batch.start, batch.start + len(batch.values)])
            found[low:high] = batch.values[rows[low:high] - batch.start]
            if stage:
                loader.call.report(stage, int(high), len(rows))
    return found


class RereadRows(Rows):
    """`Rows` whose labels and costs come to the host from a `one_pass`."""

    def __init__(self, stream: Stream, metric: Metric, count: int, width: int) -> None:
        self.stream, self.metric, self.count, self.width = stream, metric, count, width

    @abstractmethod
    def run_pass(self, spec: PassSpec) -> None: ...

    def assign(self, centroids: Array, fixed_point: FixedPoint | None = None) -> None:
        given = download_centroids(self.stream, centroids, self.width)
        self.run_pass(PassSpec(self.metric, given, fixed_point))

    def inertia(self) -> float:
        return total_of(subtotals(to_host(self.stream, self.costs())))


class StreamedRows(RereadRows):
    """`Rows` that pass through the device in chunks, beside `held` bytes of other arrays."""

    def __init__(self, loader: ChunkLoader, metric: Metric, clusters: int, held: int) -> None:
        super().__init__(loader.call.stream, metric, loader.rows, loader.width)
        self._loader, chunking = loader, Chunking(loader, clusters, held)
        self._last = one_pass(loader, PassSpec(metric), chunking.rows(1, MOST_LIMBS), "Reading")
        self.invalid: HostArray = np.flatnonzero(self._last.labels < 0)
        self._fixed_point = FixedPoint.covering(self._last.extent, self.count, loader.dtype, metric)
        self._size = chunking.rows(self._fixed_point.limbs)
        self._summed = np.full(self.count, -1, np.int32)

    def run_pass(self, spec: PassSpec) -> None:
        self._last = one_pass(self._loader, spec, self._size)

    def assign_and_sum(self, centroids: Array) -> ClusterSums:
        self.assign(centroids, self._fixed_point)
        upload, labels, digits = self.stream.upload, self._last.labels, self._last.digits
        assert digits is not None
        sizes = np.bincount(labels + 1, minlength=len(centroids) + 2)[1:]
        sizes[-1], self._summed = np.count_nonzero(labels != self._summed), labels
        return ClusterSums(self.metric, self._fixed_point, upload(digits), upload(sizes))

    def labels(self) -> HostArray:
        return self._last.labels

    def costs(self) -> HostArray:
        return self._last.costs

    def fetch(self, rows: HostArray, on_device: bool = False) -> Array | HostArray:
        values = fetch_rows(self._loader, rows)
        return self.stream.upload(values) if on_device else values
