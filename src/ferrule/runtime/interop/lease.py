"""An array over another library's memory, and the end of its use."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from ferrule.driver.protocol import CudaSharing
from ferrule.errors import InputError, OwnershipError
from ferrule.protocols.view import CUDA, CUDA_MANAGED, HOST, Place, View, checked_span
from ferrule.runtime.allocation import Allocation, ForeignMemory
from ferrule.runtime.array import Array
from ferrule.runtime.event import Event
from ferrule.runtime.layout import strided

if TYPE_CHECKING:
    from ferrule.runtime.device import Device
    from ferrule.runtime.hazards import Timeline
    from ferrule.runtime.scheduler import Scheduler
    from ferrule.runtime.stream import Stream

_layout_of = lru_cache(maxsize=1024)(strided)


def cuda_driver(scheduler: Scheduler) -> CudaSharing:
    return cast(CudaSharing, scheduler.driver)


def home_of(scheduler: Scheduler) -> Place:
    driver = scheduler.driver
    return Place(CUDA, driver.ordinal) if driver.kind == "cuda" else HOST


def check_place(scheduler: Scheduler, place: Place) -> None:
    """Refuse memory that this device's kernels cannot read."""
    driver = scheduler.driver
    if driver.kind == "cpu":
        if place.on_host:
            return
    elif place == (CUDA, driver.ordinal) or place.kind == CUDA_MANAGED:
        return
    if place.on_host:
        way_out = "copy it with stream.upload or ferrule.pack"
    elif place.kind == CUDA:
        way_out = f"use Device('cuda:{place.ordinal}'), or move the data"
    else:
        way_out = "move the data"
    raise InputError(f"found {place}, expected {home_of(scheduler)}; {way_out}")


class _Leased(ForeignMemory):
    def __init__(
        self, device: Device, start: int, stop: int, release: Callable[[], object]
    ) -> None:
        self._overlaps = device._overlaps
        self.producer_stream: int | None = None  # Has yet to be told that we are done.
        super().__init__(device._scheduler, start, stop - start, release)

    def retire(self) -> None:
        super().retire()
        if not self.scheduler.refusal:
            self.hold_producer(self.history.before_write())

    def hold_producer(self, events: list[Event]) -> None:
        """Under the lock: make the producer's stream wait for `events`."""
        address, self.producer_stream = self.producer_stream, None
        if address is not None and events:
            self.scheduler.call(self.scheduler.insert_foreign_waits, address, events)

    def release(self) -> None:
        self._overlaps.remove(self)
        if self.exported and self.scheduler.driver.kind == "cuda":
            self.scheduler.driver.synchronize_context()
        super().release()


class Closer:
    """Closes a lease. A view of our own array has no producer, and only gets the event."""

    __slots__ = ("_allocation", "_event", "_lock", "_timeline", "leased")

    def __init__(self, stream: Stream, allocation: Allocation, leased: _Leased | None) -> None:
        self._timeline = stream._timeline
        self._allocation: Allocation | None = allocation
        self.leased = leased
        self._lock = threading.Lock()

    def __call__(self) -> Event:
        with self._lock:
            if self._allocation is not None:
                self._event = self._close(self._allocation)
                self._allocation = self.leased = None
            return self._event

    def _close(self, allocation: Allocation) -> Event:
        scheduler, leased = self._timeline.scheduler, self.leased
        with scheduler.lock:
            events = [] if scheduler.refusal else allocation.history.before_write()
            if leased is not None:
                if leased.external_uses:
                    raise OwnershipError(
                        "A lease cannot be closed inside an external block that uses it: the "
                        "other library's work is not in order yet. Close it after the block."
                    )
                allocation.gate = None
                leased.hold_producer(events)
        event = _after_all(events, self._timeline)
        # A consumer of an export holds the allocation, which retires the memory when it goes.
        if leased is not None and not leased.exported:
            scheduler.retirement.drop(leased)
        return event


def _after_all(events: list[Event], home: Timeline) -> Event:
    """One event for many, if possible without making any stream wait."""
    scheduler = home.scheduler
    if not events:
        return scheduler.last_event(home, back=home.issued)
    timelines = {event._timeline for event in events}
    if len(timelines) == 1:
        return max(events, key=lambda event: event._number)
    with scheduler.lock:
        joiner = next(t for t in (home, *timelines, *scheduler.timelines) if not t.closed)
    return scheduler.submit(joiner, (), (), events, None)


def lease(
    stream: Stream,
    view: View,
    release: Callable[[], object],
    arrival: Event | None,
    producer_stream: int | None = None,
) -> Array:
    """An array over `view`, whose values are there after `arrival`.

    `release` is called exactly once: after the last work on the array, or now if it is refused.
    """
    device, scheduler = stream._device, stream._scheduler
    try:
        start, stop = checked_span(view)
        layout = _layout_of(view.shape, view.dtype, view.strides)
        with scheduler.lock:
            scheduler.check(stream._timeline)
            leased = _Leased(device, start, stop, release)
            leased.producer_stream = producer_stream
            allocation = Allocation(leased)
            if arrival is not None:
                leased.history.note_write(arrival)
            device._overlaps.add(allocation)
    except BaseException:
        release()
        raise
    array = Array(device, allocation, view.pointer, layout, view.readonly)
    array._closer = Closer(stream, allocation, leased)
    return array
