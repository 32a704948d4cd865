"""Assignment with float32 BLAS products, and float64 for the points that those leave ambiguous.

A point is [x, 1] and a centroid is [-c, |c|^2 / 2 - its slack]. Whatever order BLAS adds in, the
product is below |c|^2 / 2 - x . c plus the point's slack, by at most twice the two slacks.
"""

import math
from functools import reduce
from threading import Event

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, Mask, RowIds, to_host
from ferrule.ops.common.kernels import ELEMENTS_PER_TASK, ceil_div, row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric, paired_distances, widened
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact import quantize
from ferrule.ops.exact.quantize.cpu import relative_error
from ferrule.ops.kmeans.assign.points import SUBTOTAL_ROWS, Extent, Points, subtotals
from ferrule.runtime import Array, Stream

# A point longer than this is compared with every centroid in float64. All other points are at
# least three times as far from a centroid that is four times as long.
_FAR = 2.0**40
_UNDERFLOW = 2.0**-80
_SCORES_PER_BLOCK = 1 << 19
_PRODUCTS_PER_TASK = 1 << 34  # short enough that an interrupt is felt quickly
_BYTES_BESIDE_CODE = 36  # a point's last column, slack, three labels and cost


def bytes_per_row(stream: Stream, width: int) -> int:
    return 4 * width + _BYTES_BESIDE_CODE


def quantized_bytes(stream: Stream, clusters: int, width: int) -> int:
    """The centroids' codes and slacks, and as much as two of them for the centre."""
    return (clusters + 2) * (4 * (width + 1) + 8)


def centroid_width(stream: Stream, width: int) -> int:
    return width


def widen_centroids(stream: Stream, rows: Array | HostArray, metric: Metric) -> Array:
    return stream.upload(widened(to_host(stream, rows), metric)[0])


def count_occupied(stream: Stream, labels: Array | HostArray, clusters: int) -> int:
    return int(np.count_nonzero(np.bincount(to_host(stream, labels) + 1)[1:]))


def widen_valid(stored: HostArray, metric: Metric) -> Floats:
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


def _refine_labels(
    stored: HostArray, centroids: Floats, candidates: Mask, metric: Metric, abandoned: Event
) -> HostArray:
    """Each row's nearest centroid among those that its line of `candidates` marks."""
    rows, clusters = np.divmod(np.flatnonzero(candidates), len(centroids))
    costs = np.full(candidates.shape, np.inf)
    for part in row_blocks(len(rows), stored.shape[1]):
        if abandoned.is_set():
            break
        own = widen_valid(stored[rows[part]], metric)
        costs[rows[part], clusters[part]] = paired_distances(centroids[clusters[part]], own, metric)
    nearest: HostArray = costs.argmin(axis=1)
    return nearest


