"""What k-means needs of its rows, and the kind that stays on the device."""

from typing import Protocol

import numpy as np

from ferrule.core.loader import Chunk
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.metrics import Metric
from ferrule.ops.kmeans.assign import points_for
from ferrule.ops.kmeans.update import move_points
from ferrule.ops.kmeans.update.exact_sums import ClusterSums, FixedPoint
from ferrule.runtime import Array, Stream

FETCH_ROWS = 64  # the fewest that are gathered on the device at a time
_BUSY_PASSES = 2  # after these, few points change their cluster


class Rows(Protocol):
    """Labels, costs and inertia belong to the centroids that were assigned last."""

    stream: Stream
    count: int
    width: int
    invalid: HostArray  # row numbers, in order

    def assign(self, centroids: Array) -> None: ...

    def expect(self, centroids: Array) -> None:
        """A hint that these will probably be assigned next. Only a quick device acts on it."""
        return

    def assign_and_sum(self, centroids: Array) -> ClusterSums:
        """Also gives the clusters' sums. Their count of moves is against the last such call."""

    def labels(self) -> Array | HostArray: ...

    def costs(self) -> Array | HostArray: ...

    def inertia(self) -> float: ...

    def fetch(self, rows: HostArray, on_device: bool = False) -> Array | HostArray:
        """The stored values of some rows, whose numbers are in order."""


def download_rows(
    stream: Stream, values: Array, rows: HostArray, step: int = FETCH_ROWS
) -> HostArray:
    found = np.empty((len(rows), values.shape[1]), values.dtype)
    for start in range(0, len(rows), step):
        part = rows[start : start + step].astype(np.int32)
        stream.copy(found[start : start + step], gather_rows(stream, values, part))
    return found


class ResidentRows:
    """Rows that are quantized once. Only those that change cluster are read to update the sums."""

    def __init__(self, stream: Stream, chunk: Chunk, metric: Metric) -> None:
        self.stream, (self.count, self.width) = stream, chunk.values.shape
        self.points = points_for(stream, chunk.values, metric, chunk.unreadable)
        self.invalid: HostArray = np.union1d(chunk.unreadable, self.points.invalid)
        self._sums: ClusterSums | None = None
        self._summed: Array | None = None
        self._passes = 0
        self._costs: tuple[Array, Array] | None = None
        self._ahead: tuple[Array, Array] | None = None

    def assign(self, centroids: Array) -> None:
        ahead, self._ahead = self._ahead, None
        self._centroids, self._costs = centroids, None
        if ahead is not None and ahead[0] is centroids:
            self._labels = ahead[1]
        else:
            self._labels = self.points.assign(centroids)

    def expect(self, centroids: Array) -> None:
        if self.points.is_quick(len(centroids)):
            self._ahead = centroids, self.points.assign(centroids)

    def assign_and_sum(self, centroids: Array) -> ClusterSums:
        self.assign(centroids)
        stream, points, values = self.stream, self.points, self.points.values
        if self._sums is None:
            fixed = FixedPoint.covering(points.extent, self.count, values.dtype, points.metric)
            self._sums = ClusterSums.zeros(stream, points.metric, fixed, len(centroids), self.width)
        many = self._passes < _BUSY_PASSES
        move_points(stream, self._sums, values, points.lengths, self._summed, self._labels, many)
        self._summed, self._passes = self._labels, self._passes + 1
        return self._sums

    def labels(self) -> Array:
        return self._labels

    def _costs_and_subtotals(self) -> tuple[Array, Array]:
        if self._costs is None:
            self._costs = self.points.costs(self._centroids, self._labels)
        return self._costs

    def costs(self) -> Array:
        return self._costs_and_subtotals()[0]

    def inertia(self) -> float:
        return total_of(self.stream.download(self._costs_and_subtotals()[1]))

    def fetch(self, rows: HostArray, on_device: bool = False) -> Array | HostArray:
        if on_device:
            return gather_rows(self.stream, self.points.values, rows.astype(np.int32))
        # As many rows as there are clusters fit wherever centroids do.
        step = max(FETCH_ROWS, 0 if self._sums is None else len(self._centroids))
        return download_rows(self.stream, self.points.values, rows, step)


def total_of(subtotals: HostArray) -> float:
    with np.errstate(over="ignore"):
        return float(np.ascontiguousarray(subtotals).sum())
