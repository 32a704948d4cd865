"""Assignment on tensor cores."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds, on_device
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import (
    GpuKernel,
    ceil_div,
    padded_width,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.mainloop import LINE_BYTES, TILE_QUERIES, TILE_ROWS, mainloop_for
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact import quantize
from ferrule.ops.exact.batch import code_bytes
from ferrule.ops.exact.quantize.plan import PILOT_ROWS, sample_size
from ferrule.ops.kmeans.assign import cpu, partitions
from ferrule.ops.kmeans.assign.points import SUBTOTAL_ROWS, Extent, Points
from ferrule.runtime import Array, Stream

# The usual norm of a code: float16 then has room for far longer points, and far shorter centroids.
_USUAL_NORM = 8
_QUICK_LINES = 1 << 33  # products of 128-byte lines: a millisecond or two
# Partitions pay where many points have, on average, more candidates than this.
_MOST_CANDIDATES = 8
_FEWEST_PARTITIONED_POINTS = 1 << 16
_POINTS_CHECKED = 8192
# A point's terms, shortlists, length, position, three labels and cost, and its share of a sort's.
_BYTES_BESIDE_CODE = 89


def bytes_per_row(stream: Stream, width: int) -> int:
    return code_bytes(width, "float16") + _BYTES_BESIDE_CODE


def quantized_bytes(stream: Stream, clusters: int, width: int) -> int:
    """The centroids' codes and terms, and the sample that the centre and scale are chosen from."""
    codes = (clusters + TILE_ROWS + TILE_QUERIES) * (code_bytes(width, "float16") + 8)
    return codes + 8 * padded_width(width) * (sample_size(512, width) + 1) + 32 * PILOT_ROWS


def centroid_width(stream: Stream, width: int) -> int:
    return padded_width(width)


def widen_centroids(stream: Stream, rows: Array | HostArray, metric: Metric) -> Array:
    values, (count, width) = on_device(stream, rows), rows.shape
    centroids = stream.empty((count, padded_width(width)), np.float64)
    grid = subwarp_blocks(count, width)
    kernel = subwarp_kernel("widen_centroids", values.dtype, width)
    stream.launch(kernel, grid, 256, metric, values, width, count, centroids)
    return centroids


def count_occupied(stream: Stream, labels: Array | HostArray, clusters: int) -> int:
    if not isinstance(labels, Array):
        return cpu.count_occupied(stream, labels, clusters)
    occupied = stream.zeros((clusters,), np.uint8)
    kernel = subwarp_kernel("mark_occupied", np.dtype(np.float32), 1)
    stream.launch(kernel, ceil_div(len(labels), 256), 256, labels, len(labels), occupied)
    return int(np.count_nonzero(stream.download(occupied)))


class _Partition(NamedTuple):
    """Consecutive positions, whose points are quantized as (point - centre) * scale."""

    span: slice
    centre: Array
    scale: float
    codes: Array
    terms: Array
    shortlists: Array


def _exponent(high_word: int) -> int:
    """As frexp gives it, from the upper 32 bits of a positive float64."""
    return (high_word >> 20) - 1022


