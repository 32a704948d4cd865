"""Element types, shapes and strides: everything about an array but its memory."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ferrule.errors import InputError
from ferrule.protocols.view import bfloat16, byte_span

DType: TypeAlias = np.dtype[Any]
Values: TypeAlias = NDArray[Any]  # An array as a kernel's CPU version gets it.
ShapeLike: TypeAlias = int | Sequence[int]

_NUMPY_TYPES = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
_CANONICAL = {dtype: dtype for dtype in map(np.dtype, _NUMPY_TYPES)}
_MAX_BYTES = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Layout:
    """`dtype` comes from `element_type`, so identity compares it. Strides in bytes."""

    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...]
    size: int
    nbytes: int
    contiguous: bool

    def span(self) -> tuple[int, int]:
        return byte_span(self.shape, self.strides, self.dtype.itemsize)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def element_type(dtype: DTypeLike) -> DType:
    """The one object that stands for a supported type."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        return bfloat16()
    try:
        found = None if dtype is None else np.dtype(dtype)  # NumPy would read None as float64.
    except (TypeError, ValueError):
        found = None
    if found in _CANONICAL:
        return _CANONICAL[found]
    if found is not None and found.name == "bfloat16" and found == bfloat16():
        return bfloat16()
    raise InputError(
        f"{dtype if found is None else str(found)!r} is not a supported element type. "
        f"Use one of: {', '.join(known.name for known in _CANONICAL)}, bfloat16."
    )


def read_shape(shape: Any) -> tuple[int, ...]:
    try:
        if isinstance(shape, tuple | list):
            return tuple(map(operator.index, shape))
        return (operator.index(shape),)
    except TypeError:
        raise InputError(f"A shape is an integer or a tuple of integers, not {shape!r}.") from None


def dense(shape: ShapeLike, dtype: DTypeLike) -> Layout:
    """The row-major layout of a shape."""
    try:
        return _cached_dense(shape, dtype)  # type: ignore[arg-type]
    except TypeError:  # A list cannot be a cache key.
        return _cached_dense(read_shape(shape), element_type(dtype))


def strided(shape: ShapeLike, dtype: DTypeLike, strides: Sequence[int] | None) -> Layout:
    plain = dense(shape, dtype)
    if strides is None:
        return plain
    if len(strides) != len(plain.shape):
        raise InputError(f"{plain} needs {len(plain.shape)} strides, not {tuple(strides)}.")
    steps = zip(plain.shape, strides, plain.strides, strict=True)
    if not plain.size or all(n == 1 or given == packed for n, given, packed in steps):
        return plain
    return Layout(plain.shape, plain.dtype, tuple(strides), plain.size, plain.nbytes, False)


@functools.lru_cache(maxsize=4096, typed=True)
def _cached_dense(shape: Any, dtype: Any) -> Layout:
    lengths, element = read_shape(shape), element_type(dtype)
    size, itemsize = math.prod(lengths), element.itemsize
    negative = any(n < 0 for n in lengths)
    if negative or math.prod(n or 1 for n in lengths) * itemsize > _MAX_BYTES:
        raise InputError(
            f"Shape {lengths} asks for {size} elements of {itemsize} bytes: "
            + ("no length may be negative." if negative else "that overflows a 64-bit size.")
        )
    strides = tuple(math.prod(lengths[axis + 1 :]) * itemsize for axis in range(len(lengths)))
    return Layout(lengths, element, strides, size, size * itemsize, True)


def matrix_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes that remain when those of length one are dropped, the last first, down to two."""
    ones = [axis for axis, length in enumerate(shape) if length == 1]
    dropped = ones[::-1][: max(len(shape) - 2, 0)]
    return [axis for axis in range(len(shape)) if axis not in dropped]
