"""K-means over rows that are read again for every step: in chunks, or by several workers."""

from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.algorithms.kmeans.plan import Chunking
from ferrule.algorithms.kmeans.rows import download_rows, total_of
from ferrule.core.loader import ChunkLoader
from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.metrics import Metric
from ferrule.ops.kmeans import assign as lloyd
from ferrule.ops.kmeans.assign.centroids import download_centroids, upload_centroids
from ferrule.ops.kmeans.assign.points import Extent, subtotals
from ferrule.ops.kmeans.update import Sums
from ferrule.ops.kmeans.update.grid import MOST_LIMBS, Grid
from ferrule.runtime import Array


class Request(NamedTuple):
    """Without centroids, a pass only checks the rows. With a grid, it also sums the clusters."""

    metric: Metric
    centroids: Floats | None = None
    grid: Grid | None = None


@dataclass(frozen=True, slots=True)
class Pass:
    """What one pass found in a range of rows. An invalid row has the label -1."""

    labels: NDArray[np.int32]
    costs: Floats
    extent: Extent
    digits: NDArray[np.int64] | None


def one_pass(
    loader: ChunkLoader, request: Request, size: int = 0, stage: str | None = None
) -> Pass:
    """Reads all of `loader`, `size` rows at a time or as many as fit. Progress goes to `stage`."""
    stream, (metric, given, grid) = loader.call.stream, request
    clusters = 0 if given is None else len(given)
    size = size or Chunking(loader, clusters).rows(0 if grid is None else grid.limbs)
    labels, costs, extent = np.zeros(loader.rows, np.int32), np.zeros(loader.rows), Extent()
    centroids = None if given is None else upload_centroids(stream, given)
    sums = None if grid is None else Sums.zeros(stream, metric, grid, clusters, loader.width)
    with closing(loader.chunks(size)) as chunks:
        for chunk in chunks:
            span = slice(chunk.first, chunk.first + len(chunk.values))
            points = lloyd.points_for(stream, chunk.values, metric, chunk.unreadable)
            loader.account_for(chunk, points.invalid)
            extent = extent.merged(points.extent)
            if centroids is None:
                labels[span][chunk.unreadable] = labels[span][points.invalid] = -1
            else:
                found = points.assign(centroids)
                if sums is not None:
                    sums.move(chunk.values, points.lengths, None, found)
                stream.copy(costs[span], points.measure(centroids, found)[0])
                stream.copy(labels[span], found)
                del found
            del points  # before the next chunk is rounded
            if stage is not None:
                loader.call.report(stage, span.stop, loader.rows)
    digits = None if sums is None else stream.download(sums.digits)
    return Pass(labels, costs, extent, digits)


def fetch_rows(loader: ChunkLoader, rows: HostArray) -> HostArray:
    """The stored values of some rows, whose numbers are in order."""
    if loader.whole is not None:
        return download_rows(loader.call.stream, loader.whole.values, rows)
    if loader.source.matrix is not None:
        return loader.source.matrix[rows]
    found = np.empty((len(rows), loader.width), loader.dtype)
    if len(rows):
        for batch in loader.source.batches(1 << 26, int(rows[0]), int(rows[-1]) + 1):
            low, high = np.searchsorted(rows, [batch.start, batch.start + len(batch.values)])
            found[low:high] = batch.values[rows[low:high] - batch.start]
    return found


class StreamedRows:
    """`Rows` that pass through the device in chunks, beside `held` bytes of other arrays."""

    def __init__(self, loader: ChunkLoader, metric: Metric, clusters: int, held: int) -> None:
        self.stream, self.width = loader.call.stream, loader.width
        self._loader, self._metric = loader, metric
        chunking = Chunking(loader, clusters, held)
        self._last = survey = one_pass(
            loader, Request(metric), chunking.rows(1, MOST_LIMBS), "Reading"
        )
        self.count = len(survey.labels)
        self.invalid: HostArray = np.flatnonzero(survey.labels < 0)
        self.grid = Grid.covering(survey.extent, self.count, loader.dtype, metric)
        self._size = chunking.rows(self.grid.limbs)
        self._summed = np.full(self.count, -1, np.int32)

    def _pass(self, centroids: Array, grid: Grid | None) -> None:
        given = download_centroids(self.stream, centroids, self.width)
        self._last = one_pass(self._loader, Request(self._metric, given, grid), self._size)

    def assign(self, centroids: Array) -> None:
        self._pass(centroids, None)

    def expect(self, centroids: Array) -> None:
        """A pass is too dear to make on a guess."""

    def assign_and_sum(self, centroids: Array) -> Sums:
        self._pass(centroids, self.grid)
        stream, labels, digits = self.stream, self._last.labels, self._last.digits
        assert digits is not None
        sizes = np.bincount(labels + 1, minlength=len(centroids) + 2)[1:]
        sizes[-1], self._summed = np.count_nonzero(labels != self._summed), labels
        return Sums(stream, self._metric, self.grid, stream.upload(digits), stream.upload(sizes))

    def labels(self) -> HostArray:
        return self._last.labels

    def costs(self) -> HostArray:
        return self._last.costs

    def inertia(self) -> float:
        return total_of(subtotals(self._last.costs))

    def fetch(self, rows: HostArray, on_device: bool = False) -> Array | HostArray:
        values = fetch_rows(self._loader, rows)
        return self.stream.upload(values) if on_device else values
