"""The four metrics, and their one definition on the CPU."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError

Floats = NDArray[np.float64]

# Squared lengths outside these bounds overflow a distance, or leave cosine without a direction.
LARGEST_SQUARE = 1e300
SMALLEST_SQUARE = 1e-290


class Metric(IntEnum):
    """Numbered as in metric.cuh."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    COSINE = 2
    INNER_PRODUCT = 3

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def sign(self) -> float:
        """The factor that makes smaller values better."""
        return -1.0 if self is Metric.INNER_PRODUCT else 1.0

    @property
    def worst(self) -> float:
        return self.sign * float("inf")


_NAMES = {metric.label: metric for metric in Metric} | {
    "l2": Metric.EUCLIDEAN,
    "ip": Metric.INNER_PRODUCT,
    "dot": Metric.INNER_PRODUCT,
}


def parse_metric(name: object) -> Metric:
    if isinstance(name, str) and name.lower() in _NAMES:
        return _NAMES[name.lower()]
    raise InputError(
        f"unknown metric {name!r}: use euclidean (or l2), sqeuclidean, cosine, "
        "or inner_product (or ip, dot)"
    )


def _row_sums(terms: Floats) -> Floats:
    # Along a contiguous axis NumPy adds pairwise, in an order that depends on the width alone.
    sums: Floats = np.add.reduce(terms, axis=1)
    return sums


def widened(stored: NDArray[Any], metric: Metric) -> tuple[Floats, NDArray[np.bool_]]:
    """A float64 copy of rows, normalised under cosine, and which are usable. The rest are zeros."""
    with np.errstate(all="ignore"):
        rows = stored.astype(np.float64, order="C")
        if metric is Metric.COSINE:
            squared = _row_sums(rows * rows)
            usable = (squared <= LARGEST_SQUARE) & (squared >= SMALLEST_SQUARE)
            rows /= np.sqrt(squared)[:, None]
        else:
            usable = np.vecdot(rows, rows) <= LARGEST_SQUARE
    if not usable.all():
        rows[~usable] = 0
    return rows, usable


def paired_distances(queries: Floats, rows: Floats, metric: Metric) -> Floats:
    """The metric between widened queries and rows, line by line. Overwrites `rows`."""
    with np.errstate(under="ignore"):
        if metric is Metric.INNER_PRODUCT:
            return _row_sums(np.multiply(rows, queries, out=rows))
        rows -= queries
        squared = _row_sums(np.multiply(rows, rows, out=rows))
        if metric is Metric.EUCLIDEAN:
            return np.sqrt(squared)
        return squared / 2 if metric is Metric.COSINE else squared


def flaw_of(row: NDArray[Any]) -> str:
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
