"""The NumPy twins of sums.cu."""

import threading

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.metrics import SMALLEST_SQUARE, Metric
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.kmeans.assign.cpu import usable_rows
from ferrule.ops.kmeans.update.grid import Grid

_ROUNDER = np.float64(1.5 * 2.0**52)  # adding it rounds to an integer, left in the low bits


def _add(
    grid: Grid,
    metric: Metric,
    values: HostArray,
    rows: HostArray,
    labels: HostArray,
    sign: int,
    sums: HostArray,
) -> None:
    # NumPy sorts 16-bit keys in linear time.
    keys = labels[rows].astype(np.min_scalar_type(sums.shape[1]))
    rows, lock = rows[np.argsort(keys, kind="stable")], threading.Lock()

    def add_block(block: slice) -> None:
        own = labels[rows[block]]
        starts = np.flatnonzero(np.diff(own, prepend=-1))
        rest = usable_rows(values[rows[block]], metric)
        rest *= grid.scale
        for limb in sums:
            shifted = rest + _ROUNDER
            totals = np.add.reduceat(shifted.view(np.int64), starts, axis=0)
            totals -= np.diff(starts, append=len(own))[:, None] * _ROUNDER.view(np.int64)
            with lock:
                limb[own[starts]] += sign * totals
            shifted -= _ROUNDER
            if np.array_equal(rest, shifted):
                break
            rest -= shifted
            rest *= grid.radix

    for_each_block(add_block, row_blocks(len(rows), values.shape[1]))


def move(
    grid: Grid, metric: Metric, values: HostArray, before: HostArray | None, after: HostArray, sums: HostArray,
    sizes: HostArray,
) -> None:  # fmt: skip
    rows = np.flatnonzero(after != (-1 if before is None else before))
    for labels, sign in ((after, 1), (before, -1)):
        if labels is not None:
            _add(grid, metric, values, rows, labels, sign, sums)
            sizes += sign * np.bincount(labels[rows], minlength=len(sizes))
    sizes[-1] += len(rows)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Parts of 26 bits, whose products are exact."""
    raised = values * (2.0**27 + 1)
    high = raised - (raised - values)
    return high, values - high


def _quotients(grid: Grid, sums: HostArray, sizes: Floats) -> Floats:
    high, low = np.zeros(sums.shape[1:]), np.zeros(sums.shape[1:])
    for index, limb in enumerate(sums):
        for digits in (limb & ~0x7FF, limb & 0x7FF):
            term = digits * grid.radix**-index
            total = high + term
            taken = total - high
            low += (high - (total - taken)) + (term - taken)
            high = total
    guess = (high + low) / sizes
    (a, b), (c, d), product = _halves(guess), _halves(sizes), guess * sizes
    remainder = (high - product) - (((a * c - product) + a * d + b * c) + b * d)
    means: Floats = (guess + (remainder + low) / sizes) / grid.scale
    return means


@np.errstate(all="ignore")
def find_means(
    grid: Grid, metric: Metric, sums: HostArray, anchor: HostArray, centroids: HostArray, sizes: HostArray,
    means: HostArray, report: HostArray,
) -> None:  # fmt: skip
    lines = report[:-1].reshape(4, -1)
    lines[0], report[-1], sizes[-1] = sizes[:-1], sizes[-1], 0
    for block in row_blocks(len(means), means.shape[1], 1 << 14):
        own = _quotients(grid, sums[:, block], np.maximum(lines[0, block, None], 1))
        for line, offsets in enumerate((own, own - anchor, own - centroids[block]), 1):
            lines[line, block] = np.add.reduce(offsets * offsets, axis=1)
        keeps = lines[0, block] == 0
        if metric.normalises:
            keeps |= lines[1, block] < SMALLEST_SQUARE
            own /= np.sqrt(lines[1, block, None])
        means[block] = np.where(keeps[:, None], centroids[block], own)
