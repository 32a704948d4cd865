"""Rows that are quantized once, to be labelled with their nearest centroid many times."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, Mask, RowIds
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array, Stream

SUBTOTAL_ROWS = 256  # as in refine.cu
MOST_CLUSTERS = 1 << 22  # a shortlist in layout.cuh numbers its groups of 64 in 16 bits
MOST_POINTS = 1 << 30


class Extent(NamedTuple):
    """The exponents, as frexp gives them, of the largest value and the smallest that is not 0."""

    highest: int = -1022
    lowest: int = 1024

    def merged(self, other: "Extent") -> "Extent":
        return Extent(max(self.highest, other.highest), min(self.lowest, other.lowest))


class Points(ABC):
    """A point's cost is its squared distance to its centroid, or under cosine 1 - cos.

    A point that is `unreadable`, or is found here to be `invalid`, has the label -1 and no cost.
    There must be at least one point.
    """

    invalid: RowIds
    extent: Extent
    lengths: Array | None = None  # under cosine on a GPU

    def __init__(self, stream: Stream, values: Array, metric: Metric, unreadable: RowIds) -> None:
        self.stream, self.values = stream, values
        self.metric = Metric.COSINE if metric.normalises else Metric.SQEUCLIDEAN
        self.count, self.width = values.shape
        self.unreadable, partly = unreadable, 0 < len(unreadable) < self.count
        self._quantize(np.flatnonzero(self._read()).astype(np.int32) if partly else None)

    def _read(self) -> Mask:
        read = np.ones(self.count, bool)
        read[self.unreadable] = False
        return read

    @abstractmethod
    def _quantize(self, typical: RowIds | None) -> None:
        """The centre and the scale are chosen from the `typical` rows, or else from all."""

    def is_quick(self, clusters: int) -> bool:
        """Whether `assign` only queues work, so short that the host's own delays matter."""
        return False

    @abstractmethod
    def assign(self, centroids: Array) -> Array:
        """Each point's nearest centroid, as int32. Ties go to the lower one."""

    @abstractmethod
    def costs(self, centroids: Array, labels: Array) -> tuple[Array, Array]:
        """Each point's cost, and their `subtotals`."""


def subtotals(costs: Floats) -> Floats:
    """The sums of runs of costs, added in the same order on every device and in any chunks."""
    runs = np.zeros((ceil_div(len(costs), SUBTOTAL_ROWS), SUBTOTAL_ROWS))
    runs.reshape(-1)[: len(costs)] = costs
    while (half := runs.shape[1] // 2) > 0:
        runs = runs[:, :half] + runs[:, half:]
    return runs[:, 0]
