"""Columns that are on the card already, as a matrix: a view of them, or else a packed copy."""

from dataclasses import replace

import numpy as np

from ferrule.errors import InputError
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import GpuKernel, ceil_div, element_name, gpu_kernel
from ferrule.protocols.cudf import DeviceColumns, Numbers
from ferrule.runtime import Array, Stream

TYPES = [np.dtype(code) for code in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
_FINDINGS = 3
_TILE_ROWS, _TILE_COLUMNS = 128, 32  # as in columns.cu


def matrix_of(stream: Stream, vectors: DeviceColumns) -> tuple[Array, RowIds]:
    """The matrix, and the rows that are null, hold a null or have another length. Those are zeros.

    It waits for the columns' producer on the device, and blocks until the rows are known.
    """
    with (
        stream.borrow(vectors.columns[0]) as values,
        stream.zeros(vectors.rows, np.uint8) as flags,
        stream.zeros(_FINDINGS, np.int64) as found,
    ):
        if vectors.offsets is None:
            matrix, flawed = _of_columns(stream, vectors, flags, found)
        else:
            matrix, flawed = _of_lists(stream, vectors, vectors.offsets, values, flags, found)
        return matrix, np.flatnonzero(stream.download(flags) if flawed else []).astype(np.int32)


def _kernel(name: str, vectors: DeviceColumns) -> GpuKernel:
    return gpu_kernel(name, ELEMENT=element_name(vectors.dtype))


def _of_lists(
    stream: Stream,
    vectors: DeviceColumns,
    offsets: Numbers,
    values: Array,
    flags: Array,
    found: Array,
) -> tuple[Array, bool]:
    rows, width, (stored,) = vectors.rows, vectors.width, vectors.columns
    _kernel("flag_lists", vectors)(
        stream, ceil_div(rows, 256), 256,
        offsets=offsets.address, list_bitmap=offsets.bitmap, first_list_bit=offsets.first_bit,
        value_bitmap=stored.bitmap, first_value_bit=stored.first_bit,
        rows=rows, length=vectors.length, unreadable=flags, found=found,
    )  # fmt: skip
    flawed, start, _ = stream.download(found).tolist()
    if not flawed and width == vectors.length:
        address = stored.address + start * stored.dtype.itemsize
        dense = replace(stored, address=address, length=rows * width)
        return stream.borrow(dense, shape=(rows, width)), False
    matrix = stream.empty((rows, width), vectors.dtype)
    _kernel("pack_lists", vectors)(
        stream, ceil_div(rows, 8), 256,
        offsets=offsets.address, values=values, unreadable=flags, rows=rows, width=width,
        matrix=matrix,
    ).wait()  # fmt: skip
    return matrix, bool(flawed)


def _of_columns(
    stream: Stream, vectors: DeviceColumns, flags: Array, found: Array
) -> tuple[Array, bool]:
    rows, width = vectors.rows, vectors.width
    described = [(c.address, TYPES.index(c.dtype), c.bitmap, c.first_bit) for c in vectors.columns]
    matrix = stream.empty((rows, width), vectors.dtype)
    _kernel("pack_columns", vectors)(
        stream, ceil_div(rows, _TILE_ROWS) * ceil_div(width, _TILE_COLUMNS), 256,
        descriptions=stream.upload(np.array(described, np.uint64)), rows=rows, width=width,
        matrix=matrix, unreadable=flags, found=found,
    )  # fmt: skip
    flawed, _, rounded = stream.download(found).tolist()
    if rounded:
        raise InputError(
            "an integer of more than 53 bits would be rounded, because other columns make the "
            "vectors float64. If it is an id, name its column with `id`; otherwise convert it to "
            "float64 first."
        )
    if flawed:
        _kernel("zero_unreadable", vectors)(
            stream, ceil_div(rows, 8), 256, unreadable=flags, rows=rows, width=width, matrix=matrix
        )
    return matrix, bool(flawed)
