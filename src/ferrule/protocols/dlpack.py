"""DLPack 1.x and its unversioned predecessor, after `dlpack.h` and the array API standard."""

import ctypes
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import InputError
from ferrule.protocols import capsule
from ferrule.protocols.view import (
    MAX_DIMENSIONS,
    SUPPORTED,
    Place,
    StridedView,
    bfloat16,
    checked_span,
    is_bfloat16,
    row_major,
)

VERSION = (1, 1)
NO_SYNC, LEGACY_STREAM = -1, 1

_VERSIONED, _USED_VERSIONED = b"dltensor_versioned", b"used_dltensor_versioned"
_LEGACY, _USED_LEGACY = b"dltensor", b"used_dltensor"
_READ_ONLY, _IS_COPIED = 1, 2

# DLTensor: data, device (type, id), ndim, dtype (code, bits, lanes), shape, strides, byte_offset.
_TENSOR = struct.Struct("PiiiBBHPPQ")
# DLManagedTensorVersioned before its DLTensor: version (major, minor), context, deleter, flags.
_HEADER = struct.Struct("IIPPQ")
# DLManagedTensor after its DLTensor: context, deleter.
_TRAILER = struct.Struct("PP")
# DLPackExchangeAPI: version (major, minor), an older table, then five functions.
_EXCHANGE, _EXCHANGE_NAME = struct.Struct("IIPPPPPP"), b"dlpack_exchange_api"
_Managed = ctypes.c_char * (_HEADER.size + _TENSOR.size)
_Lengths = ctypes.c_int64 * MAX_DIMENSIONS

