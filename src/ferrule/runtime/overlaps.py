"""Gives overlapping leases and exports one history, so that work on them is ordered."""

import weakref
from bisect import bisect_left, bisect_right
from collections import deque
from operator import attrgetter

from ferrule.runtime.allocation import Allocation, Memory

_START, _STOP = attrgetter("start"), attrgetter("stop")


class _Region:
    """A run of addresses that overlapping pieces of memory cover together."""

    __slots__ = ("history", "members", "start", "stop")

    def __init__(self, memory: Memory) -> None:
        self.start, self.stop = memory.address, memory.address + memory.nbytes
        self.history = memory.history
        self.members: dict[Memory, weakref.ref[Allocation]] = {}


class Overlaps:
    """A device's leases and exported arrays, by address. The scheduler's lock guards it."""

    def __init__(self) -> None:
        self._regions: list[_Region] = []  # Sorted and disjoint.
        self._gone: deque[Memory] = deque()

    def add(self, allocation: Allocation, until_dropped: bool = False) -> None:
        """Share a history with all that overlaps, until `remove` or else `until_dropped`."""
        while self._gone:
            self._forget(self._gone.popleft())
        memory, regions = allocation.memory, self._regions
        if not memory.nbytes:
            return
        start, stop = memory.address, memory.address + memory.nbytes
        first = bisect_right(regions, start, key=_STOP)
        last = bisect_left(regions, stop, first, key=_START)
        region = regions[first] if first < last else _Region(memory)
        if memory in region.members:
            return
        for other in regions[first + 1 : last]:
            region.stop = other.stop
            for member, reference in other.members.items():
                _add_member(region, member, reference)
        region.start, region.stop = min(region.start, start), max(region.stop, stop)
        on_drop = (lambda _: self.remove(memory)) if until_dropped else None
        _add_member(region, memory, weakref.ref(allocation, on_drop))
        regions[first:last] = [region]

    def remove(self, memory: Memory) -> None:
        """Needs no lock, so it is safe in a finalizer."""
        self._gone.append(memory)

    def _forget(self, memory: Memory) -> None:
        index = bisect_right(self._regions, memory.address, key=_STOP)
        if index < len(self._regions):
            members = self._regions[index].members
            members.pop(memory, None)
            if not members:
                del self._regions[index]


def _add_member(region: _Region, memory: Memory, reference: weakref.ref[Allocation]) -> None:
    region.members[memory] = reference
    if memory.history is not region.history:
        region.history.absorb(memory.history)
        memory.history = region.history
        if (allocation := reference()) is not None:
            allocation.history = region.history
