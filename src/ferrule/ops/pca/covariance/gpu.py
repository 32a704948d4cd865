"""The scatter matrix of a chunk of rows, on tensor cores."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import Floats, Mask
from ferrule.ops.common.kernels import GpuKernel, ceil_div, subwarp_kernel
from ferrule.ops.pca.covariance import plan
from ferrule.ops.pca.covariance.stats import ColumnStats
from ferrule.runtime import Array, Stream

_PEAK_EXPONENT = 15  # scaled values stay below 2^15, within float16
VALUES_PER_CHUNK = 1 << 29


def working_bytes(stream: Stream, rows: int, width: int) -> int:
    return rows + plan.working_bytes(rows, width, stream.device.limits.multiprocessors)


def _real(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values of `dtype` are centred."""
    return np.dtype(np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64)


def kernel_for(name: str, dtype: np.dtype[Any]) -> GpuKernel:
    return subwarp_kernel(name, dtype, 1, NEEDS_DOUBLE=int(_real(dtype) == np.float64))


def _bits(stream: Stream, valid: Mask | None) -> Array | None:
    if valid is None:
        return None
    padded = np.pad(valid, (0, -len(valid) % 32))
    return stream.upload(np.packbits(padded, bitorder="little").view(np.uint32))


def column_totals(stream: Stream, values: Array, valid: Mask | None) -> Floats:
    (rows, width), dtype = values.shape, values.dtype
    shares = plan.total_shares(rows, width, stream.device.limits.multiprocessors)
    parts, totals = (stream.empty((count, width), np.float64) for count in (3 * shares, 3))
    kernel, grid = kernel_for("column_totals", dtype), (ceil_div(width, 128), shares)
    stream.launch(kernel, grid, 128, values, rows, width, _bits(stream, valid), parts)
    kernel = kernel_for("merge_totals", dtype)
    stream.launch(kernel, ceil_div(3 * width, 4), 128, parts, shares, width, totals)
    return stream.download(totals)


def _params(stats: ColumnStats, shift: Floats) -> Floats:
    """Scales and centres that `_real` holds exactly, and what makes up for rounding the mean."""
    real = _real(stats.values.dtype)
    centre = stats.mean.astype(real).astype(np.float64)
    peak = np.maximum(stats.greatest - centre, centre - stats.least)
    exponent = np.minimum(_PEAK_EXPONENT - np.frexp(peak)[1], np.finfo(real).maxexp - 1)
    scale = np.ldexp(1.0, np.where(peak > 0, exponent, 0))
    return np.stack([scale, centre, (stats.mean - centre) * np.sqrt(stats.rows), shift])


def add_scatter(stream: Stream, scatter: Array, stats: ColumnStats, shift: Floats) -> None:
    (rows, width), dtype = stats.values.shape, stats.values.dtype
    count = plan.tiles_for(width)
    shares = plan.product_shares(rows, width, stream.device.limits.multiprocessors)
    tiles = stream.zeros((shares, count, plan.TILE, plan.TILE), np.float64)
    params = stream.upload(_params(stats, shift))
    kernel_for("multiply_columns", dtype)(
        stream, (count, shares), plan.THREADS, shared=plan.SHARED_BYTES, values=stats.values,
        rows=rows, width=width, valid=_bits(stream, stats.valid), params=params, tiles=tiles,
    )  # fmt: skip
    kernel, grid = kernel_for("gather_tiles", dtype), (width, ceil_div(width, plan.TILE))
    stream.launch(kernel, grid, plan.TILE, tiles, shares, width, params, scatter)