class CpuPoints(Points):
    def _quantize(self, read: Mask, typical: RowIds | None) -> None:
        stream, count, width, metric = self.stream, self.count, self.width, self.metric
        params = self._params = quantize.widest_params(stream, self.values, metric, typical)
        self._codes = stream.empty((count, width + 1), np.float32)
        self._slacks = stream.empty((count,), np.float64)  # negative for an invalid point
        extents = [Extent()]

        def encode(values: HostArray, centre: Floats, codes: HostArray, slacks: Floats) -> None:
            def encode_block(block: slice) -> None:
                rows, valid = widened(values[block], metric)
                extents.append(_extent_of(rows))
                rows -= centre
                rows *= params.scale
                squares = _encode(rows, codes[block], _FAR)
                codes[block, -1] = 1
                slack = relative_error(width) / 2 * squares + _UNDERFLOW
                slacks[block] = np.where(valid & read[part][block], slack, -1)

            for_each_block(encode_block, row_blocks(len(values), width))

        for part in row_blocks(count, width, ELEMENTS_PER_TASK):
            outputs = [self._codes[part], self._slacks[part]]
            reads = [self.values[part], params.centre]
            run_on_cpu(stream, encode, reads=reads, writes=outputs).wait()
        self.extent = reduce(Extent.merged, extents)
        self.invalid = np.flatnonzero(read & (stream.download(self._slacks) < 0)).astype(np.int32)

    def _encode_centroids(self, centroids: Array) -> tuple[Array, Array]:
        width, scale = self.width, self._params.scale

        @np.errstate(all="ignore")
        def encode(centroids: Floats, centre: Floats, codes: HostArray, slacks: Floats) -> None:
            squares = _encode((centre - centroids) * scale, codes, 4 * _FAR)
            slacks[:] = relative_error(width) * squares
            codes[:, -1] = np.where(np.isinf(squares), 3 * _FAR**2, squares / 2 - slacks)

        codes = self.stream.empty((len(centroids), width + 1), np.float32)
        slacks = self.stream.empty((len(centroids),), np.float64)
        reads = [centroids, self._params.centre]
        run_on_cpu(self.stream, encode, reads=reads, writes=[codes, slacks])
        return codes, slacks

    def assign(self, centroids: Array) -> Array:
        clusters, metric = len(centroids), self.metric
        step = min(max(128, _SCORES_PER_BLOCK // clusters), 1 << 15)
        # A task of ambiguous points takes many seconds, so an interrupt must end it early.
        abandoned = Event()

        def assign(values: HostArray, centroids: HostArray, *views: HostArray) -> None:
            codes, slacks, centroid_codes, centroid_slacks, labels = views

            def assign_block(block: slice) -> None:
                if abandoned.is_set():
                    return
                lines, bounds = np.arange(block.stop - block.start), codes[block] @ centroid_codes.T
                best, valid = bounds.argmin(axis=1), slacks[block] >= 0
                limits = bounds[lines, best] + 2 * (slacks[block] + centroid_slacks[best])
                bounds[lines, best] = np.inf
                ambiguous = np.flatnonzero((bounds[lines, bounds.argmin(axis=1)] <= limits) & valid)
                if len(ambiguous):
                    bounds[ambiguous, best[ambiguous]] = -np.inf
                    rivals = bounds[ambiguous] <= limits[ambiguous, None]
                    stored = values[block][ambiguous]
                    best[ambiguous] = _refine_labels(stored, centroids, rivals, metric, abandoned)
                labels[block] = np.where(valid, best, -1)

            for_each_block(assign_block, row_blocks(len(codes), 1, step))

        labels = self.stream.empty((self.count,), np.int32)
        coded = self._encode_centroids(centroids)
        for part in row_blocks(self.count, clusters * max(self.width, 32), _PRODUCTS_PER_TASK):
            reads = [self.values[part], centroids, self._codes[part], self._slacks[part], *coded]
            try:
                run_on_cpu(self.stream, assign, reads=reads, writes=[labels[part]]).wait()
            except BaseException:
                abandoned.set()
                raise
        return labels

    def costs(self, centroids: Array, labels: Array) -> tuple[Array, Array]:
        stream, metric = self.stream, self.metric

        def point_costs(*views: HostArray) -> None:
            values, centroids, labels, costs, totals = views

            def cost_block(block: slice) -> None:
                rows = widen_valid(values[block], metric)
                costs[block] = paired_distances(centroids[labels[block]], rows, metric)

            for_each_block(cost_block, row_blocks(len(values), values.shape[1]))
            costs[labels < 0] = 0
            totals[:] = subtotals(costs)

        costs = stream.empty((self.count,), np.float64)
        totals = stream.empty((ceil_div(self.count, SUBTOTAL_ROWS),), np.float64)
        for runs in row_blocks(len(totals), SUBTOTAL_ROWS * self.width, ELEMENTS_PER_TASK):
            part = slice(runs.start * SUBTOTAL_ROWS, min(runs.stop * SUBTOTAL_ROWS, self.count))
            reads = [self.values[part], centroids, labels[part]]
            run_on_cpu(stream, point_costs, reads=reads, writes=[costs[part], totals[runs]]).wait()
        return costs, totals
