"""An array over another library's memory, and the end of its use."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import cast

from ferrule.driver.protocol import CudaSharing
from ferrule.errors import InputError, OwnershipError
from ferrule.protocols.view import CUDA, CUDA_MANAGED, HOST, Place, StridedView, checked_span
from ferrule.runtime.allocation import Allocation, Memory
from ferrule.runtime.array import (
    Array,
    as_lease,
)
from ferrule.runtime.event import Event, Timeline, latest, timelines_of
from ferrule.runtime.layout import strided
from ferrule.runtime.lifecycle import StreamState
from ferrule.runtime.retirement import Retirement
from ferrule.runtime.scheduler import Scheduler
from ferrule.runtime.stream import Stream, state_of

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


class ForeignMemory(Memory):
    """Another library's memory. `release` is called once, after the last work on it."""

    def __init__(
        self, state: StreamState, start: int, stop: int, release: Callable[[], object]
    ) -> None:
        super().__init__(state.scheduler, start, stop - start)
        self.producer_stream: int | None = None  # Must be made to wait for our last use.
        self._overlaps = state.overlaps
        self._release: Callable[[], object] | None = release
        state.scheduler.retirement.live.add(self)

    def retire(self, retirement: Retirement) -> None:
        super().retire(retirement)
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
        release, self._release = self._release, None
        if release is not None:
            release()


class Closer:
    """Closes a lease. A view of our own array has no producer, and only gets the event."""

    __slots__ = ("_allocation", "_event", "_leased", "_lock", "_scheduler", "_timeline")

    def __init__(
        self, state: StreamState, allocation: Allocation, leased: ForeignMemory | None
    ) -> None:
        self._scheduler, self._timeline = state.scheduler, state.timeline
        self._allocation: Allocation | None = allocation
        self._leased = leased
        self._lock = threading.Lock()

    def __call__(self) -> Event:
        with self._lock:
            if self._allocation is not None:
                self._event = self._close(self._allocation)
                self._allocation = self._leased = None
            return self._event

    def _close(self, allocation: Allocation) -> Event:
        scheduler, leased = self._scheduler, self._leased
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
        event = _after_all(scheduler, events, self._timeline)
        # A consumer of an export holds the allocation, which retires the memory when it goes.
        if leased is not None and not leased.exported:
            scheduler.retirement.drop(leased)
        return event


def _after_all(scheduler: Scheduler, events: list[Event], home: Timeline) -> Event:
    """An event after all of `events`. A stream waits only if they are on several streams."""
    if not events:
        return scheduler.last_event(home, back=home.issued)
    timelines = timelines_of(events)
    if len(timelines) == 1:
        return latest(events)[0]
    with scheduler.lock:
        joiner = next(t for t in (home, *timelines, *scheduler.timelines) if not t.closed)
    return scheduler.submit(joiner, (), (), events, None)


def lease(
    stream: Stream,
    view: StridedView,
    release: Callable[[], object],
    arrival: Event | None,
    producer_stream: int | None = None,
) -> Array:
    """An array over `view`, whose values are there after `arrival`.

    `release` is called exactly once: after the last work on the array, or now if it is refused.
    """
    state = state_of(stream)
    scheduler = state.scheduler
    try:
        start, stop = checked_span(view)
        layout = _layout_of(view.shape, view.dtype, view.strides)
        with scheduler.lock:
            scheduler.check(state.timeline)
            leased = ForeignMemory(state, start, stop, release)
            leased.producer_stream = producer_stream
            allocation = Allocation(leased)
            if arrival is not None:
                leased.history.note_write(arrival)
            state.overlaps.add(allocation)
    except BaseException:
        release()
        raise
    array = Array(stream.device, allocation, view.pointer, layout, view.readonly)
    return as_lease(array, Closer(state, allocation, leased))