_CODE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_DTYPES: dict[tuple[int, int], np.dtype[Any]] = {
    **{(0, bits): np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
_BFLOAT16 = (4, 16)
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def place_of(producer: Any) -> Place:
    kind, ordinal = producer.__dlpack_device__()
    return Place(int(kind), int(ordinal))


def _is_lazily_negated(producer: Any) -> bool:
    """PyTorch can negate a view by a flag, which it drops on export without a word."""
    return hasattr(producer, "is_neg") and producer.is_neg() is True


def take(producer: Any, stream: int | None) -> tuple[StridedView, Place, capsule.Claim]:
    """Ask for a tensor that is ready on `stream`, and take over the duty to delete it."""
    if _is_lazily_negated(producer):
        raise InputError("its memory holds the negated values; pass its resolve_neg()")
    try:
        try:
            held = producer.__dlpack__(stream=stream, max_version=VERSION, copy=False)
        except TypeError:  # Producers from before DLPack 1.0 know only `stream`, and never copy.
            held = producer.__dlpack__(stream=stream)
    except BufferError as error:
        raise InputError(f"the producer cannot share its memory: {error}") from error
    return consume(held)


class _Exchange(NamedTuple):
    export: Callable[..., int]
    current_stream: Callable[..., int]


@lru_cache(maxsize=64)
def _exchange_of(kind: Any) -> _Exchange | None:
    """A type's own table of C functions. A subclass may mean something else by its tensors."""
    table = vars(kind).get("__dlpack_c_exchange_api__")
    if table is None or not capsule.is_named(table, _EXCHANGE_NAME):
        return None
    raw = ctypes.string_at(capsule.address_in(table, _EXCHANGE_NAME), _EXCHANGE.size)
    major, _, _, _, export, _, _, current_stream = _EXCHANGE.unpack(raw)
    if major != VERSION[0]:
        return None
    result, out = ctypes.c_int, ctypes.POINTER(ctypes.c_void_p)
    return _Exchange(
        ctypes.PYFUNCTYPE(result, ctypes.py_object, out)(export),
        ctypes.PYFUNCTYPE(result, ctypes.c_int, ctypes.c_int32, out)(current_stream),
    )


def take_unordered(producer: Any) -> tuple[StridedView, Place, capsule.Claim, int | None] | None:
    """`take` through the C exchange table, which is many times faster but orders nothing.

    Also returns the CUDA stream that the caller must wait for. None means: use `take`, which has
    the producer's own checks and messages.
    """
    kind: type = type(producer)
    exchange = _exchange_of(kind)
    if (
        exchange is None
        or getattr(producer, "requires_grad", False)
        or _is_lazily_negated(producer)
    ):
        return None
    tensor, stream = ctypes.c_void_p(), ctypes.c_void_p()
    try:
        exchange.export(producer, tensor)
    except (BufferError, RuntimeError, TypeError):
        return None
    if not tensor.value:
        return None
    view, place, claim = _open(tensor.value, versioned=True)
    if place.on_host:
        return view, place, claim, None
    exchange.current_stream(*place, stream)
    return view, place, claim, stream.value or LEGACY_STREAM


def consume(held: object) -> tuple[StridedView, Place, capsule.Claim]:
    """Open a capsule. From here on its deleter is ours to call, after a refusal too."""
    versioned = bool(capsule.is_named(held, _VERSIONED))
    address = capsule.address_in(held, _VERSIONED if versioned else _LEGACY)
    capsule.rename(held, _USED_VERSIONED if versioned else _USED_LEGACY)
    return _open(address, versioned)


def _open(address: int, versioned: bool) -> tuple[StridedView, Place, capsule.Claim]:
    managed = _Managed.from_address(address)
    if versioned:
        major, minor, _, deleter, flags = _HEADER.unpack_from(managed)
        tensor_at = _HEADER.size
    else:
        _, deleter = _TRAILER.unpack_from(managed, _TENSOR.size)
        (major, minor), flags, tensor_at = VERSION, 0, 0
    claim = capsule.Claim(deleter, address)
    try:
        if major != VERSION[0]:
            raise InputError(
                f"found DLPack version {major}.{minor}, expected {VERSION[0]}.x; upgrade ferrule"
            )
        if flags & _IS_COPIED:
            raise InputError("the producer made a copy, expected its own memory")
        view, place = _describe(_TENSOR.unpack_from(managed, tensor_at), bool(flags & _READ_ONLY))
    except BaseException:
        claim.release()
        raise
    return view, place, claim


def _describe(tensor: tuple[int, ...], readonly: bool) -> tuple[StridedView, Place]:
    data, kind, ordinal, ndim, code, bits, lanes, shape_at, strides_at, offset = tensor
    dtype = bfloat16() if (code, bits) == _BFLOAT16 else _DTYPES.get((code, bits))
    if dtype is None or lanes != 1:
        name = _CODE_NAMES.get(code, f"DLPack type {code}")
        raise InputError(
            f"found elements of {name} ({bits} bits{f', {lanes} lanes' if lanes != 1 else ''}), "
            f"expected {SUPPORTED}; convert them first"
        )
    if not 0 <= ndim <= MAX_DIMENSIONS:
        raise InputError(f"found {ndim} dimensions, expected 0 to {MAX_DIMENSIONS}")
    if ndim and not shape_at:
        raise InputError(f"found no shape, expected {ndim} lengths")
    itemsize = bits // 8
    shape = tuple(_Lengths.from_address(shape_at)[:ndim]) if ndim else ()
    if strides_at:
        strides = tuple([step * itemsize for step in _Lengths.from_address(strides_at)[:ndim]])
    else:
        strides = row_major(shape, itemsize)
    return StridedView(data and data + offset, shape, strides, dtype, readonly), Place(
        kind, ordinal
    )


class _Carrier:
    """Makes NumPy describe any memory, as unsigned integers, and hold `owner` meanwhile."""

    def __init__(self, view: StridedView, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            # An empty view has no address, but NumPy wants one.
            "data": (view.pointer or view.dtype.itemsize, view.readonly),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": np.dtype(f"u{view.dtype.itemsize}").str,
        }


def read_host(producer: Any) -> np.ndarray[Any, Any]:
    """A host tensor as NumPy's view of it. `np.from_dlpack` would refuse bfloat16."""
    view, _, claim = take(producer, None)
    checked_span(view)
    return np.asarray(_Carrier(view, claim)).view(view.dtype)


def check(view: StridedView, *, versioned: bool) -> None:
    """Refuse an export that would lose the read-only flag."""
    if view.readonly and not versioned:
        raise BufferError(
            "The array is read-only, which DLPack can say only from version 1.0. "
            "Pass max_version=(1, 0) or copy=True, or export a copy: stream.upload(array)."
        )


def export(
    view: StridedView, place: Place, owner: object, *, versioned: bool, copied: bool
) -> object:
    """A capsule that holds `owner` until the consumer calls the deleter, or drops it unused.

    A deleter may run on any thread, during an exception or after the interpreter has gone, and a
    ctypes callback survives only the first. So NumPy makes the capsule, with its destructor and
    deleter written in C, and we fill in the device and the element type.
    """
    held = np.asarray(_Carrier(view, owner)).__dlpack__(max_version=VERSION if versioned else None)
    managed = _Managed.from_address(capsule.address_in(held, _VERSIONED if versioned else _LEGACY))
    tensor_at = _HEADER.size if versioned else 0
    _, _, _, ndim, _, _, _, shape_at, strides_at, _ = _TENSOR.unpack_from(managed, tensor_at)
    data = view.pointer if view.size else 0
    element = (*(_BFLOAT16 if is_bfloat16(view.dtype) else _CODES[view.dtype]), 1)
    _TENSOR.pack_into(managed, tensor_at, data, *place, ndim, *element, shape_at, strides_at, 0)
    if versioned and copied:
        *header, flags = _HEADER.unpack_from(managed)
        _HEADER.pack_into(managed, 0, *header, flags | _IS_COPIED)
    return held
