"""The one path by which work reaches a driver, and the ways to wait for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from ferrule.driver.protocol import Driver, Handle
from ferrule.errors import ClosedError, DeviceError, FerruleError, OutOfMemoryError
from ferrule.runtime.event import Event, Timeline
from ferrule.runtime.failures import attach, attempt, raise_all
from ferrule.runtime.hazards import History
from ferrule.runtime.retirement import Retirement

T = TypeVar("T")

# The host may run this many operations ahead of a stream. It bounds the events that exist.
MAX_IN_FLIGHT = 16384
# Finished driver events are reused. With this many spares, a launch seldom has to poll for more.
_SPARE_EVENTS = 128

# Broken devices. Work may still be running on them, so nothing that they hold is ever freed.
_leaked: list[Scheduler] = []


class Operand(Protocol):
    """Memory that work reads or writes: the part of an `Allocation` that `submit` uses."""

    gate: Scheduler | None
    history: History

    def admit(self, scheduler: Scheduler) -> None: ...
    def check_unfrozen(self) -> None: ...


class Scheduler:
    """Orders the work of one `Device`.

    One lock guards every timeline and history. It is not held while waiting for the device, with
    one exception: work that was queued but got no event is drained before anyone else may look.
    """

    def __init__(self, driver: Driver, label: str) -> None:
        self.driver = driver
        self.label = label
        self.lock = threading.Lock()
        self.timelines: dict[Timeline, None] = {}
        self.retirement = Retirement(self)
        self.refusal: tuple[type[FerruleError], str] | None = None
        self.fault: BaseException | None = None
        self.released = False  # Closed, drained, and its streams and pool are gone.
        self.spare_events: list[Handle] = []
        # How many threads wait for each driver event, by id. It is not reused until none does.
        self._watchers: dict[int, int] = {}
        self._held_back: dict[int, Handle] = {}

    def check(self, timeline: Timeline | None = None) -> None:
        if self.refusal:
            kind, message = self.refusal
            raise kind(message) from self.fault
        if timeline is not None and timeline.closed:
            raise ClosedError(
                f"{timeline.name} of {self.label} is closed. Make another with device.stream()."
            )

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` with the device selected."""
        previous = self.driver.select()
        try:
            result = function(*arguments)
        except BaseException as error:
            self._restore_after(error, previous)
            raise
        if previous is not None:
            self.driver.restore(previous)
        return result

    def submit(
        self,
        timeline: Timeline,
        reads: Sequence[Operand],
        writes: Sequence[Operand],
        after: Sequence[Event],
        work: Callable[..., object] | None,
        *arguments: Any,
    ) -> Event:
        """Queue `work(stream handle, *arguments)` behind all that it conflicts with.

        `work` runs under the lock, with the device selected, and must only queue.
        """
        driver, spare = self.driver, self.spare_events
        with self.lock:
            if self.refusal or timeline.closed:
                self.check(timeline)
            alone = not after
            for allocation in reads:
                if allocation.gate is not self or allocation.history.sole is not timeline:
                    alone = False
            for allocation in writes:
                if allocation.gate is not self or allocation.history.sole is not timeline:
                    alone = False
            if not alone:
                after = self._dependencies(timeline, reads, writes, after)

            previous = driver.select()
            queued = False
            try:
                for earlier in after:
                    driver.wait_event(timeline.handle, earlier._timeline.mark(earlier))
                    timeline.awaited[earlier._timeline] = earlier._number
                if not spare:
                    self._replenish(timeline)
                queued = True
                if work is not None:
                    work(timeline.handle, *arguments)
                driver.record_event(timeline.handle, spare[-1])
                timeline.marks.append(spare.pop())
                event = Event()
                event._timeline = timeline
                event._number = timeline.issued = timeline.issued + 1
                if alone:
                    for allocation in reads:
                        allocation.history.reads[timeline] = event
                    for allocation in writes:
                        allocation.history.write = event
                else:
                    for allocation in reads:
                        allocation.history.note_read(event)
                    for allocation in writes:
                        allocation.history.note_write(event)
            except BaseException as error:
                if queued and not isinstance(error, OutOfMemoryError):
                    self._drain_unrecorded(timeline, error)
                self._restore_after(error, previous)
                raise
            if previous is not None:
                driver.restore(previous)
        if not spare or self.retirement.dropped:
            self._tidy(timeline)
        return event

    def order_foreign(self, address: int, events: Iterable[Event]) -> None:
        """Make another library's stream wait for `events`, on the device."""
        with self.lock:
            self.check()
            self.call(self.insert_foreign_waits, address, events)

    def insert_foreign_waits(self, address: int, events: Iterable[Event]) -> None:
        """`order_foreign` for a caller that holds the lock and has selected the device."""
        stream = self.driver.import_stream(address)
        for event in events:
            if event._number > event._timeline.completed:
                self.driver.wait_event(stream, event._timeline.mark(event))

    def last_event(self, timeline: Timeline, back: int = 0) -> Event:
        event = Event()
        event._timeline, event._number = timeline, timeline.issued - back
        return event

    def poll(self, timeline: Timeline) -> None:
        """Under the lock: learn how far a stream has got."""
        if timeline.marks:
            self._advance(timeline, timeline.completed + self.call(self._count_done, timeline))

    def is_done(self, event: Event) -> bool:
        timeline = event._timeline
        try:
            with self.lock:
                if not self._is_pending(event):
                    return True
                if not self.call(self.driver.query_event, timeline.mark(event)):
                    return False
                self._advance(timeline, event._number)
        except DeviceError as error:
            if not self.refusal:
                self.drain_after(error, timeline)
            raise
        self._collect_finished()
        return True

    def wait(self, event: Event) -> None:
        timeline = event._timeline
        with self.lock:
            mark = timeline.mark(event) if self._is_pending(event) else None
            if mark is not None:
                self._watchers[id(mark)] = self._watchers.get(id(mark), 0) + 1
        if mark is not None:
            reached = 0
            try:
                self.call(self.driver.synchronize_event, mark)
                reached = event._number
            except DeviceError as error:
                self.drain_after(error, timeline)
                raise
            finally:
                with self.lock:
                    self._unwatch(mark)
                    self._advance(timeline, reached)
        self._collect_finished()

    def drain(self, timeline: Timeline, cause: BaseException | None = None) -> list[BaseException]:
        """Wait for all that is on a stream, recorded or not. Returns what failed on the way."""
        errors: list[BaseException] = []
        with self.lock:
            if timeline.destroyed:
                return errors
            issued, reached = timeline.issued, 0
            timeline.users += 1
        try:
            if self._synchronize(timeline, errors):
                reached = issued
            else:
                self._break(cause or errors[0])
        finally:
            with self.lock:
                timeline.users -= 1
                self._advance(timeline, reached)
        return errors

    def drain_after(self, error: BaseException, timeline: Timeline) -> None:
        """Let nothing queued outlive `error`, which then carries any further failures."""
        try:
            attach(error, self.drain(timeline, error))
        except BaseException:  # Interrupted: the work may be running still.
            self._break(error)
            raise

    def drain_all(self) -> list[BaseException]:
        with self.lock:
            timelines = list(self.timelines)
        return [error for timeline in timelines for error in self.drain(timeline)]

    def synchronize(self, timeline: Timeline) -> None:
        self.check(timeline)
        raise_all(self.drain(timeline))
        self._collect_finished()

    def _dependencies(
        self,
        timeline: Timeline,
        reads: Sequence[Operand],
        writes: Sequence[Operand],
        after: Sequence[Event],
    ) -> list[Event]:
        events = list(after)
        for allocation in reads:
            allocation.admit(self)
            events += allocation.history.before_read()
        for allocation in writes:
            allocation.admit(self)
            allocation.check_unfrozen()
            events += allocation.history.before_write()
        return timeline.missing(events)

    def _is_pending(self, event: Event) -> bool:
        pending = event._number > event._timeline.completed
        # The events of a device that was closed in good order still answer.
        if self.refusal and (self.fault or self.refusal[0] is not ClosedError):
            self.check()
        return pending

    def _synchronize(self, timeline: Timeline, errors: list[BaseException]) -> bool:
        driver, previous = self.driver, None
        try:
            previous = driver.select()
        except Exception as error:  # The stream may be usable all the same.
            errors.append(error)
        try:
            return attempt(errors, driver.synchronize_stream, timeline.handle) or attempt(
                errors, driver.synchronize_context
            )
        finally:
            if previous is not None:
                attempt(errors, driver.restore, previous)

    def _drain_unrecorded(self, timeline: Timeline, error: BaseException) -> None:
        errors: list[BaseException] = []
        drained = False
        try:
            drained = self._synchronize(timeline, errors)
        finally:
            attach(error, errors)
            if drained:
                # An interrupt may have come between taking an event and counting it.
                timeline.issued = timeline.completed + len(timeline.marks)
                self._advance(timeline, timeline.issued)
            else:
                self._break(error)

    def _break(self, cause: BaseException) -> None:
        if self.fault is None:
            self.fault = cause
            _leaked.append(self)
            if not self.refusal:
                self.refusal = (
                    DeviceError,
                    f"{self.label} is broken, and its memory will not be freed. Restart the "
                    f"process to use it again. The first failure: {cause or type(cause).__name__}",
                )

    def _restore_after(self, error: BaseException, previous: Handle) -> None:
        errors: list[BaseException] = []
        if previous is not None and not attempt(errors, self.driver.restore, previous):
            attach(error, errors)

    def _count_done(self, timeline: Timeline) -> int:
        marks, query = timeline.marks, self.driver.query_event
        if query(marks[-1]):
            return len(marks)
        low, high = 0, len(marks) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if query(marks[middle]) else (low, middle)
        return low

    def _advance(self, timeline: Timeline, number: int) -> None:
        count = number - timeline.completed
        if count > 0:
            finished = timeline.marks[:count]
            timeline.marks, timeline.completed = timeline.marks[count:], number
            if self._watchers:
                self._held_back.update((id(m), m) for m in finished if id(m) in self._watchers)
                finished = [mark for mark in finished if id(mark) not in self._watchers]
            self.spare_events += finished

    def _unwatch(self, mark: Handle) -> None:
        self._watchers[id(mark)] -= 1
        if not self._watchers[id(mark)]:
            del self._watchers[id(mark)]
            if self._held_back.pop(id(mark), None) is None:
                return
            if self.released:
                self.call(self.driver.destroy_event, mark)
            else:
                self.spare_events.append(mark)

    def _replenish(self, timeline: Timeline) -> None:
        for other in self.timelines:
            self.poll(other)
        # The stock grows with use, so that a short program makes few events.
        while len(self.spare_events) <= min(timeline.issued // 2, _SPARE_EVENTS):
            self.spare_events.append(self.driver.create_event(False))

    def _tidy(self, timeline: Timeline) -> None:
        self.retirement.collect(poll=not self.spare_events)
        if len(timeline.marks) > MAX_IN_FLIGHT:
            self.wait(self.last_event(timeline, back=MAX_IN_FLIGHT // 2))

    def _collect_finished(self) -> None:
        if self.retirement.dropped or self.retirement.deferred:
            self.retirement.collect(poll=False)
