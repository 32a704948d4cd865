"""Greedy k-means++ within a weighted pool of rows.

A row of the pool stands for `weight` rows, and its mass is that times its cost. Each step draws
a few trials by mass, and takes the one that removes the most.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import on_gpu, subwarp_kernel
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.validate import validate
from ferrule.runtime import Array, Stream

LARGEST_POOL = 2048  # as in seeding.cu
MOST_TRIALS = 16
# The host takes a few milliseconds for this many, and a tight memory limit need not hold the pool.
_MOST_CLUSTERS_ON_HOST = 256


class Pool(NamedTuple):
    values: Array | HostArray
    costs: Floats  # all positive
    weights: Floats
    least_mass: float  # with no more than this left, the pool no longer represents the rows


def runs_on_device(stream: Stream, clusters: int) -> bool:
    return on_gpu(stream) and clusters > _MOST_CLUSTERS_ON_HOST


def bytes_for(stream: Stream, clusters: int, row_bytes: int) -> int:
    size = LARGEST_POOL * (4 * LARGEST_POOL + 2 * row_bytes + 8 * MOST_TRIALS)
    return size if runs_on_device(stream, clusters) else 0


def choose(stream: Stream, pool: Pool, metric: Metric, draws: NDArray[np.float32]) -> HostArray:
    """The stored values of the next centres: at least one, at most one per line of `draws`."""
    # Float32 masses are enough once the largest is near 1. Far smaller ones wait for a later pool.
    scale = 1 / max(float(pool.costs.max()), 1e-300)
    masses = (pool.costs * scale * pool.weights).astype(np.float32)
    weights, least = pool.weights.astype(np.float32), pool.least_mass * scale
    scale *= 0.5 if metric.normalises else 1
    if not isinstance(values := pool.values, Array):
        costs = _host_costs(values, metric, scale)
        return values[_choose_on_host(costs, masses, weights, draws, least)]

    count, width = values.shape
    costs_there = stream.empty((LARGEST_POOL, LARGEST_POOL), np.float32)
    lengths = validate(stream, values, metric)[0] if metric.normalises else None
    stream.launch(
        subwarp_kernel("pool_costs", values.dtype, 1),
        (LARGEST_POOL // 64, -(-count // 64)), 256,
        values, width, count, lengths, scale, costs_there,
    )  # fmt: skip
    padding, picks = (0, LARGEST_POOL - count), stream.upload(np.full(len(draws), -1, np.int32))
    stream.launch(
        subwarp_kernel("choose_centres", values.dtype, 1), 1, LARGEST_POOL // 4,
        costs_there, stream.upload(np.pad(masses, padding)),
        stream.upload(np.pad(weights, padding, constant_values=1)), stream.upload(draws),
        draws.shape[1], len(draws), least, picks,
    )  # fmt: skip
    chosen = stream.download(picks)
    return stream.download(gather_rows(stream, values, chosen[chosen >= 0]))


@np.errstate(all="ignore")
def _host_costs(stored: HostArray, metric: Metric, scale: float) -> NDArray[np.float32]:
    rows, _ = widened(stored, metric)
    sample = rows[:: max(1, len(rows) // 32)]
    rows -= np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]
    costs = rows @ rows.T
    halves = costs.diagonal() / 2
    costs -= halves
    costs -= halves[:, None]
    costs *= -2 * scale
    rounded: NDArray[np.float32] = costs.astype(np.float32)
    return np.abs(rounded, out=rounded)


@np.errstate(all="ignore")
def _choose_on_host(
    costs: HostArray, masses: HostArray, weights: HostArray, draws: HostArray, least: float
) -> list[int]:
    picks: list[int] = []
    for line in draws:
        ends = np.cumsum(masses, dtype=np.float64)
        if picks and ends[-1] <= least:
            break
        trials = np.searchsorted(ends, line * ends[-1], side="right")
        left = np.minimum(masses, weights * costs[trials])
        # A trial certainly removes its own cost, but not that of the rows it stands for.
        totals = left.sum(axis=1, dtype=np.float64) + masses[trials] * (1 - 1 / weights[trials])
        best = totals.argmin()
        picks.append(int(trials[best]))
        masses = left[best]
    return picks
