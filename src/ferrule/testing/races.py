"""A happens-before checker: it finds a race even in a run whose values came out right."""

import bisect
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.driver.host import address_of

# For each stream by number, how many of its operations are known to come before.
Clock = dict[int, int]

POISON = 0xFF  # NaN as any float, and -1 as any integer.
_ALIGNMENT = 256
_REMEMBERED_FREES = 256
_REMEMBERED_BYTES = 64 * 2**20


def merge(into: Clock, other: Clock) -> None:
    for stream, count in other.items():
        if count > into.get(stream, 0):
            into[stream] = count


class Access(NamedTuple):
    low: int
    high: int
    write: bool
    stream: int
    number: int
    name: str

    def precedes(self, clock: Clock) -> bool:
        return clock.get(self.stream, 0) >= self.number


@dataclass
class Region:
    low: int
    high: int
    kind: str
    storage: NDArray[np.uint8] | None = None
    accesses: list[Access] = field(default_factory=list)
    freed: bool = False


class RaceChecker:
    """Owns the simulated memory, and checks each access as it is queued."""

    def __init__(self, problems: list[str]) -> None:
        self.host: Clock = {}  # What the host has waited for, which precedes all later work.
        self.bytes_held = 0  # Device memory whose free has not run yet.
        self._problems = problems
        self._regions: dict[int, Region] = {}
        self._starts: list[int] = []
        self._freed: deque[Region] = deque()
        self._freed_bytes = 0
        self._borrowed = Region(0, 2**64, "borrowed")

    def allocate(self, nbytes: int, kind: str) -> Region:
        storage = np.full(nbytes + _ALIGNMENT, POISON, np.uint8)
        low = -(-address_of(storage) // _ALIGNMENT) * _ALIGNMENT
        region = self._regions[low] = Region(low, low + nbytes, kind, storage)
        bisect.insort(self._starts, low)
        self.bytes_held += nbytes * (kind == "device")
        return region

    def live(self) -> list[Region]:
        return [region for region in self._regions.values() if not region.freed]

    def find_live(self, address: int, kind: str) -> Region | None:
        region = self._regions.get(address)
        if region is None or region.freed or region.kind != kind:
            self._problems.append(f"{address:#x} was freed, but is not live {kind} memory")
            return None
        return region

    def touch(self, access: Access, clock: Clock) -> None:
        """`clock` is all that is ordered before this access."""
        region = self._region_at(access.low)
        if region.freed:
            self._problems.append(f"{access.name} on stream {access.stream} uses freed memory")
        if access.high > region.high:
            self._problems.append(f"{access.name} overruns its {region.kind} allocation")
        kept = []
        for earlier in region.accesses:
            ordered = earlier.precedes(clock)
            overlaps = earlier.low < access.high and access.low < earlier.high
            if overlaps and not ordered and (earlier.write or access.write):
                self._problems.append(
                    f"race: {_verb(access)} by {access.name} on stream {access.stream} is not "
                    f"ordered after {_verb(earlier)} by {earlier.name} on stream {earlier.stream}"
                )
            covered = access.low <= earlier.low and earlier.high <= access.high
            superseded = ordered and covered and access.write >= earlier.write
            if not superseded and not earlier.precedes(self.host):
                kept.append(earlier)
        region.accesses = [*kept, access]

    def poison(self, region: Region) -> None:
        """Poison freed memory, and keep it a while, so that a late use is seen and is harmless."""
        if region.storage is not None:
            region.storage[:] = POISON
        self.bytes_held -= (region.high - region.low) * (region.kind == "device")
        self._freed.append(region)
        self._freed_bytes += region.high - region.low
        while len(self._freed) > _REMEMBERED_FREES or self._freed_bytes > _REMEMBERED_BYTES:
            if self._problems:  # Queued work may be about to touch it.
                return
            oldest = self._freed.popleft()
            self._freed_bytes -= oldest.high - oldest.low
            del self._regions[oldest.low]
            del self._starts[bisect.bisect_left(self._starts, oldest.low)]

    def _region_at(self, address: int) -> Region:
        if index := bisect.bisect_right(self._starts, address):
            region = self._regions[self._starts[index - 1]]
            if address < region.high:
                return region
        return self._borrowed


def _verb(access: Access) -> str:
    return "a write" if access.write else "a read"
