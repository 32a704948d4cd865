"""Who must wait for whom. Nothing here calls a driver; the scheduler's lock guards it all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ferrule.runtime.event import Event, Timeline, latest, timelines_of, unfinished


class Freeze(NamedTuple):
    """Bytes that must not be written while `reader`, a weak reference, is alive."""

    reader: Callable[[], object]
    address: int
    nbytes: int


class History:
    """The last write to some memory, and its last read on every stream.

    If all unfinished accesses are on one stream, `sole` names it. More work on that stream needs
    no wait. This is the usual case, so `Scheduler.submit` tests for it first.
    """

    __slots__ = ("freezes", "inherited", "reads", "sole", "write")

    def __init__(self) -> None:
        self.write: Event | None = None
        self.reads: dict[Timeline, Event] = {}
        self.sole: Timeline | None = None
        self.inherited: Sequence[Event] = ()  # The last writes of histories that were absorbed.
        self.freezes: Sequence[Freeze] = ()

    def before_read(self) -> list[Event]:
        return unfinished([self.write, *self.inherited] if self.write else self.inherited)

    def before_write(self) -> list[Event]:
        """Everything unfinished: what a write, a free or the host must wait for."""
        return self.before_read() + unfinished(self.reads.values())

    def note_read(self, event: Event) -> None:
        timeline = event._timeline
        self.reads = {read._timeline: read for read in unfinished(self.reads.values())}
        self.reads[timeline] = event
        alone = all(access._timeline is timeline for access in self.before_write())
        self.sole = timeline if alone and not self.freezes else None

    def note_write(self, event: Event) -> None:
        # The write has waited for all earlier accesses, so waiting for it covers them too.
        self.write, self.reads, self.inherited = event, {}, ()
        self.sole = None if self.freezes else event._timeline

    def absorb(self, other: History) -> None:
        """Merge in the history of memory that turned out to overlap. No stream has to wait."""
        self.write, self.inherited = None, latest(self.before_read() + other.before_read())
        reads = latest(unfinished([*self.reads.values(), *other.reads.values()]))
        self.reads = {read._timeline: read for read in reads}
        self.freezes = [*self.freezes, *other.freezes]
        timelines = timelines_of([*self.inherited, *reads])
        self.sole = timelines.pop() if len(timelines) == 1 and not self.freezes else None

    def freeze(self, freeze: Freeze) -> None:
        # Clearing `sole` sends every write down the slow path, which checks `is_frozen`.
        self.freezes, self.sole = [*(f for f in self.freezes if f.reader()), freeze], None

    def is_frozen(self, address: int, nbytes: int) -> bool:
        return any(
            f.reader() and f.address < address + nbytes and address < f.address + f.nbytes
            for f in self.freezes
        )
