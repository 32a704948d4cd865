"""Rows in the lists of a partition, as both devices offer them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, HostArray, Mask, RowIds
from ferrule.ops.common.metrics import Metric
from ferrule.ops.duplicates.plan import Speeds
from ferrule.ops.exact.quantize.plan import scale_for
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

Labels = NDArray[np.uint16]
Codes = TypeVar("Codes")

_USUAL_NORM = 16  # of a code: float16 then has room for far longer vectors, and far shorter ones


class TooManyPairs(Exception):
    """More pairs than may be held at once. Fewer queries will have fewer."""


class Partition(NamedTuple):
    """Any `centroids` give the same pairs within `radius`. Good ones leave less work."""

    metric: Metric
    radius: float
    centroids: Floats
    peak: float | None = None  # the largest centred element, if int8 codes are fine enough


@dataclass(frozen=True)
class Listed(Generic[Codes]):
    """Some valid rows of `values`, quantized in the order of their lists."""

    values: Array
    rows: RowIds  # by place
    starts: RowIds  # each list's first place, and the end of the last
    codes: Codes


class Met(NamedTuple):
    """Pairs that the scan could not rule out, with their exact values. A pair may come twice."""

    visitors: RowIds
    members: RowIds
    values: Floats


class Lists(ABC, Generic[Codes]):
    """The operations on one partition, within `work` bytes beside the `Listed` rows."""

    SPEEDS: ClassVar[Speeds]
    MOST_WORKING_BYTES: ClassVar[int]

    def __init__(self, stream: Stream, partition: Partition, work: int) -> None:
        self.stream, self.work = stream, work
        self.metric, self.radius = partition.metric, partition.radius
        self.count, self.width = partition.centroids.shape
        sample = partition.centroids[:: -(-self.count // 32)]
        self.centre = np.sort(sample, axis=0)[len(sample) // 2]
        with np.errstate(all="ignore"):
            self.scale = scale_for(np.square(sample - self.centre).sum(1).tolist()) * _USUAL_NORM
        self.peak, self.reach = partition.peak, math.sqrt(self.squared_radius(self.scale)) / 2
        self._prepare(partition.centroids)

    def squared_radius(self, scale: float) -> float:
        """Among vectors times `scale`, and raised to cover all rounding, that to float32 too."""
        with np.errstate(all="ignore"):
            squared = float(self.metric.sum_of_value(np.array(self.radius)) * scale * scale)
        return squared * (1 + 2.0**-20) + 2.0**-100 if squared < 2.0**120 else math.inf

    def false_candidates(self, rows: Listed[Codes]) -> float:
        """How many pairs of `rows` would be refined in vain, where finer codes are to be had."""
        return 0

    def listed(self, values: Array, rows: RowIds | None, labels: Labels) -> Listed[Codes]:
        """All of `values`, or its `rows`, at least one. Any `labels` give the same pairs."""
        starts, order = np.zeros(self.count + 1, np.int32), np.empty(len(labels), np.int32)
        cpu_kernels().order_by_label(labels, rows, len(labels), self.count, starts, order)
        in_order = np.repeat(np.arange(self.count, dtype=np.uint16), np.diff(starts))
        return Listed(values, order, starts, self._encode(values, order, in_order))

    @staticmethod
    @abstractmethod
    def bytes_per_row(width: int, coarse: bool = False) -> int:
        """What a `Listed` row takes, in a partition with a `peak` if it is `coarse`."""

    @staticmethod
    @abstractmethod
    def least_work(lists: int, width: int) -> int:
        """The working memory below which so many lists are not worth having."""

    @abstractmethod
    def _prepare(self, centroids: Floats) -> None: ...

    @abstractmethod
    def _encode(self, values: Array, rows: RowIds, labels: Labels) -> Codes: ...

    @abstractmethod
    def count_visits(self, visitors: Listed[Codes]) -> HostArray:
        """How many of the rows visit each list."""

    @abstractmethod
    def regions_visited(
        self, visitors: Listed[Codes], region_of: RowIds
    ) -> Iterator[tuple[slice, Mask]]:
        """For ranges of places: a matrix of whether a region has a list that the row visits."""

    @abstractmethod
    def meet(
        self, visitors: Listed[Codes], members: Listed[Codes], advance: Callable[[float], object]
    ) -> Iterator[Met]:
        """Compares each visitor with the members of the lists that it visits.

        Of two rows within the radius, at least one visits the other's list. If the visitors are the
        members, no row is paired with itself. `advance` is told how many more visitors are done.
        """
