"""Rows that are rounded once, to be labelled with their nearest centroid many times."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, RowIds
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array, Stream

SUBTOTAL_ROWS = 256  # as in decide.cu
MOST_CLUSTERS = 1 << 22  # a doubt names its groups of 64 in 16 bits
MOST_POINTS = 1 << 30


class Extent(NamedTuple):
    """The exponents, as frexp gives them, of the largest value and the smallest that is not 0."""

    highest: int = -1022
    lowest: int = 1024

    def merged(self, other: "Extent") -> "Extent":
        return Extent(max(self.highest, other.highest), min(self.lowest, other.lowest))


class Points(ABC):
    """A point's cost is its squared distance to its centroid, or under cosine 1 - cos.

    Invalid points get the label -1 and cost nothing. They are the `unreadable` ones, which could not be
    read, and the `invalid` ones, which are found here.
    """

    invalid: RowIds
    extent: Extent
    lengths: Array | None = None  # under cosine on a GPU

    def __init__(self, stream: Stream, values: Array, metric: Metric, unreadable: RowIds) -> None:
        self.stream, self.values = stream, values
        self.metric = Metric.COSINE if metric.normalises else Metric.SQEUCLIDEAN
        self.count, self.width = values.shape
        self._round(unreadable)

    @abstractmethod
    def _round(self, unreadable: RowIds) -> None: ...

    def is_quick(self, clusters: int) -> bool:
        """Whether `assign` only queues work, so short that the host's own delays matter."""
        return False

    @abstractmethod
    def assign(self, centroids: Array) -> Array:
        """Each point's nearest centroid, as int32. Ties go to the lower one."""

    @abstractmethod
    def measure(self, centroids: Array, labels: Array) -> tuple[Array, Array]:
        """Each point's cost, and their `subtotals`."""


def subtotals(costs: Floats) -> Floats:
    """The sums of runs of costs, in an order that every device and division of the rows keeps."""
    runs = np.zeros((ceil_div(len(costs), SUBTOTAL_ROWS), SUBTOTAL_ROWS))
    runs.reshape(-1)[: len(costs)] = costs
    while (half := runs.shape[1] // 2) > 0:
        runs = runs[:, :half] + runs[:, half:]
    return runs[:, 0]
