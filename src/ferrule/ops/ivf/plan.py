"""The sizes of an inverted file and of its searches. They affect speed and recall, nothing else."""

import math
from typing import NamedTuple

from ferrule.ops.common.kernels import ceil_div, padded_width

GROUP = 32  # as in probes.cuh
ENTRIES = 256  # in a codebook
MOST_LISTS = 1 << 18  # a block keeps a bit for each
MOST_WIDTH = 16384  # a block keeps at least one query
MOST_K = 1024
SMALL_BATCH = 16  # up to so many queries share too few lists to be grouped by list
SCHEDULE_BYTES = 24  # for each list: its number of visitors, its first places and a visit
FINALIST_BYTES = 16  # of shared memory in refine_lists.cu

_BYTES_PER_ITEM = 32  # the most for a probe, a neighbour or a candidate
_TILE = 64  # as in list_scan.cu
_TILE_BYTES = 56 << 10
_MOST_CANDIDATES = 3072  # a block ranks them in shared memory


class DeviceSizes(NamedTuple):
    alignment: int  # vectors are padded to a multiple of this
    training_rows_per_list: int
    flat_scan_cost: int  # of a row in a list, in rows of an exact search

    def padded(self, width: int) -> int:
        return ceil_div(width, self.alignment) * self.alignment

    def most_scanned(self, passing: int, parts: int) -> int:
        """How many rows a query can scan before an exact search of `passing` is cheaper."""
        return passing // (2 if parts else self.flat_scan_cost)


def default_lists(rows: int) -> int:
    """Lists of under 200 rows cost more to visit than to scan."""
    return max(1, min(4 * math.isqrt(rows), rows // 200))


def part_of(width: int, parts: int) -> list[int]:
    """The code byte that stands for each element."""
    return [element * parts // width for element in range(width)]


def candidates(k: int, probes: int, width: int, parts: int) -> int:
    """How many rows to refine. More probes ask for more recall, so they raise it."""
    if not parts:
        return k + k // 2 + 8 + min(probes // 8, 128)
    coarseness = min(max(width / parts / 8, 0.5), 8)
    return min(k + 8 + int((2 * k + probes) * coarseness), _MOST_CANDIDATES)


def pitch(row_bytes: int) -> int:
    """The bytes from one query to the next in shared memory, as in list_scan.cu."""
    return row_bytes | 64


def tile(row_bytes: int) -> int:
    """How many queries a block takes."""
    fitting = _TILE_BYTES // pitch(row_bytes)
    return min(_TILE, fitting // 8 * 8 or fitting)


def bytes_per_query(width: int, k: int, probes: int, capacity: int, candidates: int) -> int:
    query = (8 + 4) * padded_width(width)  # as float64 and as float32
    costs = 4 * (GROUP + 1) * capacity
    return query + costs + _BYTES_PER_ITEM * (probes + 1 + k + candidates)
