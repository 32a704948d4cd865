"""A cap on the memory that a group of streams holds."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ferrule.errors import BudgetError
from ferrule.runtime.event import Event, Timeline, timelines_of, unfinished, wait_all
from ferrule.runtime.retirement import Retirement
from ferrule.runtime.sizes import format_bytes, parse_bytes

if TYPE_CHECKING:
    from ferrule.runtime.stream import Stream


class Usage(NamedTuple):
    used: int
    peak: int


@dataclass(eq=False)
class PendingFree:
    """Bytes that were given back, but that running work may still touch."""

    account: Account
    nbytes: int
    events: list[Event]
    barrier: Callable[[], None] | None  # If set, the bytes are held until this has run.


class Budget:
    """Caps the bytes that its streams hold together: `device.stream(budget=Budget("2GiB"))`.

    Memory is charged from its allocation until the last work on it is done. A request that fits
    once such work is done waits for it, so whether it succeeds never depends on timing.
    """

    _lock = threading.Lock()  # Shared by all budgets. Taken after a scheduler's, never before.

    def __init__(self, limit: int | str) -> None:
        self._limit = parse_bytes(limit)
        self._used = 0
        self._peak = 0
        self._pending: list[PendingFree] = []
        self._late: deque[PendingFree] = deque()  # From finalizers that found the lock taken.
        self._accounts: weakref.WeakSet[Account] = weakref.WeakSet()

    @property
    def limit(self) -> int:
        return self._limit

    @property
    def used(self) -> int:
        self._refresh()
        return self._used

    @property
    def peak(self) -> int:
        return self._peak

    def usage(self) -> dict[Stream, Usage]:
        """Current and peak bytes, by the stream that allocated them, while it exists."""
        self._refresh()
        with self._lock:
            pairs = [(a.stream(), Usage(a.used, a.peak)) for a in self._accounts]
        return {stream: usage for stream, usage in pairs if stream is not None}

    def __repr__(self) -> str:
        return f"<Budget {format_bytes(self._used)} of {format_bytes(self._limit)}>"

    def _refresh(self) -> None:
        with self._lock:
            retirements = {account.retirement for account in self._accounts}
        for retirement in retirements:
            retirement.collect()
        self._poll()

    def _poll(self) -> None:
        with self._lock:
            events = unfinished(event for free in self._pending for event in free.events)
        for timeline in timelines_of(events):
            with timeline.scheduler.lock:
                if not timeline.scheduler.refusal:
                    timeline.scheduler.poll(timeline)
        with self._lock:
            self._settle()

    def _settle(self) -> None:
        while self._late:
            self._pending.append(self._late.popleft())
        for free in self._pending:
            if free.barrier is None and not unfinished(free.events):
                self._discharge(free, free.nbytes)
        self._pending = [free for free in self._pending if free.nbytes]

    def _discharge(self, free: PendingFree, nbytes: int) -> None:
        free.nbytes -= nbytes
        free.account.used -= nbytes
        self._used -= nbytes


class Account:
    """One stream's share of a budget."""

    def __init__(
        self, budget: Budget, stream: Stream, timeline: Timeline, retirement: Retirement
    ) -> None:
        self.budget = budget
        self.stream = weakref.ref(stream)
        self.timeline, self.retirement = timeline, retirement
        self.used = 0
        self.peak = 0
        with budget._lock:
            budget._accounts.add(self)

    def charge(self, nbytes: int) -> None:
        """Called without a scheduler's lock, because it may wait."""
        budget = self.budget
        if self._try_charge(nbytes, reuse_only=True):
            return
        budget._poll()
        while not self._try_charge(nbytes):
            budget._refresh()
            with budget._lock:
                live = budget._used - sum(free.nbytes for free in budget._pending)
                fits = budget._used + nbytes <= budget._limit
                oldest = None if fits or not budget._pending else budget._pending[0]
            if live + nbytes > budget._limit:
                raise BudgetError(
                    f"Allocating {nbytes:,} bytes ({format_bytes(nbytes)}) would pass the budget's "
                    f"limit of {budget._limit:,} bytes, of which {live:,} are in use. "
                    "Close some arrays, or raise the limit."
                )
            if oldest is not None:
                wait_all(oldest.events)
                if barrier := oldest.barrier:
                    barrier()

    def credit(
        self, nbytes: int, events: list[Event], barrier: Callable[[], None] | None = None
    ) -> PendingFree:
        """Give bytes back once `events` are done and the result's `barrier` has been cleared."""
        free = PendingFree(self, nbytes, events, barrier)
        with self.budget._lock:
            if events or barrier:
                self.budget._pending.append(free)
            else:
                self.budget._discharge(free, nbytes)
        return free

    def credit_from_finalizer(self, nbytes: int) -> None:
        """`credit` for a caller whose own thread may hold the lock."""
        if self.budget._lock.locked():
            self.budget._late.append(PendingFree(self, nbytes, [], None))
        else:
            self.credit(nbytes, [])

    def _try_charge(self, nbytes: int, reuse_only: bool = False) -> bool:
        """`reuse_only` refuses to raise the peak while frees are pending: they may be done."""
        budget, timeline = self.budget, self.timeline
        with budget._lock:
            if budget._pending:
                budget._settle()
            # A stream runs in order, so what it freed earlier can be reused without a wait.
            reusable = [
                free
                for free in budget._pending
                if free.barrier is None and all(e._timeline is timeline for e in free.events)
            ]
            reused = min(nbytes, sum(free.nbytes for free in reusable))
            ceiling = budget._peak if reuse_only and budget._pending else budget._limit
            if budget._used + nbytes - reused > ceiling:
                return False
            for free in reusable:
                taken = min(free.nbytes, reused)
                budget._discharge(free, taken)
                reused -= taken
            budget._used += nbytes
            budget._peak = max(budget._peak, budget._used)
            self.used += nbytes
            self.peak = max(self.peak, self.used)
        return True


def budgets_are_locked() -> bool:
    return Budget._lock.locked()


if hasattr(os, "register_at_fork"):  # The thread that holds the lock may not exist in the child.
    os.register_at_fork(after_in_child=lambda: setattr(Budget, "_lock", threading.Lock()))
