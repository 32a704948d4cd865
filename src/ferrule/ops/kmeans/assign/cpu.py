"""Labelling with float32 BLAS products, and float64 for the points that they leave in doubt.

A point is [x, 1] and a centroid is [-c, |c|^2 / 2 - its slack]. Whatever order BLAS adds in, the
product is below |c|^2 / 2 - x . c plus the point's slack, by at most twice the two slacks.
"""

import math
import threading
from functools import reduce

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.kernels import ceil_div, row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric, paired_distances, widened
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact import quantize
from ferrule.ops.exact.quantize.cpu import relative_error
from ferrule.ops.kmeans.assign.points import SUBTOTAL_ROWS, Extent, Points, subtotals
from ferrule.runtime import Array

# A point longer than this is compared with every centroid in float64. All other points are at
# least three times as far from a centroid that is four times as long.
_FAR = 2.0**40
_UNDERFLOW = 2.0**-80
_SCORES_PER_BLOCK = 1 << 19
_PRODUCTS_PER_TASK = 1 << 34  # short enough that an interrupt is felt quickly
_ELEMENTS_PER_TASK = 1 << 26


def usable_rows(stored: HostArray, metric: Metric) -> Floats:
    """`widened`, for rows that have been checked."""
    return widened(stored, metric)[0] if metric.normalises else stored.astype(np.float64)


def _extent_of(rows: Floats) -> Extent:
    sizes = np.abs(rows)
    if not (largest := sizes.max()):
        return Extent()
    smallest = sizes.min() or sizes.min(where=sizes > 0, initial=largest)
    return Extent(math.frexp(largest)[1], math.frexp(smallest)[1])


def _encode(scaled: Floats, codes: HostArray, far: float) -> Floats:
    """Fills all but the last column. Returns the squared norms, or inf for vectors beyond `far`."""
    squares: Floats = np.einsum("ij,ij->i", scaled, scaled)
    codes[:, :-1] = scaled
    beyond = squares > far * far
    codes[beyond, :-1], squares[beyond] = 0, np.inf
    return squares


def _decide(
    stored: HostArray,
    centroids: Floats,
    candidates: HostArray,
    metric: Metric,
    abandoned: threading.Event,
) -> HostArray:
    """Each row's nearest centroid among those that its line of `candidates` marks."""
    rows, clusters = np.divmod(np.flatnonzero(candidates), len(centroids))
    costs = np.full(candidates.shape, np.inf)
    for part in row_blocks(len(rows), stored.shape[1]):
        if abandoned.is_set():
            break
        own = usable_rows(stored[rows[part]], metric)
        costs[rows[part], clusters[part]] = paired_distances(centroids[clusters[part]], own, metric)
    nearest: HostArray = costs.argmin(axis=1)
    return nearest


