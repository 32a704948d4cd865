"""The scatter matrix of a chunk of rows, with float64 BLAS."""

from collections.abc import Iterator

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, Mask
from ferrule.ops.common.kernels import row_blocks, run_on_cpu
from ferrule.ops.pca.covariance.stats import ColumnStats
from ferrule.runtime import Array, Stream

VALUES_PER_CHUNK = 1 << 23


def working_bytes(stream: Stream, rows: int, width: int) -> int:
    return 3 * 8 * width  # the result of `column_totals`


def _blocks(values: HostArray, valid: Mask | None, elements: int) -> Iterator[HostArray]:
    for rows in row_blocks(len(values), values.shape[1], elements):
        block = values[rows] if valid is None else values[rows][valid[rows]]
        if len(block):
            yield block


def column_totals(stream: Stream, values: Array, valid: Mask | None) -> Floats:
    @np.errstate(all="ignore")
    def column_totals(values: HostArray, totals: HostArray) -> None:
        totals[:] = [[0], [np.inf], [-np.inf]]
        for stored in _blocks(values, valid, 1 << 16):
            # NumPy reduces slowly across short rows.
            block = stored.astype(np.float64, order="F" if stored.shape[1] < 32 else "C")
            totals[0] += block.sum(axis=0)
            np.minimum(totals[1], block.min(axis=0), out=totals[1])
            np.maximum(totals[2], block.max(axis=0), out=totals[2])

    totals = stream.empty((3, values.shape[1]), np.float64)
    run_on_cpu(stream, column_totals, reads=[values], writes=[totals])
    return stream.download(totals)


def add_scatter(stream: Stream, scatter: Array, stats: ColumnStats, shift: Floats) -> None:
    @np.errstate(all="ignore")
    def add_scatter(values: HostArray, scatter: HostArray) -> None:
        scatter += np.outer(shift, shift)
        for stored in _blocks(values, stats.valid, max(1 << 20, 2048 * len(scatter))):
            block = stored.astype(np.float64)
            block -= stats.mean
            scatter += block.T @ block

    run_on_cpu(stream, add_scatter, reads=[stats.values], writes=[scatter])