class GpuPoints(Points):
    """Points lie in the order of their rows, as one partition, until too many are ambiguous."""

    def _kernel(self, name: str) -> GpuKernel:
        return subwarp_kernel(name, self.values.dtype, self.width, INT8=0)

    def _quantize(self, typical: RowIds | None) -> None:
        stream, count, size = self.stream, self.count, code_bytes(self.width, "float16")
        self._unreadable = None
        if len(self.unreadable):
            self._unreadable = stream.upload((~self._read()).view(np.uint8))
        self._blocks, self._mainloop = size // LINE_BYTES, mainloop_for(stream.device)
        self._codes = stream.empty((ceil_div(count, TILE_QUERIES) * TILE_QUERIES, size), np.uint8)
        self._terms = stream.empty((count, 2), np.float32)
        self._shortlists = stream.empty((count, 4), np.uint64)
        if self.metric.normalises:
            self.lengths = stream.empty((count,), np.float64)
        self._order: Array | None = None  # each position's row
        self._clusters_checked = 16
        findings = stream.zeros((3,), np.uint32)
        self._partitions = [self._encode(slice(0, count), typical, findings)]
        invalid, largest, smallest = stream.download(findings).tolist()
        extent = Extent(_exponent(largest), _exponent((1 << 32) - smallest))
        self.extent = extent if largest else Extent()
        marked = self._read() & (stream.download(self._terms)[:, 1] < 0) if invalid else False
        self.invalid = np.flatnonzero(marked).astype(np.int32)

    def _encode(self, span: slice, typical: RowIds | None, findings: Array) -> _Partition:
        params = quantize.widest_params(self.stream, self.values, self.metric, typical)
        codes, terms = self._codes[span.start :], self._terms[span]
        scale = params.scale * _USUAL_NORM
        self._kernel("encode_points")(
            self.stream, ceil_div(len(terms), TILE_QUERIES), 256,
            metric=self.metric, values=self.values, width=self.width, unreadable=self._unreadable,
            rows=None if self._order is None else self._order[span], count=len(terms),
            centre=params.centre, scale=scale, blocks=self._blocks,
            codes=codes, point_terms=terms, lengths=self.lengths, findings=findings,
        )  # fmt: skip
        return _Partition(span, params.centre, scale, codes, terms, self._shortlists[span])

    def is_quick(self, clusters: int) -> bool:
        return self.count * max(clusters, TILE_ROWS) * self._blocks < _QUICK_LINES

    def assign(self, centroids: Array) -> Array:
        labels = self._nearest(centroids)
        if self._too_ambiguous(labels, len(centroids)):
            del labels
            self._partition(centroids)
            labels = self._nearest(centroids)
        return self._refine_labels(centroids, labels)

    def _nearest(self, centroids: Array) -> Array:
        """Labels by position, with ambiguous points left open."""
        stream, mainloop, clusters = self.stream, self._mainloop, len(centroids)
        tiles, width = ceil_div(clusters, TILE_ROWS), self.width
        places = tiles * TILE_ROWS
        codes = stream.empty((places * self._blocks * LINE_BYTES,), np.uint8)
        biases, slacks = stream.empty((places,), np.float32), stream.empty((places,), np.float32)
        labels = stream.empty((self.count,), np.int32)
        for own in self._partitions:
            self._kernel("encode_centroids")(
                stream, subwarp_blocks(places, width, 128), 128,
                centroids=centroids, width=width, clusters=clusters, centre=own.centre,
                scale=own.scale, blocks=self._blocks, codes=codes, biases=biases, slacks=slacks,
            )  # fmt: skip
            hide, grid = self._kernel("hide_identical"), ceil_div(clusters, 4)
            stream.launch(hide, grid, 128, centroids, width, clusters, slacks, biases)
            grid = min(ceil_div(len(own.terms), TILE_QUERIES), mainloop.blocks(stream.device))
            mainloop.kernel("nearest", "float16")(
                stream, grid, mainloop.threads, shared=mainloop.shared,
                point_codes=own.codes, point_terms=own.terms, points=len(own.terms),
                centroid_codes=codes, biases=biases, slacks=slacks, tiles=tiles,
                blocks=self._blocks, labels=labels[own.span], shortlists=own.shortlists,
            )  # fmt: skip
        return labels

    def _refine_labels(self, centroids: Array, labels: Array) -> Array:
        stream, count = self.stream, self.count
        span = min(512, ceil_div(count, 8 * stream.device.limits.multiprocessors))
        self._kernel("refine_labels")(
            stream, ceil_div(count, span), 256,
            metric=self.metric, values=self.values, width=self.width, rows=self._order, count=count,
            lengths=self.lengths, centroids=centroids, clusters=len(centroids),
            all_shortlists=self._shortlists, span=span, labels=labels,
        )  # fmt: skip
        if self._order is None:
            return labels
        by_row = stream.empty((count,), np.int32)
        kernel = self._kernel("restore_order")
        stream.launch(kernel, ceil_div(count, 256), 256, labels, self._order, count, by_row)
        return by_row

    def _too_ambiguous(self, labels: Array, clusters: int) -> bool:
        """Counting waits for the device, so it is repeated only once the clusters have doubled."""
        if self.count < _FEWEST_PARTITIONED_POINTS or clusters < 2 * self._clusters_checked:
            return False
        self._clusters_checked = clusters
        samples, total = min(self.count, _POINTS_CHECKED), self.stream.zeros((1,), np.uint64)
        self.stream.launch(
            self._kernel("count_candidates"), ceil_div(samples, 256), 256,
            labels, self._shortlists, self.count, samples, clusters, total,
        )  # fmt: skip
        return bool(self.stream.download(total)[0] > _MOST_CANDIDATES * samples)

    def _partition(self, centroids: Array) -> None:
        stream = self.stream
        step = ceil_div(len(centroids), sample_size(len(centroids), self.width))
        sample = np.arange(0, len(centroids), step, dtype=np.int32)
        chosen = partitions.farthest_first(stream.download(gather_rows(stream, centroids, sample)))
        anchors = gather_rows(stream, centroids, sample[chosen])
        nearest = stream.download(self._refine_labels(anchors, self._nearest(anchors)))
        del anchors
        order, spans = partitions.arrange(nearest)
        self._order, findings = stream.upload(order), stream.zeros((3,), np.uint32)
        self._partitions = [
            self._encode(span, order[span][:: ceil_div(len(order[span]), 128)], findings)
            for span in spans
        ]

    def costs(self, centroids: Array, labels: Array) -> tuple[Array, Array]:
        stream, runs = self.stream, ceil_div(self.count, SUBTOTAL_ROWS)
        costs, totals = stream.empty((self.count,), np.float64), stream.empty((runs,), np.float64)
        self._kernel("point_costs")(
            stream, runs, SUBTOTAL_ROWS,
            metric=self.metric, values=self.values, width=self.width, count=self.count,
            lengths=self.lengths, centroids=centroids, labels=labels,
            all_costs=costs, subtotals=totals,
        )  # fmt: skip
        return costs, totals
