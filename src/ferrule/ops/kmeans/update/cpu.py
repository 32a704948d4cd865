"""What update.cu does, in NumPy."""

import threading
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.kernels import ELEMENTS_PER_TASK, row_blocks, run_on_cpu
from ferrule.ops.common.metrics import SMALLEST_SQUARE
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.kmeans.assign.cpu import widen_valid
from ferrule.ops.kmeans.update.exact_sums import ClusterSums, FixedPoint
from ferrule.runtime import Array, Stream

_ROUNDER = np.float64(1.5 * 2.0**52)  # adding it rounds to an integer, left in the low bits


def _add(
    sums: ClusterSums, values: HostArray, rows: HostArray, labels: HostArray, sign: int, digits: Any
) -> None:
    # NumPy sorts 16-bit keys in linear time.
    keys = labels[rows].astype(np.min_scalar_type(digits.shape[1]))
    rows, lock = rows[np.argsort(keys, kind="stable")], threading.Lock()

    def add_block(block: slice) -> None:
        own = labels[rows[block]]
        starts = np.flatnonzero(np.diff(own, prepend=-1))
        rest = widen_valid(values[rows[block]], sums.metric)
        rest *= sums.fixed_point.scale
        for limb in digits:
            shifted = rest + _ROUNDER
            totals = np.add.reduceat(shifted.view(np.int64), starts, axis=0)
            totals -= np.diff(starts, append=len(own))[:, None] * _ROUNDER.view(np.int64)
            with lock:
                limb[own[starts]] += sign * totals
            shifted -= _ROUNDER
            if np.array_equal(rest, shifted):
                break
            rest -= shifted
            rest *= sums.fixed_point.radix

    for_each_block(add_block, row_blocks(len(rows), values.shape[1]))


def move_points(
    stream: Stream, sums: ClusterSums, values: Array, lengths: Array | None,
    before: Array | None, after: Array,
) -> None:  # fmt: skip
    def move(values: HostArray, before: Any, after: HostArray, digits: Any, sizes: Any) -> None:
        rows = np.flatnonzero(after != (-1 if before is None else before))
        for labels, sign in ((after, 1), (before, -1)):
            if labels is not None:
                _add(sums, values, rows, labels, sign, digits)
                sizes += sign * np.bincount(labels[rows], minlength=len(sizes))
        sizes[-1] += len(rows)

    for part in row_blocks(len(values), values.shape[1], ELEMENTS_PER_TASK):
        reads = [values[part], None if before is None else before[part], after[part]]
        run_on_cpu(stream, move, reads=reads, writes=[sums.digits, sums.sizes]).wait()


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Parts of 26 bits, whose products are exact."""
    raised = values * (2.0**27 + 1)
    high = raised - (raised - values)
    return high, values - high


def _quotients(fixed_point: FixedPoint, sums: HostArray, sizes: Floats) -> Floats:
    """Sums over sizes, worked out in twice float64's precision as `LongSum` does."""
    high, low = np.zeros(sums.shape[1:]), np.zeros(sums.shape[1:])
    for index, limb in enumerate(sums):
        for digits in (limb & ~0x7FF, limb & 0x7FF):
            term = digits * fixed_point.radix**-index
            total = high + term
            taken = total - high
            low += (high - (total - taken)) + (term - taken)
            high = total
    guess = (high + low) / sizes
    (a, b), (c, d), product = _halves(guess), _halves(sizes), guess * sizes
    remainder = (high - product) - (((a * c - product) + a * d + b * c) + b * d)
    means: Floats = (guess + (remainder + low) / sizes) / fixed_point.scale
    return means


def find_means(
    stream: Stream, sums: ClusterSums, centroids: Array, anchor: Array, means: Array, stats: Array
) -> None:
    @np.errstate(all="ignore")
    def find_means(*views: HostArray) -> None:
        digits, anchor, centroids, sizes, means, stats = views
        lines = stats[:-1].reshape(4, -1)
        lines[0], stats[-1], sizes[-1] = sizes[:-1], sizes[-1], 0
        for block in row_blocks(len(means), means.shape[1], 1 << 14):
            divisors = np.maximum(lines[0, block, None], 1)
            own = _quotients(sums.fixed_point, digits[:, block], divisors)
            for line, offsets in enumerate((own, own - anchor, own - centroids[block]), 1):
                lines[line, block] = np.add.reduce(offsets * offsets, axis=1)
            keeps = lines[0, block] == 0
            if sums.metric.normalises:
                keeps |= lines[1, block] < SMALLEST_SQUARE
                own /= np.sqrt(lines[1, block, None])
            means[block] = np.where(keeps[:, None], centroids[block], own)

    reads = [sums.digits, anchor, centroids]
    run_on_cpu(stream, find_means, reads=reads, writes=[sums.sizes, means, stats])
