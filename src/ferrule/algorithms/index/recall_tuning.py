"""Finds the least effort that reaches a recall, by measuring against exact search."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.core.arguments import finite_number
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.metrics import Metric

SAMPLE_QUERIES = 2048
_SAMPLE_NEIGHBOURS = 1 << 19
# The measured recall, less this many standard errors, may fall short of the target by _GRACE.
_STANDARD_ERRORS = 2.5
_GRACE = 0.002

Answer = tuple[NDArray[np.int64], NDArray[np.float64]]


def checked_recall(recall: Any) -> float:
    if not 0 < (share := finite_number(recall, "recall")) <= 1:
        raise InputError(f"recall is {recall!r}, but must be above 0 and at most 1, such as 0.95")
    return share


def ladder(least: int, most: int, ratio: float = 1.15) -> list[int]:
    """Efforts from `least` to `most`, each about `ratio` times the one before."""
    steps = [least]
    while steps[-1] < most:
        steps.append(min(most, max(steps[-1] + 1, round(steps[-1] * ratio))))
    return steps


def sample_of(usable: RowIds, k: int = 1) -> RowIds:
    """The rows that stand in for queries, in order. A large `k` gets a part of the same rows."""
    rows = np.random.default_rng(0).choice(usable, min(len(usable), SAMPLE_QUERIES), replace=False)
    return np.sort(rows[: max(256, _SAMPLE_NEIGHBOURS // k)])


class Trial:
    """Queries and their exact neighbours.

    If each stands for a row of `sample`, answers have a spare column for that row.
    """

    def __init__(self, metric: Metric, sample: RowIds | None, exact: Answer) -> None:
        self._sign, self._sample = metric.sign, sample
        costs = self._costs(exact)
        self._due = np.isfinite(costs).sum(axis=1)
        self._threshold = costs[np.arange(len(costs)), self._due - 1]

    def _costs(self, answer: Answer) -> HostArray:
        rows, distances = answer
        if self._sample is None:
            return self._sign * distances
        costs = np.where(rows == self._sample[:, None], np.inf, self._sign * distances)
        return np.sort(costs, axis=1)[:, :-1]

    def recall(self, answer: Answer) -> tuple[float, float]:
        """The share of neighbours no farther than the true k-th, and its standard error."""
        # Rows on the host are summed in another order, so the last digits may differ.
        threshold = self._threshold + np.abs(self._threshold) * 1e-12
        shares = (self._costs(answer) <= threshold[:, None]).sum(axis=1) / self._due
        return float(shares.mean()), float(shares.std()) / math.sqrt(len(shares))


def least_effort(
    efforts: Sequence[int], recall_at: Callable[[int], tuple[float, float]], target: float
) -> tuple[int, float] | None:
    """The first of `efforts` that reaches `target`, and its recall. Costly ones come last."""
    found, low, high, step = None, 0, len(efforts), 4
    while low < high:
        at = min(low + step, high - 1) if found is None else (low + high) // 2
        recall, error = recall_at(efforts[at])
        if recall >= target and recall - _STANDARD_ERRORS * error >= target - _GRACE:
            found, high = (efforts[at], recall), at
        else:
            low = at + 1
    return found
