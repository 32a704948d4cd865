"""Copies between strided matrices on the device, converting the element type."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ferrule.runtime.array import (
    Array,
    layout_of,
    view_as,
)
from ferrule.runtime.kernel import Kernel
from ferrule.runtime.layout import DType, Values, dense, strided
from ferrule.runtime.stream import Stream

_TILE, _PASS = 32, 8
_CPU_STEP = 1 << 20


def restrided(
    array: Array, shape: tuple[int, ...], strides: tuple[int, ...], skip: int = 0
) -> Array:
    return view_as(array, strided(shape, array.dtype, strides), skip)


def span_of(array: Array) -> tuple[Array, int]:
    """All the memory that a strided array reaches as a vector, and its first element's index."""
    low, high = layout_of(array).span()
    itemsize = array.dtype.itemsize
    return view_as(array, dense((high - low) // itemsize, array.dtype), low), -low // itemsize


def gather(stream: Stream, target: Array, source: Array, starts: Array | None = None) -> None:
    """Fill the matrix `target` from a matrix of its shape, or from rows of a vector at `starts`."""
    rows, columns = target.shape
    if not target.size:
        return
    same_type = source.dtype is target.dtype
    if same_type and starts is None and source.contiguous and target.contiguous:
        stream.copy(target, source)
        return
    # Copying needs only the size of an element, which saves compiling a kernel for each type.
    types = [_bits(target.dtype)] * 2 if same_type else [source.dtype.name, target.dtype.name]
    offset = "int32" if starts is None else starts.dtype.name
    read = _steps(source) if starts is None else (0, 1)
    write = _steps(target)
    most = 16 * stream.device.limits.multiprocessors
    if columns == 1 and starts is None:
        kernel = _kernel("gather_column", *types, offset)
        arguments = *span_of(source), read[0], *span_of(target), write[0], rows
        stream.launch(kernel, min(-(-rows // 256), most), 256, *arguments)
    else:
        tiles = -(-rows // _TILE) * -(-columns // _TILE)
        stream.launch(
            _kernel("gather", *types, offset),
            min(tiles, most),
            (_TILE, _PASS),
            *(*span_of(source), *read, starts),
            *(*span_of(target), *write, rows, columns),
        )


def _bits(dtype: DType) -> str:
    return f"uint{8 * dtype.itemsize}"


def _steps(matrix: Array) -> tuple[int, ...]:
    return tuple(stride // matrix.dtype.itemsize for stride in matrix.strides)


def _matrix(flat: Values, origin: int, shape: tuple[int, int], *steps: int) -> Values:
    # as_strided goes through the array interface, which loses bfloat16.
    words = flat[origin:].view(f"u{flat.itemsize}")
    return as_strided(words, shape, [step * flat.itemsize for step in steps]).view(flat.dtype)


def _gather(
    source: Values,
    source_origin: int,
    source_row_step: int,
    source_column_step: int,
    starts: Values | None,
    target: Values,
    target_origin: int,
    target_row_step: int,
    target_column_step: int,
    rows: int,
    columns: int,
) -> None:
    shape = rows, columns
    into = _matrix(target, target_origin, shape, target_row_step, target_column_step)
    with np.errstate(all="ignore"):  # As on a GPU, what does not fit becomes infinite.
        if starts is None:
            into[...] = _matrix(source, source_origin, shape, source_row_step, source_column_step)
            return
        step = max(1, _CPU_STEP // columns)
        for top in range(0, rows, step):
            into[top : top + step] = source[starts[top : top + step, None] + np.arange(columns)]


def _gather_column(
    source: Values,
    source_origin: int,
    source_step: int,
    target: Values,
    target_origin: int,
    target_step: int,
    rows: int,
) -> None:
    _gather(
        source, source_origin, source_step, 0, None, target, target_origin, target_step, 0, rows, 1
    )


@cache
def _kernel(name: str, source: str, target: str, offset: str) -> Kernel:
    matrix = "void*, long long, long long, long long"
    signature, cpu = {
        "gather": (f"const {matrix}, const void*, {matrix}, long long, long long", _gather),
        "gather_column": (f"const void*, long long, long long, {matrix}", _gather_column),
    }[name]
    options = [f"-DSOURCE={source}", f"-DTARGET={target}", f"-DOFFSET={offset}"]
    code = Path(__file__).with_suffix(".cu").read_text("utf-8")
    return Kernel(code, name, signature=signature, cpu=cpu, options=options)  # type: ignore[arg-type]
