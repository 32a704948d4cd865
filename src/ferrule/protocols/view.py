"""A strided view of memory, which is what every protocol comes down to."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import InputError

_NUMPY_TYPES = frozenset(map(np.dtype, [*np.typecodes["AllInteger"], "f2", "f4", "f8"]))
SUPPORTED = "8- to 64-bit integers, float16, bfloat16, float32 or float64"
MAX_DIMENSIONS = 32

# DLPack and Arrow number their device types alike.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13


class Place(NamedTuple):
    """Where memory lives: a device type, and which device of that type."""

    kind: int
    ordinal: int = 0

    @property
    def on_host(self) -> bool:
        return self.kind in (CPU, CUDA_HOST)

    def __str__(self) -> str:
        if self.on_host:
            return "host memory"
        if self.kind == CUDA:
            return f"memory of cuda:{self.ordinal}"
        if self.kind == CUDA_MANAGED:
            return "CUDA managed memory"
        return f"memory of device type {self.kind}, which is neither the CPU nor CUDA"


HOST = Place(CPU)


class StridedView(NamedTuple):
    """`pointer` is the address of the first element, and `strides` are in bytes."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    readonly: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        expected = row_major(self.shape, self.dtype.itemsize)
        if self.strides == expected or 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides, expected, strict=True)
        return all(length == 1 or given == packed for length, given, packed in axes)


def byte_span(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """The bytes touched, as offsets from the first element: lowest, and one past highest."""
    low, high = 0, itemsize
    for length, stride in zip(shape, strides, strict=True):
        if length == 0:
            return 0, 0
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high


def row_major(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """The byte strides of a C-contiguous array."""
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length or 1
    return tuple(reversed(strides))


@functools.cache
def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # Slow to load, and seldom needed.

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def element_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` itself, if a device can hold it."""
    if dtype in _NUMPY_TYPES or (is_bfloat16(dtype) and dtype.isnative):
        return dtype
    if not dtype.isnative:
        raise InputError(
            f"found {dtype.name} elements in the other byte order, expected native order; "
            f"convert them with astype('{dtype.name}')"
        )
    raise InputError(f"found elements of type {dtype}, expected {SUPPORTED}; convert them first")


def checked_span(view: StridedView) -> tuple[int, int]:
    """The span of a view that a kernel could read; any other is refused."""
    pointer, shape, strides, dtype, _ = view
    if shape and min(shape) <= 0:
        if min(shape) < 0:
            raise InputError(f"found shape {shape}, expected no negative length")
        return pointer, pointer
    if not pointer:
        raise InputError(f"found a null pointer, expected a buffer for shape {shape}")
    itemsize = dtype.itemsize
    if pointer % itemsize:
        raise InputError(
            f"found the misaligned pointer {pointer:#x}, expected a multiple of {itemsize} "
            f"for {dtype}; copy the data to a new array"
        )
    for length, stride in zip(shape, strides, strict=True):
        if stride % itemsize and length > 1:
            raise InputError(
                f"found the misaligned strides {strides}, expected multiples of {itemsize} bytes "
                f"for {dtype}; copy the data to a new array"
            )
    low, high = byte_span(shape, strides, itemsize)
    start, stop = pointer + low, pointer + high
    if start <= 0 or stop >= 1 << 64:
        raise InputError(
            f"found shape {shape} with strides {strides} at {pointer:#x}, "
            "expected a view that stays inside the address space"
        )
    return start, stop


def of_numpy(array: np.ndarray[Any, Any]) -> StridedView:
    """NumPy's own DLPack export lacks bfloat16, so its arrays are described directly."""
    pointer, readonly = array.__array_interface__["data"]
    return StridedView(pointer, array.shape, array.strides, element_type(array.dtype), readonly)
