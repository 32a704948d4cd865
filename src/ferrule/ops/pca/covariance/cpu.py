"""The moments of a piece of rows, with float64 BLAS."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.kernels import row_blocks, run_on_cpu
from ferrule.ops.pca.covariance.piece import Piece, Summary
from ferrule.runtime import Array, Stream


def _blocks(
    values: HostArray, usable: NDArray[np.bool_] | None, elements: int
) -> Iterator[HostArray]:
    for rows in row_blocks(len(values), values.shape[1], elements):
        block = values[rows] if usable is None else values[rows][usable[rows]]
        if len(block):
            yield block


def column_totals(stream: Stream, piece: Piece) -> Floats:
    def summarise(values: HostArray, totals: HostArray) -> None:
        totals[:] = [[0], [np.inf], [-np.inf]]
        with np.errstate(all="ignore"):
            for stored in _blocks(values, piece.usable, 1 << 16):
                # NumPy reduces slowly across short rows.
                block = stored.astype(np.float64, order="F" if stored.shape[1] < 32 else "C")
                totals[0] += block.sum(axis=0)
                np.minimum(totals[1], block.min(axis=0), out=totals[1])
                np.maximum(totals[2], block.max(axis=0), out=totals[2])

    totals = stream.empty((3, piece.values.shape[1]), np.float64)
    run_on_cpu(stream, summarise, reads=[piece.values], writes=[totals])
    return stream.download(totals)


def add_scatter(
    stream: Stream, scatter: Array, piece: Piece, summary: Summary, shift: Floats
) -> None:
    def add_scatter(values: HostArray, scatter: HostArray) -> None:
        with np.errstate(all="ignore"):
            scatter += np.outer(shift, shift)
            for stored in _blocks(values, piece.usable, max(1 << 20, 2048 * len(scatter))):
                block = stored.astype(np.float64)
                block -= summary.mean
                scatter += block.T @ block

    run_on_cpu(stream, add_scatter, reads=[piece.values], writes=[scatter])
