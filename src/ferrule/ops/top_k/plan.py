"""How rows are cut into segments for the selection kernel, and what their lists take."""

import math
from dataclasses import dataclass

from ferrule.ops.common.kernels import ceil_div

STRIP = 512
MAX_COLUMNS = 2**32 - 1

_STATIC_SHARED = 2048
_SORTED_SEGMENT = 1024
_GOLDEN_SECTION = 0.381966


@dataclass(frozen=True, slots=True)
class Plan:
    """Each segment of `strips` strips gives a sorted list of `length` items."""

    segments: int
    strips: int
    length: int
    room: int
    item_bytes: int
    k: int

    @property
    def threads(self) -> int:
        return 32 * min(self.strips, 8 if self.room <= 4096 else 16)

    @property
    def hop(self) -> int:
        """A step that visits every strip once, and spreads any run of visits evenly."""
        hop = max(1, round(self.strips * _GOLDEN_SECTION))
        while math.gcd(hop, self.strips) > 1:
            hop += 1
        return hop

    def levels(self) -> list[tuple[int, int]]:
        """The number and the length of a row's lists, at first and after each merge."""
        levels = [(self.segments, self.length)]
        while levels[-1][0] > 1:
            count, length = levels[-1]
            levels.append((ceil_div(count, 2), min(2 * length, self.k)))
        return levels

    @property
    def buffer_bytes(self) -> int:
        """A row's share of the buffer that holds its lists."""
        return self.item_bytes * max(count * length for count, length in self.levels())

    @property
    def bytes_per_row(self) -> int:
        return self.buffer_bytes * (1 if self.segments == 1 else 2)


def plan_for(
    rows: int, width: int, k: int, itemsize: int, multiprocessors: int, shared_memory: int
) -> Plan:
    k, item_bytes = min(k, width), 16 if itemsize == 8 else 8
    most_room = (shared_memory - _STATIC_SHARED) // item_bytes
    if 3 * k > 2 * most_room:
        # Too many to keep in shared memory: sort short segments whole, and let the merges cut.
        segments = ceil_div(width, _SORTED_SEGMENT)
        strips = _SORTED_SEGMENT // STRIP
        return Plan(segments, strips, _SORTED_SEGMENT, _SORTED_SEGMENT, item_bytes, k)
    # Few rows are cut up to fill the card, but not so finely that little is left to filter out.
    segments = max(1, min(4 * multiprocessors // max(rows, 1), width // max(8 * k, 16 * STRIP)))
    strips = ceil_div(width, segments * STRIP)
    room = min(max(2 * k, 1024), most_room, width)
    return Plan(ceil_div(width, strips * STRIP), strips, k, room, item_bytes, k)
