"""Checked copies between arrays, and between arrays and NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.runtime.array import (
    Array,
    address_of,
    layout_of,
    operand,
    refuse_strides,
)
from ferrule.runtime.event import Event
from ferrule.runtime.lifecycle import StreamState
from ferrule.runtime.staging import Unread


def host_values(values: object, operation: str) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        raise InputError(f"{operation} would lose the mask of a masked array. Use its filled().")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{operation} needs values in host memory, and NumPy cannot read this "
            f"{type(values).__name__} ({error}). For GPU memory, use stream.borrow."
        ) from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def copy(stream: StreamState, target: object, source: object, after: list[Event]) -> Event:
    if isinstance(target, Array):
        if isinstance(source, Array):
            return _copy_on_device(stream, target, source, after)
        if isinstance(source, Unread):
            return _upload_unread(stream, target, source, after)
        return upload(stream, target, host_values(source, "copy"), after)
    if isinstance(target, np.ndarray) and isinstance(source, Array):
        return download(stream, target, source, after)
    raise InputError(
        f"copy cannot go from {type(source).__name__} to {type(target).__name__}. One side must "
        "be a ferrule.Array, and the other a ferrule.Array or a NumPy array."
    )


def upload(stream: StreamState, target: Array, source: NDArray[Any], after: list[Event]) -> Event:
    allocation = operand(stream.scheduler, target, "copy", write=True)
    _check_match(target, source)
    if not target.contiguous:
        refuse_strides(target, "copy")
    if not source.size:
        return stream.scheduler.submit(stream.timeline, (), (), after, None)
    raw = _bytes_of(np.ascontiguousarray(source))
    return stream.staging.upload(stream.timeline, allocation, address_of(target), raw, after)


def _upload_unread(stream: StreamState, target: Array, source: Unread, after: list[Event]) -> Event:
    allocation = operand(stream.scheduler, target, "copy", write=True)
    assert target.contiguous and target.nbytes == source.size > 0
    return stream.staging.upload(stream.timeline, allocation, address_of(target), source, after)


def download(stream: StreamState, target: NDArray[Any], source: Array, after: list[Event]) -> Event:
    allocation = operand(stream.scheduler, source, "copy")
    _check_match(target, source)
    if not target.flags.writeable:
        raise InputError("copy would write to a read-only NumPy array. Pass a writable one.")
    if not source.size:
        return stream.scheduler.submit(stream.timeline, (), (), after, None)
    staging, timeline, layout = stream.staging, stream.timeline, layout_of(source)
    if layout.contiguous and target.flags.c_contiguous:
        return staging.download(timeline, _bytes_of(target), allocation, address_of(source), after)
    low, high = layout.span()
    raw = np.empty(high - low, np.uint8)
    event = staging.download(timeline, raw, allocation, address_of(source) + low, after)
    values = np.ndarray(layout.shape, layout.dtype, raw, -low, layout.strides)
    target[...] = values.reshape(target.shape)
    return event


def start_download(
    stream: StreamState, target: NDArray[Any], source: Array, size: int
) -> list[Callable[[], object]]:
    """Queues contiguous values in parts of `size` bytes. Each result fills its part of `target`."""
    allocation, raw = operand(stream.scheduler, source, "copy"), _bytes_of(target)
    _check_match(target, source)
    assert source.contiguous and target.flags.c_contiguous
    start, address = stream.staging.start_download, address_of(source)
    return [
        start(stream.timeline, raw[at : at + size], allocation, address + at, [])
        for at in range(0, raw.size, size)
    ]


def _copy_on_device(stream: StreamState, target: Array, source: Array, after: list[Event]) -> Event:
    writes = [operand(stream.scheduler, target, "copy", write=True)]
    reads = [operand(stream.scheduler, source, "copy")]
    _check_match(target, source)
    for array in (target, source):
        if not array.contiguous:
            refuse_strides(array, "copy")
    scheduler, nbytes = stream.scheduler, source.nbytes
    distance = abs(address_of(target) - address_of(source))
    if not nbytes or not distance:
        return scheduler.submit(stream.timeline, (), (), after, None)
    if distance < nbytes:  # CUDA leaves a copy between overlapping ranges undefined.
        with _empty_like(stream, source) as between:
            _copy_on_device(stream, between, source, after)
            return _copy_on_device(stream, target, between, [])
    work = scheduler.driver.copy, address_of(target), address_of(source), nbytes
    return scheduler.submit(stream.timeline, reads, writes, after, *work)


def _empty_like(stream: StreamState, array: Array) -> Array:
    allocation = stream.heap.allocate(stream.timeline, array.nbytes, stream.account)
    return Array(array.device, allocation, allocation.memory.address, layout_of(array))


def _check_match(target: Array | NDArray[Any], source: Array | NDArray[Any]) -> None:
    if target.dtype != source.dtype or target.size != source.size:
        raise InputError(
            f"copy: the target is {target.dtype}{list(target.shape)}, but the source is "
            f"{source.dtype}{list(source.shape)}. Element type and length must match; "
            "convert or slice one side first."
        )


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(array).reshape(-1).view(np.uint8)
