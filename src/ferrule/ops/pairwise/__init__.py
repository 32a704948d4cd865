"""Every distance between two sets of vectors, with the same bits as a search gives."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common import metrics
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import (
    ceil_div,
    gpu_kernel,
    on_gpu,
    row_blocks,
    run_on_cpu,
    subwarp_blocks,
    subwarp_kernel,
    subwarp_lanes,
)
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array, Kernel, Stream

TILE = 64


class Widened(NamedTuple):
    """Float64 copies of vectors, in the layout that the device wants. Invalid ones are NaN."""

    metric: Metric
    rows: int
    width: int
    values: Array


def _stored_width(stream: Stream, width: int) -> int:
    step = 4 * subwarp_lanes(width) if on_gpu(stream) else 1
    return ceil_div(width, step) * step


def bytes_per_row(stream: Stream, width: int) -> int:
    """What `widen` takes. It rounds the rows up to a multiple of `TILE`."""
    return 8 * _stored_width(stream, width)


def most_pairs(stream: Stream, width: int) -> int:
    """How many distances take a fraction of a second, so that a call stays interruptible."""
    return max(TILE * TILE, (1 << (36 if on_gpu(stream) else 28)) // max(width, 32))


def distance_kernel(width: int, metric: Metric) -> Kernel:
    product = int(metric.is_product)
    return gpu_kernel("all_distances", LANES=subwarp_lanes(width), PRODUCT=product)


def widen(stream: Stream, values: Array, metric: Metric, invalid: Array) -> Widened:
    """Also marks the unusable rows in `invalid`. Rows that it marks already are not looked at."""
    rows, width = values.shape
    padded = ceil_div(rows, TILE) * TILE
    wide = stream.empty((padded, _stored_width(stream, width)), np.float64)

    def widen(values: HostArray, invalid: HostArray, wide: HostArray) -> None:
        for block in row_blocks(rows, width):
            wide[block], usable = metrics.widened(values[block], metric)
            invalid[block] |= ~usable
        wide[np.flatnonzero(invalid)] = np.nan

    if on_gpu(stream):
        kernel = subwarp_kernel("widen", values.dtype, width)
        stream.launch(
            kernel, subwarp_blocks(padded, width), 256, metric, values, rows, width, invalid, wide
        )
    else:
        run_on_cpu(stream, widen, reads=[values], writes=[invalid, wide])
    return Widened(metric, rows, width, wide)


def all_distances(
    stream: Stream, a: Widened, b: Widened, distances: Array, first_column: int
) -> None:
    """Fills the columns of `distances` from `first_column`, one row for each of `a`."""
    if on_gpu(stream):
        tiles = ceil_div(a.rows, TILE) * ceil_div(b.rows, TILE)
        stream.launch(
            distance_kernel(a.width, a.metric), tiles, 256,
            a.metric, a.values, a.rows, b.values, b.rows, a.width,
            distances, distances.shape[1], first_column,
        )  # fmt: skip
        return

    def all_distances(few: HostArray, many: HostArray, distances: HostArray) -> None:
        few, many = few[: a.rows], many[: b.rows]
        distances = distances[:, first_column : first_column + b.rows]
        if a.rows > b.rows:  # every metric is symmetric to the bit
            few, many, distances = many, few, distances.T
        for block in row_blocks(len(many), a.width, elements=1 << 15):
            scratch = np.empty_like(many[block])
            for vector, line in zip(few, distances, strict=True):
                scratch[:] = many[block]
                line[block] = metrics.paired_distances(vector, scratch, a.metric)

    run_on_cpu(stream, all_distances, reads=[a.values, b.values], writes=[distances])
