"""Lending an `Array` to another library."""

from __future__ import annotations

import operator
import weakref
from typing import Any

from ferrule.driver.protocol import Handle
from ferrule.errors import InputError
from ferrule.protocols import arrow_export, cuda_array, dlpack
from ferrule.protocols.view import HOST, Place, StridedView, is_bfloat16, of_numpy
from ferrule.runtime.allocation import Allocation
from ferrule.runtime.array import (
    Array,
    address_of,
    allocation_of,
)
from ferrule.runtime.device import device_state_of
from ferrule.runtime.event import Event, wait_all
from ferrule.runtime.hazards import Freeze
from ferrule.runtime.interop.gather import gather, restrided, span_of
from ferrule.runtime.interop.lease import ForeignMemory, cuda_driver, home_of
from ferrule.runtime.retirement import Resource
from ferrule.runtime.scheduler import Scheduler


def place_of(array: Array) -> Place:
    memory = allocation_of(array).memory
    return HOST if memory.pinned else home_of(memory.scheduler)


def to_dlpack(
    array: Array,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    place = place_of(array)
    wanted = place if dl_device is None else Place(int(dl_device[0]), int(dl_device[1]))
    if wanted != place and (wanted != HOST or copy is False):
        raise BufferError(
            f"The array is in {place}, and {wanted} was asked for"
            + (" with copy=False." if wanted == HOST else ". Only a copy to the host is offered.")
        )
    consumer = _consumer_stream(stream, wanted)
    versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
    if wanted.on_host and (copy or wanted != place):
        values = array.device.streams[0].download(array)
        return dlpack.export(of_numpy(values), HOST, values, versioned=versioned, copied=True)
    if copy:
        array = _copy_of(array)
    view = _view_of(array)
    dlpack.check(view, versioned=versioned)
    allocation, pending = _lend(array, view.readonly)
    if pending and consumer != dlpack.NO_SYNC:
        if place.on_host:
            wait_all(pending)
        else:
            allocation.memory.scheduler.order_foreign(consumer, pending)
    return dlpack.export(view, place, allocation, versioned=versioned, copied=bool(copy))


def to_cuda_array(array: Array) -> tuple[Allocation, dict[str, Any]]:
    # AttributeError makes a consumer that probes with hasattr go on to another protocol.
    if place_of(array).on_host:
        raise AttributeError(f"{array!r} is host memory, so it has no CUDA array interface.")
    if is_bfloat16(array.dtype):
        raise AttributeError("The CUDA array interface has no bfloat16. Use DLPack.")
    view = _view_of(array)
    allocation, pending = _lend(array, view.readonly)
    if not pending:
        return allocation, cuda_array.export(view, None)
    # The stream that is named must live as long as the array. Only the default one surely does.
    allocation.memory.scheduler.order_foreign(dlpack.LEGACY_STREAM, pending)
    return allocation, cuda_array.export(view, dlpack.LEGACY_STREAM)


def to_arrow(array: Array, options: dict[str, object]) -> tuple[object, object]:
    if unknown := [name for name, value in options.items() if value is not None]:
        raise NotImplementedError(f"__arrow_c_device_array__ does not know {unknown}.")
    place, view = place_of(array), _view_of(array)
    arrow_export.check(view)
    reader = _ArrowReader(allocation_of(array))
    _, pending = _lend(array, True, reader)
    event = None
    if place.on_host:
        wait_all(pending)
    elif pending:
        event = reader.signal(pending)
    return arrow_export.export(view, place, event, reader)


def _view_of(array: Array) -> StridedView:
    memory = allocation_of(array).memory
    frozen = memory.history.is_frozen(memory.address, memory.nbytes)
    return StridedView(
        address_of(array), array.shape, array.strides, array.dtype, array.readonly or frozen
    )


def _lend(
    array: Array, readonly: bool, reader: _ArrowReader | None = None
) -> tuple[Allocation, list[Event]]:
    """Mark the memory as known to others. Returns what the consumer must hold, and wait for."""
    allocation = allocation_of(array)
    memory = allocation.memory
    scheduler = memory.scheduler
    with scheduler.lock:
        scheduler.check()
        allocation.admit(scheduler)
        memory.exported = memory.outlives_device = True
        if not isinstance(memory, ForeignMemory):
            device_state_of(array.device).overlaps.add(allocation, until_dropped=True)
        history = allocation.history
        if reader is not None:
            history.freeze(Freeze(weakref.ref(reader), address_of(array), array.nbytes))
        return allocation, history.before_read() if readonly else history.before_write()


def _consumer_stream(stream: Any, place: Place) -> int:
    if stream is None:
        return dlpack.LEGACY_STREAM
    if place.on_host and stream != dlpack.NO_SYNC:
        raise InputError(f"__dlpack__ takes stream=None for host memory, not {stream!r}.")
    address = operator.index(stream)
    if address == 0 or address < dlpack.NO_SYNC:
        raise InputError(
            f"__dlpack__ got stream={address}. It takes None or 1 (the legacy default stream), "
            "2 (the per-thread default stream), a stream's address, or -1 for no ordering."
        )
    return address


def _copy_of(array: Array) -> Array:
    stream = array.device.streams[0]
    if array.contiguous:
        return stream.upload(array)
    if array.ndim == 2:
        gather(stream, copy := stream.empty(array.shape, array.dtype), array)
        return copy
    span, origin = span_of(array)
    return restrided(stream.upload(span), array.shape, array.strides, origin * array.dtype.itemsize)


class _SyncEvent(Resource):
    """An event of its own for a consumer: the scheduler's events are recorded again and again."""

    outlives_device = True

    def __init__(self, scheduler: Scheduler, after: list[Event]) -> None:
        """Under the lock, with the device selected."""
        driver = scheduler.driver
        self.scheduler = scheduler
        # On one of the device's streams, it would also come after unrelated work.
        stream: Handle = driver.create_stream()
        try:
            self.handle = driver.create_event(False)
            scheduler.retirement.live.add(self)
            scheduler.insert_foreign_waits(driver.stream_address(stream), after)
            driver.record_event(stream, self.handle)
        finally:
            driver.destroy_stream(stream)

    def release(self) -> None:
        self.scheduler.call(self.scheduler.driver.destroy_event, self.handle)


class _ArrowReader:
    """Lives exactly as long as a consumer holds the Arrow export."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._event: _SyncEvent | None = None

    def signal(self, after: list[Event]) -> int:
        """The handle of an event that follows `after`."""
        scheduler = self._allocation.memory.scheduler
        with scheduler.lock:
            scheduler.check()
            self._event = scheduler.call(_SyncEvent, scheduler, after)
        return cuda_driver(scheduler).event_address(self._event.handle)

    def __del__(self) -> None:
        if self._event is not None:
            self._event.scheduler.retirement.drop(self._event)
