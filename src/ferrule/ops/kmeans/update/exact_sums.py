"""Each cluster's sum of points, kept in fixed point so that it is exact."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.metrics import Metric
from ferrule.ops.kmeans.assign.points import Extent
from ferrule.runtime import Array, Stream

MOST_LIMBS = 8
_FLOAT_BITS = {2: 11, 4: 24, 8: 53}  # by size in bytes
_WORDS_PER_CLUSTER = 9  # its size, and two sets of statistics
_ALIGNMENT_BYTES = 4096


class FixedPoint(NamedTuple):
    """A value below 2^top is cut into `limbs` signed digits of `bits` bits, which are added apart.

    Each limb is an int64 with room for every row's digit, so sums need no carries, never overflow
    and do not depend on their order. The limbs reach down to the last bit of the smallest value,
    or at least 240 bits below the largest, and most values have just one digit that is not zero.
    """

    top: int
    bits: int
    limbs: int

    @classmethod
    def covering(cls, extent: Extent, rows: int, dtype: np.dtype[Any], metric: Metric) -> Self:
        bits = min(50, 62 - rows.bit_length())
        if metric.normalises:
            return cls(1, bits, 2)
        top = max(extent.highest, -960)
        last = 0 if dtype.kind in "iu" else extent.lowest - _FLOAT_BITS[dtype.itemsize]
        return cls(top, bits, min(max(ceil_div(top - last, bits), 1), MOST_LIMBS))

    @property
    def scale(self) -> float:
        """Turns a value into units of the first limb."""
        return math.ldexp(1.0, self.bits - self.top)

    @property
    def radix(self) -> float:
        return math.ldexp(1.0, self.bits)


class ClusterSums(NamedTuple):
    """`digits` is limbs x clusters x width. `sizes` ends in a count of the points that moved."""

    metric: Metric
    fixed_point: FixedPoint
    digits: Array
    sizes: Array

    @classmethod
    def zeros(
        cls, stream: Stream, metric: Metric, fixed_point: FixedPoint, clusters: int, width: int
    ) -> Self:
        digits = stream.zeros((fixed_point.limbs, clusters, width), np.int64)
        return cls(metric, fixed_point, digits, stream.zeros((clusters + 1,), np.int64))

    @staticmethod
    def bytes_for(limbs: int, clusters: int, width: int) -> int:
        return 8 * clusters * (limbs * width + _WORDS_PER_CLUSTER) + _ALIGNMENT_BYTES
