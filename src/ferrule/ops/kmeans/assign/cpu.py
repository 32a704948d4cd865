"""Assignment on the CPU: calls encode.c and nearest.c."""

import functools
import math
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds, to_host
from ferrule.ops.common.kernels import ceil_div, host_views, row_blocks
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.threads import even_blocks, for_each_block
from ferrule.ops.exact import quantize
from ferrule.ops.kmeans.assign.points import SUBTOTAL_ROWS, Extent, Points, subtotals
from ferrule.ops.native import cpu_kernels, padded_width
from ferrule.runtime import Array, Stream

_TILE_CENTROIDS, _CENTROID_TERMS, _POINT_TERMS, _NORM = 64, 5, 4, 2  # as in layout.h
_POINTS_AT_ONCE = 96  # as in nearest.c
_BLOCK_ELEMENTS = 1 << 19
_BLOCK_PRODUCTS = 1 << 29  # a fifth of a second if all of them need float64
_BYTES_BESIDE_CODE = 36  # a point's terms, three labels and cost


def bytes_per_row(stream: Stream, width: int) -> int:
    return padded_width(width) + _BYTES_BESIDE_CODE


def quantized_bytes(stream: Stream, clusters: int, width: int) -> int:
    """The centroids as int8 and as float32, their terms, and the centre."""
    places = ceil_div(clusters, _TILE_CENTROIDS) * _TILE_CENTROIDS
    return 4 * places * (ceil_div(width, 4) + width + _CENTROID_TERMS) + 8 * padded_width(width)


def centroid_width(stream: Stream, width: int) -> int:
    return width


def widen_centroids(stream: Stream, rows: Array | HostArray, metric: Metric) -> Array:
    return stream.upload(widened(to_host(stream, rows), metric)[0])


def count_occupied(stream: Stream, labels: Array | HostArray, clusters: int) -> int:
    return int(np.count_nonzero(np.bincount(to_host(stream, labels) + 1)[1:]))


class CpuPoints(Points):
    def _quantize(self, typical: RowIds | None) -> None:
        stream, padded, read = self.stream, padded_width(self.width), self._read()
        kernels = self._kernels = cpu_kernels()  # the codes suit this variant only
        params = quantize.widest_params(stream, self.values, self.metric, typical)
        codes = stream.empty((self.count, padded), np.int8)
        self._arrays = [params.centre, codes, stream.empty((self.count, _POINT_TERMS), np.float32)]
        self._stored, centre, own_codes, terms = host_views(
            stream, reads=[self.values, params.centre], writes=self._arrays[1:]
        )
        points = kernels.Points(self.metric, self._stored, centre, params.scale, own_codes, terms)
        self._points, extents = points, [Extent()]

        def encode(block: slice) -> None:
            sizes = np.empty(2)
            kernels.encode_points(points, read, block.start, block.stop, np.empty(padded), sizes)
            if sizes[0]:
                extents.append(Extent(*(math.frexp(size)[1] for size in sizes)))

        for_each_block(encode, row_blocks(self.count, padded, _BLOCK_ELEMENTS))
        self.extent = functools.reduce(Extent.merged, extents)
        self.invalid = np.flatnonzero(read & (terms[:, _NORM] < 0)).astype(np.int32)

    def _encode_centroids(self, exact: HostArray, parts: list[HostArray]) -> Any:
        centroids, padded = self._kernels.Centroids(exact, *parts), padded_width(self.width)

        def encode(tiles: slice) -> None:
            self._kernels.encode_centroids(
                self._points, centroids, tiles.start * _TILE_CENTROIDS,
                tiles.stop * _TILE_CENTROIDS, np.empty(padded), np.empty(padded, np.int8),
            )  # fmt: skip

        for_each_block(encode, row_blocks(len(parts[0]), _TILE_CENTROIDS * padded))
        return centroids

    def assign(self, centroids: Array) -> Array:
        stream, kernels, width = self.stream, self._kernels, self.width
        tiles = ceil_div(len(centroids), _TILE_CENTROIDS)
        arrays = [
            stream.empty((tiles, ceil_div(width, 4), _TILE_CENTROIDS), np.int32),
            stream.empty((tiles, width, _TILE_CENTROIDS), np.float32),
            stream.empty((tiles, _CENTROID_TERMS, _TILE_CENTROIDS), np.float32),
            stream.empty((self.count,), np.int32),
        ]
        exact, *parts, labels = host_views(stream, reads=[centroids], writes=arrays)
        coded, scratch_bytes = self._encode_centroids(exact, parts), kernels.nearest_bytes(width)

        def assign_block(block: slice) -> None:
            scratch = np.empty(scratch_bytes, np.uint8)
            kernels.nearest(self._points, coded, block.start, block.stop, scratch, labels)

        most = _BLOCK_PRODUCTS // (tiles * _TILE_CENTROIDS * max(width, 64))
        most = max(most, _POINTS_AT_ONCE)
        for_each_block(assign_block, even_blocks(self.count, most, most // 16))
        return arrays[-1]

    def costs(self, centroids: Array, labels: Array) -> tuple[Array, Array]:
        stream, padded = self.stream, padded_width(self.width)
        costs = stream.empty((self.count,), np.float64)
        totals = stream.empty((ceil_div(self.count, SUBTOTAL_ROWS),), np.float64)
        exact, own, each, sums = host_views(
            stream, reads=[centroids, labels], writes=[costs, totals]
        )

        def cost_block(runs: slice) -> None:
            block = slice(runs.start * SUBTOTAL_ROWS, runs.stop * SUBTOTAL_ROWS)
            self._kernels.point_costs(
                self.metric, self._stored[block], exact, own[block], np.empty(padded), each[block]
            )
            sums[runs] = subtotals(each[block])

        for_each_block(
            cost_block, row_blocks(len(sums), SUBTOTAL_ROWS * padded, 4 * _BLOCK_ELEMENTS)
        )
        return costs, totals
