"""Releasing things once their last handle is gone and their last work is done.

A finalizer can run anywhere, even while its own thread holds the scheduler's lock. So finalizers
only append to a deque, and the next call into the runtime does the rest.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from ferrule.runtime.event import Event, Tracker, timelines_of, unfinished
from ferrule.runtime.failures import attempt, warn_all


class Resource:
    """Something that is released exactly once. It must not refer to its `Device`."""

    # If other code holds its address, it is released with its last handle, not with the device.
    outlives_device = False

    def retire(self, retirement: Retirement) -> None:
        """The last handle is gone. Called under the lock, so it must not block."""
        retirement.defer([], self.release)

    def release(self) -> None:
        """No work uses it any more. Called without the lock."""
        raise NotImplementedError


class Retirement:
    def __init__(self, scheduler: Tracker) -> None:
        self._scheduler = scheduler
        self.live: set[Resource] = set()
        self.dropped: deque[Resource] = deque()
        self.deferred: list[tuple[list[Event], Callable[[], object]]] = []

    def drop(self, resource: Resource) -> None:
        """Safe in a finalizer."""
        self.dropped.append(resource)
        if self._scheduler.released:
            self.release_late()

    def defer(self, events: list[Event], action: Callable[[], object]) -> None:
        """Under the lock: run `action`, without the lock, some time after `events` are done."""
        self.deferred.append((events, action))

    def retire_dropped(self, errors: list[BaseException]) -> None:
        """Under the lock."""
        dropped, live = self.dropped, self.live
        while dropped:
            resource = dropped.popleft()
            if resource in live:
                live.remove(resource)
                try:
                    resource.retire(self)
                except Exception as error:
                    errors.append(error)

    def collect(self, poll: bool = True) -> None:
        """Release all that can go without waiting. Failures become warnings."""
        scheduler = self._scheduler
        errors: list[BaseException] = []
        while not scheduler.refusal:
            with scheduler.lock:
                if scheduler.refusal:
                    break
                self.retire_dropped(errors)
                if poll and self.deferred:
                    for timeline in timelines_of(e for events, _ in self.deferred for e in events):
                        attempt(errors, scheduler.poll, timeline)
                ready = self._take_ready()
            while ready:
                attempt(errors, ready.popleft())
            if not self.dropped:  # A release runs foreign code, which may drop more.
                break
        warn_all(errors)

    def finish(self, errors: list[BaseException]) -> None:
        """The device is closed and drained: release all but what outlives it."""
        while True:
            with self._scheduler.lock:
                self.dropped.extend(r for r in list(self.live) if not r.outlives_device)
                self.retire_dropped(errors)
                ready = self._take_ready()
            if not ready:
                break
            while ready:
                attempt(errors, ready.popleft())

    def _take_ready(self) -> deque[Callable[[], object]]:
        ready: deque[Callable[[], object]] = deque()
        waiting = []
        for events, action in self.deferred:
            if unfinished(events):
                waiting.append((events, action))
            else:
                ready.append(action)
        self.deferred = waiting
        return ready

    def release_late(self) -> None:
        # No lock is needed, or safe: nothing else runs on a closed device, and pops are atomic.
        errors: list[BaseException] = []
        while True:
            try:
                resource = self.dropped.popleft()
                self.live.remove(resource)
            except IndexError:
                break
            except KeyError:
                continue
            attempt(errors, resource.release)
        warn_all(errors)
