"""The sizes of an inverted file and of its searches. They affect speed and recall, nothing else."""

import math

from ferrule.ops.common.kernels import ceil_div, on_gpu, padded_width
from ferrule.runtime import Stream

GROUP = 32  # as in probes.cuh
ENTRIES = 256  # in a code book
MOST_LISTS = 1 << 18  # a block keeps a bit for each
MOST_WIDTH = 16384  # a block keeps at least one query
MOST_K = 1024
FEW_QUERIES = 16

_TILE = 64  # as in estimate.cu
_TILE_BYTES = 56 << 10
_MOST_CANDIDATES = 3072  # a block ranks them in shared memory


def default_lists(rows: int) -> int:
    """Lists of under 200 rows cost more to visit than to scan."""
    return max(1, min(4 * math.isqrt(rows), rows // 200))


def training_rows(stream: Stream, lists: int) -> int:
    return max(4096, lists * (256 if on_gpu(stream) else 64))


def padded(width: int, gpu: bool) -> int:
    """The length of a vector in an index's space."""
    return ceil_div(width, 64) * 64 if gpu else width


def part_of(width: int, parts: int) -> list[int]:
    """The code byte that stands for each element."""
    return [element * parts // width for element in range(width)]


def candidates(k: int, probes: int, width: int, parts: int) -> int:
    """How many rows to measure exactly. More probes ask for more recall, so they raise it."""
    if not parts:
        return k + k // 2 + 8 + min(probes // 8, 128)
    coarseness = min(max(width / parts / 8, 0.5), 8)
    return min(k + 8 + int((2 * k + probes) * coarseness), _MOST_CANDIDATES)


def pitch(row_bytes: int) -> int:
    return row_bytes | 64


def tile(row_bytes: int) -> int:
    """How many queries a block takes."""
    fitting = _TILE_BYTES // pitch(row_bytes)
    return min(_TILE, fitting // 8 * 8 or fitting)


def bytes_per_query(width: int, k: int, probes: int, capacity: int, candidates: int) -> int:
    return (
        12 * padded_width(width) + 4 * (GROUP + 1) * capacity + 32 * (probes + 1 + k + candidates)
    )


def most_scanned(stream: Stream, passing: int, parts: int) -> int:
    """How many rows a query can scan in lists before an exact search of `passing` is cheaper."""
    return passing // (10 if on_gpu(stream) and not parts else 2)
