"""The moments of a piece of rows, on tensor cores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.kernels import GpuKernel, ceil_div, subwarp_kernel
from ferrule.ops.pca.covariance import plan
from ferrule.ops.pca.covariance.piece import Piece, Summary
from ferrule.runtime import Array, Stream

_PEAK_EXPONENT = 15  # scaled values stay below 2^15, within float16


def _real(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values of `dtype` are centred."""
    return np.dtype(np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64)


def kernel_for(name: str, dtype: np.dtype[Any]) -> GpuKernel:
    needs_double = int(_real(dtype) == np.float64)
    return subwarp_kernel(name, dtype, 1, NEEDS_DOUBLE=needs_double)


def _bits(stream: Stream, usable: NDArray[np.bool_] | None) -> Array | None:
    if usable is None:
        return None
    padded = np.pad(usable, (0, -len(usable) % 32))
    return stream.upload(np.packbits(padded, bitorder="little").view(np.uint32))


def column_totals(stream: Stream, piece: Piece) -> Floats:
    (rows, width), dtype = piece.values.shape, piece.values.dtype
    shares = plan.summary_shares(rows, width, stream.device.limits.multiprocessors)
    parts, totals = (stream.empty((count, width), np.float64) for count in (3 * shares, 3))
    stream.launch(
        kernel_for("summarise_shares", dtype), (ceil_div(width, 128), shares), 128,
        piece.values, rows, width, _bits(stream, piece.usable), parts,
    )  # fmt: skip
    kernel = kernel_for("join_shares", dtype)
    stream.launch(kernel, ceil_div(3 * width, 4), 128, parts, shares, width, totals)
    return stream.download(totals)


def _frame(piece: Piece, summary: Summary, shift: Floats) -> Floats:
    """Scales and centres that `_real` holds exactly, and what makes up for rounding the mean."""
    real = _real(piece.values.dtype)
    centre = summary.mean.astype(real).astype(np.float64)
    peak = np.maximum(summary.greatest - centre, centre - summary.least)
    exponent = np.minimum(_PEAK_EXPONENT - np.frexp(peak)[1], np.finfo(real).maxexp - 1)
    scale = np.ldexp(1.0, np.where(peak > 0, exponent, 0))
    return np.stack([scale, centre, (summary.mean - centre) * np.sqrt(piece.count), shift])


def add_scatter(
    stream: Stream, scatter: Array, piece: Piece, summary: Summary, shift: Floats
) -> None:
    (rows, width), dtype = piece.values.shape, piece.values.dtype
    count = plan.tiles_for(width)
    shares = plan.product_shares(rows, width, stream.device.limits.multiprocessors)
    tiles = stream.zeros((shares, count, plan.TILE, plan.TILE), np.float64)
    frame = stream.upload(_frame(piece, summary, shift))
    stream.launch(
        kernel_for("multiply_columns", dtype), (count, shares), plan.THREADS,
        piece.values, rows, width, _bits(stream, piece.usable), frame, tiles,
        shared=plan.SHARED_BYTES,
    )  # fmt: skip
    stream.launch(
        kernel_for("gather_tiles", dtype), (width, ceil_div(width, plan.TILE)),
        plan.TILE, tiles, shares, width, frame, scatter,
    )  # fmt: skip