class CpuPoints(Points):
    def _round(self, unreadable: RowIds) -> None:
        stream, count, width, metric = self.stream, self.count, self.width, self.metric
        read = np.ones(count, bool)
        read[unreadable] = False
        readable = np.flatnonzero(read).astype(np.int32) if 0 < len(unreadable) < count else None
        params = self._params = quantize.widest_params(stream, self.values, metric, readable)
        self._codes = stream.empty((count, width + 1), np.float32)
        self._slacks = stream.empty((count,), np.float64)  # negative for an invalid point
        extents = [Extent()]

        def encode(
            values: HostArray, centre: HostArray, codes: HostArray, slacks: HostArray
        ) -> None:
            def encode_block(block: slice) -> None:
                rows, usable = widened(values[block], metric)
                extents.append(_extent_of(rows))
                rows -= centre
                rows *= params.scale
                squares = _encode(rows, codes[block], _FAR)
                codes[block, -1] = 1
                slack = relative_error(width) / 2 * squares + _UNDERFLOW
                slacks[block] = np.where(usable & read[part][block], slack, -1)

            for_each_block(encode_block, row_blocks(len(values), width))

        for part in row_blocks(count, width, _ELEMENTS_PER_TASK):
            outputs = [self._codes[part], self._slacks[part]]
            reads = [self.values[part], params.centre]
            run_on_cpu(stream, encode, reads=reads, writes=outputs).wait()
        self.extent = reduce(Extent.merged, extents)
        self.invalid = np.flatnonzero(read & (stream.download(self._slacks) < 0)).astype(np.int32)

    def _encode_centroids(self, centroids: Array) -> tuple[Array, Array]:
        width, scale = self.width, self._params.scale

        @np.errstate(all="ignore")
        def encode_centroids(
            centroids: HostArray, centre: HostArray, codes: HostArray, slacks: HostArray
        ) -> None:
            squares = _encode((centre - centroids) * scale, codes, 4 * _FAR)
            slacks[:] = relative_error(width) * squares
            codes[:, -1] = np.where(np.isinf(squares), 3 * _FAR**2, squares / 2 - slacks)

        codes = self.stream.empty((len(centroids), width + 1), np.float32)
        slacks = self.stream.empty((len(centroids),), np.float64)
        reads = [centroids, self._params.centre]
        run_on_cpu(self.stream, encode_centroids, reads=reads, writes=[codes, slacks])
        return codes, slacks

    def assign(self, centroids: Array) -> Array:
        clusters, metric = len(centroids), self.metric
        step = min(max(128, _SCORES_PER_BLOCK // clusters), 1 << 15)
        # A task full of doubts takes many seconds, which an interrupted caller must not wait out.
        abandoned = threading.Event()

        def assign(
            values: HostArray, codes: HostArray, slacks: HostArray, centroids: HostArray, centroid_codes: HostArray,
            centroid_slacks: HostArray, labels: HostArray,
        ) -> None:  # fmt: skip
            def assign_block(block: slice) -> None:
                if abandoned.is_set():
                    return
                lines, floors = np.arange(block.stop - block.start), codes[block] @ centroid_codes.T
                best, valid = floors.argmin(axis=1), slacks[block] >= 0
                limits = floors[lines, best] + 2 * (slacks[block] + centroid_slacks[best])
                floors[lines, best] = np.inf
                doubts = np.flatnonzero((floors[lines, floors.argmin(axis=1)] <= limits) & valid)
                if len(doubts):
                    floors[doubts, best[doubts]] = -np.inf
                    candidates = floors[doubts] <= limits[doubts, None]
                    stored = values[block][doubts]
                    best[doubts] = _decide(stored, centroids, candidates, metric, abandoned)
                labels[block] = np.where(valid, best, -1)

            for_each_block(assign_block, row_blocks(len(codes), 1, step))

        labels = self.stream.empty((self.count,), np.int32)
        rounded = self._encode_centroids(centroids)
        for part in row_blocks(self.count, clusters * max(self.width, 32), _PRODUCTS_PER_TASK):
            reads = [self.values[part], self._codes[part], self._slacks[part], centroids, *rounded]
            try:
                run_on_cpu(self.stream, assign, reads=reads, writes=[labels[part]]).wait()
            except BaseException:
                abandoned.set()
                raise
        return labels

    def measure(self, centroids: Array, labels: Array) -> tuple[Array, Array]:
        stream, metric = self.stream, self.metric

        def measure(
            values: HostArray,
            centroids: HostArray,
            labels: HostArray,
            costs: HostArray,
            totals: HostArray,
        ) -> None:
            def measure_block(block: slice) -> None:
                rows = usable_rows(values[block], metric)
                costs[block] = paired_distances(centroids[labels[block]], rows, metric)

            for_each_block(measure_block, row_blocks(len(values), values.shape[1]))
            costs[labels < 0] = 0
            totals[:] = subtotals(costs)

        costs = stream.empty((self.count,), np.float64)
        totals = stream.empty((ceil_div(self.count, SUBTOTAL_ROWS),), np.float64)
        for runs in row_blocks(len(totals), SUBTOTAL_ROWS * self.width, _ELEMENTS_PER_TASK):
            part = slice(runs.start * SUBTOTAL_ROWS, min(runs.stop * SUBTOTAL_ROWS, self.count))
            reads = [self.values[part], centroids, labels[part]]
            run_on_cpu(stream, measure, reads=reads, writes=[costs[part], totals[runs]]).wait()
        return costs, totals
