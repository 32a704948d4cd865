"""Labelling on tensor cores."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import GpuKernel, ceil_div, subwarp_blocks, subwarp_kernel
from ferrule.ops.common.mainloop import LINE_BYTES, TILE_QUERIES, TILE_ROWS, mainloop_for
from ferrule.ops.exact import quantize
from ferrule.ops.exact.batch import code_bytes
from ferrule.ops.exact.quantize.plan import sample_size
from ferrule.ops.kmeans.assign import partitions as districts
from ferrule.ops.kmeans.assign.points import SUBTOTAL_ROWS, Extent, Points
from ferrule.runtime import Array

# The usual norm of a code: float16 then has room for far longer points, and far shorter centroids.
_USUAL_NORM = 8
_QUICK_LINES = 1 << 33  # products of 128-byte lines: a millisecond or two
# Districts pay where many points have, on average, more candidates than this.
_FEWEST_DIVIDED_POINTS = 1 << 16
_CROWDED = 8
_CROWD_SAMPLES = 8192


class _District(NamedTuple):
    """Consecutive positions, whose points are rounded as (point - centre) * scale."""

    span: slice
    centre: Array
    scale: float
    codes: Array
    terms: Array
    doubts: Array


def _exponent(high_word: int) -> int:
    return (high_word >> 20) - 1022


class GpuPoints(Points):
    """Points lie in the order of their rows, as one district, until that proves too crowded."""

    def _kernel(self, name: str) -> GpuKernel:
        return subwarp_kernel(name, self.values.dtype, self.width, INT8=0)

    def _round(self, unreadable: RowIds) -> None:
        stream, count, size = self.stream, self.count, code_bytes(self.width, "float16")
        readable, self._unread = None, None
        if len(unreadable):
            marks = np.zeros(count, np.uint8)
            marks[unreadable] = 1
            self._unread = stream.upload(marks)
            readable = (
                np.flatnonzero(marks == 0).astype(np.int32) if len(unreadable) < count else None
            )
        self._blocks, self._mainloop = size // LINE_BYTES, mainloop_for(stream.device)
        self._codes = stream.empty((ceil_div(count, TILE_QUERIES) * TILE_QUERIES, size), np.uint8)
        self._terms = stream.empty((count, 2), np.float32)
        self._doubts = stream.empty((count, 4), np.uint64)
        if self.metric.normalises:
            self.lengths = stream.empty((count,), np.float64)
        self._order: Array | None = None  # each position's row
        self._clusters_checked = 16
        findings = stream.zeros((3,), np.uint32)
        self._districts = [self._encode(slice(0, count), readable, findings)]
        invalid, largest, smallest = stream.download(findings).tolist()
        self.extent = Extent()
        if largest:
            self.extent = Extent(_exponent(largest), _exponent((1 << 32) - smallest))
        marked = np.flatnonzero(stream.download(self._terms)[:, 1] < 0 if invalid else [])
        self.invalid = np.setdiff1d(marked, unreadable).astype(np.int32)

    def _encode(self, span: slice, typical: RowIds | None, findings: Array) -> _District:
        params = quantize.widest_params(self.stream, self.values, self.metric, typical)
        codes, terms, doubts = self._codes[span.start :], self._terms[span], self._doubts[span]
        district = _District(span, params.centre, params.scale * _USUAL_NORM, codes, terms, doubts)
        rows = None if self._order is None else self._order[span]
        self.stream.launch(
            self._kernel("encode_points"), ceil_div(len(terms), TILE_QUERIES), 256,
            self.metric, self.values, self.width, rows, len(terms), self._unread, district.centre,
            district.scale, self._blocks, codes, terms, self.lengths, findings,
        )  # fmt: skip
        return district

    def is_quick(self, clusters: int) -> bool:
        return self.count * max(clusters, TILE_ROWS) * self._blocks < _QUICK_LINES

    def assign(self, centroids: Array) -> Array:
        labels = self._sweep_districts(centroids)
        if self._is_crowded(labels, len(centroids)):
            del labels
            self._divide(centroids)
            labels = self._sweep_districts(centroids)
        return self._decide(centroids, labels)

    def _sweep_districts(self, centroids: Array) -> Array:
        """Labels by position, with doubts left open."""
        stream, mainloop, clusters = self.stream, self._mainloop, len(centroids)
        tiles = ceil_div(clusters, TILE_ROWS)
        places = tiles * TILE_ROWS
        codes = stream.empty((places * self._blocks * LINE_BYTES,), np.uint8)
        biases, slacks = stream.empty((places,), np.float32), stream.empty((places,), np.float32)
        labels = stream.empty((self.count,), np.int32)
        for own in self._districts:
            stream.launch(
                self._kernel("encode_centroids"),
                subwarp_blocks(places, self.width, 128), 128,
                centroids, self.width, clusters, own.centre, own.scale, self._blocks, codes, biases,
                slacks,
            )  # fmt: skip
            stream.launch(
                self._kernel("hide_copies"), ceil_div(clusters, 4), 128,
                centroids, self.width, clusters, slacks, biases,
            )  # fmt: skip
            stream.launch(
                mainloop.kernel("nearest", "float16"),
                min(ceil_div(len(own.terms), TILE_QUERIES), mainloop.blocks(stream.device)),
                mainloop.threads,
                own.codes, own.terms, len(own.terms), codes, biases, slacks, tiles, self._blocks,
                labels[own.span], own.doubts,
                shared=mainloop.shared,
            )  # fmt: skip
        return labels

    def _decide(self, centroids: Array, labels: Array) -> Array:
        stream, count = self.stream, self.count
        span = min(512, ceil_div(count, 8 * stream.device.limits.multiprocessors))
        stream.launch(
            self._kernel("decide"), ceil_div(count, span), 256,
            self.metric, self.values, self.width, self._order, count, self.lengths, centroids,
            len(centroids), self._doubts, span, labels,
        )  # fmt: skip
        if self._order is None:
            return labels
        by_row = stream.empty((count,), np.int32)
        kernel = self._kernel("restore_order")
        stream.launch(kernel, ceil_div(count, 256), 256, labels, self._order, count, by_row)
        return by_row

    def _is_crowded(self, labels: Array, clusters: int) -> bool:
        """Looking means waiting for the device, so it is only done as clusters grow in number."""
        if self.count < _FEWEST_DIVIDED_POINTS or clusters < 2 * self._clusters_checked:
            return False
        self._clusters_checked = clusters
        samples, total = min(self.count, _CROWD_SAMPLES), self.stream.zeros((1,), np.uint64)
        self.stream.launch(
            self._kernel("count_candidates"), ceil_div(samples, 256), 256,
            labels, self._doubts, self.count, samples, clusters, total,
        )  # fmt: skip
        return bool(self.stream.download(total)[0] > _CROWDED * samples)

    def _divide(self, centroids: Array) -> None:
        stream, step = (
            self.stream,
            ceil_div(len(centroids), sample_size(len(centroids), self.width)),
        )
        sample = np.arange(0, len(centroids), step, dtype=np.int32)
        chosen = districts.choose_anchors(stream.download(gather_rows(stream, centroids, sample)))
        anchors = gather_rows(stream, centroids, sample[chosen])
        nearest = stream.download(self._decide(anchors, self._sweep_districts(anchors)))
        del anchors
        order, spans = districts.arrange(nearest)
        self._order, findings = stream.upload(order), stream.zeros((3,), np.uint32)
        self._districts = [
            self._encode(span, order[span][:: ceil_div(len(order[span]), 128)], findings)
            for span in spans
        ]

    def measure(self, centroids: Array, labels: Array) -> tuple[Array, Array]:
        stream, runs = self.stream, ceil_div(self.count, SUBTOTAL_ROWS)
        costs, totals = stream.empty((self.count,), np.float64), stream.empty((runs,), np.float64)
        stream.launch(
            self._kernel("measure_costs"), runs, SUBTOTAL_ROWS,
            self.metric, self.values, self.width, self.count, self.lengths, centroids, labels,
            costs, totals,
        )  # fmt: skip
        return costs, totals
