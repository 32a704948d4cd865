"""The metrics. distance.c computes them on the CPU."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.native import cpu_kernels, padded_width

# Squared lengths outside these bounds overflow a distance, or leave cosine without a direction.
LARGEST_SQUARE = 1e300
SMALLEST_SQUARE = 1e-290


class _Definition(NamedTuple):
    """A sum of products or of squared differences, and a function of that sum."""

    aliases: tuple[str, ...] = ()
    normalises: bool = False  # vectors are scaled to unit length first
    is_product: bool = False  # so larger values are better
    counts_bits: bool = False  # the vectors are bits, packed eight to a byte
    value_of_sum: Callable[[Floats], Floats] = np.positive  # It takes CuPy arrays too.
    sum_of_value: Callable[[Floats], Floats] = np.asarray


_DEFINITIONS = {
    "euclidean": _Definition(("l2",), value_of_sum=np.sqrt, sum_of_value=np.square),
    "sqeuclidean": _Definition(),
    "cosine": _Definition((), True, value_of_sum=lambda s: s / 2, sum_of_value=lambda v: 2 * v),
    "inner_product": _Definition(("ip", "dot"), is_product=True),
    "hamming": _Definition(counts_bits=True),
}


class Metric(IntEnum):
    """Numbered as in metric.cuh, and in released pickles."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    COSINE = 2
    INNER_PRODUCT = 3
    HAMMING = 4

    def __init__(self, number: int) -> None:
        self.label, own = self.name.lower(), _DEFINITIONS[self.name.lower()]
        self.aliases, self.normalises, self.is_product, self.counts_bits = own[:4]
        self.value_of_sum, self.sum_of_value = own.value_of_sum, own.sum_of_value
        self.sign = -1.0 if own.is_product else 1.0  # makes smaller values better
        self.worst = self.sign * float("inf")


_NAMES = {name: metric for metric in Metric for name in (metric.label, *metric.aliases)}


def parse_metric(name: object, bits: bool = False) -> Metric:
    """`bits` says that the caller can work on packed bits."""
    if not isinstance(name, str) or name.lower() not in _NAMES:
        raise InputError(
            f"unknown metric {name!r}: use euclidean (or l2), sqeuclidean, cosine, "
            f"{'hamming, ' * bits}or inner_product (or ip, dot)"
        )
    if (metric := _NAMES[name.lower()]).counts_bits and not bits:
        raise InputError(
            f"the {metric.label} metric works only in knn, within, pairwise and an exact index "
            "(--kind exact). "
            "Use one of those, or unpack the bits with numpy.unpackbits and use euclidean."
        )
    return metric


def counts_bits(name: object) -> bool:
    """Whether the metric of this name reads its vectors as packed bits."""
    return parse_metric(name, bits=True).counts_bits


def widened(stored: HostArray, metric: Metric) -> tuple[Floats, NDArray[np.bool_]]:
    """A float64 copy of rows, normalised under cosine, and which are usable. The rest are zeros."""
    count, width = stored.shape
    rows, usable = np.empty((count, padded_width(width))), np.empty(count, bool)
    cpu_kernels().widen_rows(metric, np.ascontiguousarray(stored), rows, usable)
    return np.ascontiguousarray(rows[:, :width]), usable


def paired_distances(queries: Floats, rows: Floats, metric: Metric) -> Floats:
    """The metric between widened rows and their queries, line by line, or one query for all."""
    queries, rows = (np.ascontiguousarray(np.atleast_2d(a), np.float64) for a in (queries, rows))
    if queries.shape not in (rows.shape, (1, rows.shape[1])):
        raise ValueError(f"queries of shape {queries.shape} do not pair with {rows.shape}")
    scratch, distances = np.empty(2 * padded_width(rows.shape[1])), np.empty(len(rows))
    cpu_kernels().paired_distances(metric, queries, rows, scratch, distances)
    return distances


def why_invalid(row: HostArray) -> str:
    """Why a row that was found unusable is so."""
    with np.errstate(all="ignore"):
        values = row.astype(np.float64)
    if np.isnan(values).any():
        return "holds a NaN"
    if np.isinf(values).any():
        return "holds an infinity"
    if not values.any():
        return "is all zeros, which has no direction under cosine"
    if np.abs(values).max() > 1:
        return "is longer than 1e150, so its distances would overflow float64"
    return "is shorter than 1e-145, too short to have a direction in float64"
