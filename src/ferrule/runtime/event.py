"""A stream's numbered operations, and the fixed points between them."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable
from typing import Any, Protocol

from ferrule.driver.protocol import Handle
from ferrule.errors import FerruleError, InputError, OwnershipError


class Tracker(Protocol):
    """The part of the `Scheduler` that the layers below it use: how far the device has got."""

    label: str
    lock: threading.Lock
    refusal: tuple[type[FerruleError], str] | None
    released: bool

    def poll(self, timeline: Timeline) -> None: ...
    def is_done(self, event: Event) -> bool: ...
    def wait(self, event: Event) -> None: ...


class Event:
    """The point just after one operation. Streams return events; you never make one."""

    __slots__ = ("_number", "_timeline")
    _timeline: Timeline
    _number: int

    @property
    def done(self) -> bool:
        """Whether the stream has got here. Never blocks."""
        return self._timeline.scheduler.is_done(self)

    def wait(self) -> None:
        """Block this thread until the stream has got here."""
        self._timeline.scheduler.wait(self)

    def elapsed_ms(self, later: Event) -> float:
        """Milliseconds from this event to `later`, once both are done. Both must be timed."""
        raise InputError(
            f"elapsed_ms needs two timed events, and {self!r} is not one. "
            "Make both with stream.record(timed=True)."
        )

    def __await__(self) -> Generator[Any, None, None]:
        # Polling holds no thread, so cancelling leaves nothing behind and the work goes on.
        import asyncio

        pause = 50e-6
        while not self.done:
            yield from asyncio.sleep(pause).__await__()
            pause = min(2 * pause, 2e-3)

    def __repr__(self) -> str:
        timeline = self._timeline
        state = "done" if self._number <= timeline.completed else "submitted"
        return f"<Event {self._number} of {timeline.name} on {timeline.scheduler.label}, {state}>"


class Timeline:
    """A stream as the scheduler sees it: operations numbered from 1, each followed by an event."""

    def __init__(self, scheduler: Tracker, handle: Handle, name: str, foreign: object) -> None:
        self.scheduler = scheduler
        self.handle = handle
        self.name = name
        self.foreign = foreign  # The wrapped stream, kept alive; None for our own.
        self.issued = 0
        self.completed = 0  # As far as the host has seen.
        self.marks: list[Handle] = []  # The driver's events for completed + 1 to issued.
        self.awaited: dict[Timeline, int] = {}  # How far this stream has waited for others.
        self.closed = False
        self.destroyed = False
        self.users = 0  # Threads that use the handle outside the lock.

    def mark(self, event: Event) -> Handle:
        """The driver's event behind one of this stream's unfinished events."""
        return self.marks[event._number - self.completed - 1]

    def missing(self, events: Iterable[Event]) -> list[Event]:
        """The fewest events that this stream must wait for, to come after all of `events`."""
        latest: dict[Timeline, Event] = {}
        for event in events:
            other = event._timeline
            known = latest[other]._number if other in latest else self.awaited.get(other, 0)
            if other is not self and event._number > max(known, other.completed):
                latest[other] = event
        return list(latest.values())


def unfinished(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if event._number > event._timeline.completed]


def latest(events: Iterable[Event]) -> list[Event]:
    """The last of `events` on each stream."""
    return list({e._timeline: e for e in sorted(events, key=lambda e: e._number)}.values())


def timelines_of(events: Iterable[Event]) -> set[Timeline]:
    return {event._timeline for event in events}


def wait_all(events: Iterable[Event]) -> None:
    for event in events:
        event.wait()


def admit_events(after: Any, scheduler: Tracker, operation: str) -> list[Event]:
    """Check all of a caller's dependencies, before anything is queued."""
    try:
        candidates = iter([after] if isinstance(after, Event) else after)
    except TypeError:
        candidates = iter([after])
    events = list(candidates)
    for event in events:
        if not isinstance(event, Event):
            raise InputError(
                f"{operation} can wait only for ferrule events, not for {type(event).__name__}. "
                "Pass what launch, copy or record returned."
            )
        if event._timeline.scheduler is not scheduler:
            raise OwnershipError(
                f"{operation} on {scheduler.label} was given an event of "
                f"{event._timeline.scheduler.label}. Call its wait() on the host instead."
            )
    return events
