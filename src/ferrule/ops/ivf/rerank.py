"""Measures shortlisted rows exactly on the CPU, and keeps each query's best k."""

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.metrics import Metric, paired_distances, widened
from ferrule.ops.common.threads import for_each_block


def rerank(
    metric: Metric, values: HostArray, queries: HostArray, rows: HostArray, k: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The best k of `rows`, which are padded with -1, and their distances."""
    (count, each), width = rows.shape, values.shape[1]
    distances = np.empty((count, each))

    def measure(block: slice) -> None:
        exact, usable = widened(queries[block], metric)
        stored = values.take(np.maximum(rows[block], 0).ravel(), axis=0)
        found = paired_distances(np.repeat(exact, each, axis=0), widened(stored, metric)[0], metric)
        real = (rows[block] >= 0) & usable[:, None]
        distances[block] = np.where(real, found.reshape(-1, each), metric.worst)

    for_each_block(measure, row_blocks(count, each * width, 1 << 17))
    return _best(metric, np.where(np.isfinite(distances), rows, -1), distances, k)


def _best(
    metric: Metric, rows: HostArray, distances: HostArray, k: int
) -> tuple[HostArray, HostArray]:
    order = np.lexsort((rows, metric.sign * distances), axis=1)[:, :k]
    rows, distances = (np.take_along_axis(part, order, 1) for part in (rows, distances))
    return rows.astype(np.int64), distances


def with_twins(
    metric: Metric, rows: HostArray, distances: HostArray, next_twin: HostArray
) -> tuple[HostArray, HostArray]:
    """The same answers, with each row followed by its chain of twins."""
    k = rows.shape[1]
    crowded = np.flatnonzero(((next_twin[rows] >= 0) & (rows >= 0)).any(axis=1))
    heads, lines = rows[crowded], np.arange(len(crowded))
    turn, row = np.zeros(len(crowded), np.intp), heads[:, 0]
    chained, source = np.empty_like(heads), np.empty_like(heads)
    for place in range(k):
        chained[:, place], source[:, place] = row, turn
        twin = np.where(row >= 0, next_twin[row], -1)
        turn = np.minimum(turn + (twin < 0), k - 1)
        row = np.where(twin < 0, heads[lines, turn], twin)
    own = np.take_along_axis(distances[crowded], source, 1)
    rows[crowded], distances[crowded] = _best(metric, chained, own, k)
    return rows, distances


def skip_forbidden(next_twin: HostArray, allowed: HostArray) -> HostArray:
    """The chains of twins without the rows that are not allowed."""
    following = next_twin.copy()
    linked = np.flatnonzero(following >= 0)
    while len(linked := linked[(following[linked] >= 0) & (allowed[following[linked]] == 0)]):
        following[linked] = following[following[linked]]
    return following
