"""K-means initialisation: greedy k-means++ within a weighted sample of the rows.

A row of the sample stands for `weight` rows, and its mass is that times its cost. Each step draws
a few trials by mass, and takes the one that removes the most.
"""

import math
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import ceil_div, subwarp_kernel
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.validate import validate
from ferrule.runtime import Array, Stream

LARGEST_SAMPLE = 2048  # as in plus_plus.cu
MOST_TRIALS = 16
# For this many the host needs only milliseconds, and the sample takes no device memory.
_MOST_CLUSTERS_ON_HOST = 256


class WeightedSample(NamedTuple):
    values: Array | HostArray
    costs: Floats  # all positive
    weights: Floats
    least_mass: float  # with no more than this left, the sample no longer represents the rows


def runs_on_device(stream: Stream, clusters: int) -> bool:
    return clusters > for_device(stream, cpu=math.inf, gpu=_MOST_CLUSTERS_ON_HOST)


def bytes_for(stream: Stream, clusters: int, row_bytes: int) -> int:
    """Each row of the sample has float32 costs to all others, two copies, and its draws."""
    size = LARGEST_SAMPLE * (4 * LARGEST_SAMPLE + 2 * row_bytes + 8 * MOST_TRIALS)
    return size if runs_on_device(stream, clusters) else 0


def choose_centres(
    stream: Stream, sample: WeightedSample, metric: Metric, draws: HostArray
) -> HostArray:
    """The stored values of the next centres: at least one, at most one per line of `draws`."""
    # Float32 masses are enough once the largest is near 1. A later sample has the tiny ones.
    scale = 1 / max(float(sample.costs.max()), 1e-300)
    masses = (sample.costs * scale * sample.weights).astype(np.float32)
    weights, least = sample.weights.astype(np.float32), sample.least_mass * scale
    scale *= 0.5 if metric.normalises else 1
    if not isinstance(values := sample.values, Array):
        costs = _host_costs(values, metric, scale)
        return values[_choose_on_host(costs, masses, weights, draws, least)]

    count, width = values.shape
    costs_there = stream.empty((LARGEST_SAMPLE, LARGEST_SAMPLE), np.float32)
    lengths = validate(stream, values, metric)[0] if metric.normalises else None
    kernel = subwarp_kernel("sample_costs", values.dtype, 1)
    grid = LARGEST_SAMPLE // 64, ceil_div(count, 64)
    stream.launch(kernel, grid, 256, values, width, count, lengths, scale, costs_there)
    padding, picks = (0, LARGEST_SAMPLE - count), stream.upload(np.full(len(draws), -1, np.int32))
    subwarp_kernel("choose_centres", values.dtype, 1)(
        stream, 1, LARGEST_SAMPLE // 4,
        costs=costs_there, first_masses=stream.upload(np.pad(masses, padding)),
        first_weights=stream.upload(np.pad(weights, padding, constant_values=1)), least_mass=least,
        draws=stream.upload(draws), trials=draws.shape[1], most=len(draws), picks=picks,
    )  # fmt: skip
    chosen = stream.download(picks)
    return stream.download(gather_rows(stream, values, chosen[chosen >= 0]))


@np.errstate(all="ignore")
def _host_costs(stored: HostArray, metric: Metric, scale: float) -> HostArray:
    rows, _ = widened(stored, metric)
    some = rows[:: max(1, len(rows) // 32)]  # centring on their median keeps the products precise
    rows -= np.partition(some, len(some) // 2, axis=0)[len(some) // 2]
    costs = rows @ rows.T
    halves = costs.diagonal() / 2
    costs -= halves
    costs -= halves[:, None]
    costs *= -2 * scale
    rounded: HostArray = costs.astype(np.float32)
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
