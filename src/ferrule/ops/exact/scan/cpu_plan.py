"""Pure planning for the scan on the CPU: how queries and rows are shared out between threads."""

import functools
from typing import NamedTuple

from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.exact.quantize.cpu import TILE_ROWS, WIDEST, row_bytes
from ferrule.ops.native import padded_width

PAIRS_PER_QUERY = 4 * TILE_ROWS  # that a radius search holds before it hands them on
MOST_WORKING_BYTES = 384 << 20

_BLOCK = 12  # queries: a multiple of every variant's BLOCK_QUERIES
_MOST_QUERIES = 504  # in a batch
_CACHE_BYTES = 256 << 10  # for a batch's codes, which are read again for every tile
_MOST_NEIGHBORS = 1 << 17  # in a batch, whose last refinement cannot be interrupted
# With fewer queries for each row that it fetches, a thread waits for memory.
_FEWEST_QUERIES_FROM_MEMORY = 96
_CACHED_ROW_BYTES = 1 << 20
# In byte products: what it costs to wake a thread, to fetch a byte, and to begin and end a query.
_THREAD_COST, _FETCH_COST, _QUERY_COST = 1 << 26, 16, 1 << 20
_BLOCK_COST = 1 << 29  # in the same unit: a millisecond or two
_QUERY_STATE = 256  # bytes, with its slot and its line among the unanswered


class Shape(NamedTuple):
    rows: int
    width: int
    row_bytes: int
    k: int  # 0 for a radius


class Work(NamedTuple):
    """Each batch of `size` queries meets each of `parts` ranges of the rows.

    A thread takes `block` queries at a time: one batch, or with only one part, several.
    """

    size: int
    parts: int
    threads: int
    block: int


def bytes_for(shape: Shape, queries: int) -> int:
    """At least the memory that one thread needs for a batch."""
    lists = 64 * shape.k + 912 if shape.k else 16 * PAIRS_PER_QUERY
    fixed = 16 * padded_width(shape.width) + _BLOCK // 2 * (_QUERY_STATE + shape.row_bytes) + 256
    return fixed + queries * (
        8 * padded_width(shape.width) + shape.row_bytes + _QUERY_STATE + lists
    )


def most_bytes_for(width: int, k: int, queries: int) -> int:
    """For the best k or for a radius, in any precision."""
    size = row_bytes(width, WIDEST)
    return max(bytes_for(Shape(0, width, size, own), queries) for own in (0, k))


@functools.lru_cache(256)
def divide(shape: Shape, queries: int, threads: int, memory: int) -> Work:
    """Threads share out the queries. Only where those are few do they share out the rows too."""
    code_bytes = shape.rows * (shape.row_bytes + 32)
    cost = code_bytes * (queries + _FETCH_COST) + queries * _QUERY_COST
    fixed, least = bytes_for(shape, 0), bytes_for(shape, max(1, min(queries, _BLOCK // 2)))
    threads = max(1, min(threads, cost // _THREAD_COST, memory // least))
    fitting = (memory // threads - fixed) // (bytes_for(shape, 1) - fixed)
    cached = max(4 * _BLOCK, _CACHE_BYTES // shape.row_bytes)
    most = max(1, min(_MOST_QUERIES, cached, fitting, _MOST_NEIGHBORS // max(shape.k, 1)))
    most -= most % (_BLOCK if most >= _BLOCK else min(most, _BLOCK // 2))
    fewest = _BLOCK if code_bytes <= _CACHED_ROW_BYTES else _FEWEST_QUERIES_FROM_MEMORY
    least_batches = max(1, ceil_div(queries, most))
    options = range(least_batches, min(threads, queries // fewest) + 1)
    batches = max((count for count in options if threads % count == 0), default=least_batches)
    parts = max(1, min(threads // max(batches, 1), shape.rows // TILE_ROWS))
    if parts == 1:
        batches += -batches % threads
    size = max(1, ceil_div(queries, max(batches, 1)))
    size = min(most, queries or 1, size + -size % (_BLOCK // 2))
    # Between two blocks a thread needs the GIL, so short batches go together.
    together = min(_BLOCK_COST // (size * (code_bytes + _QUERY_COST)), batches // (2 * threads))
    return Work(size, parts, threads, size * (max(together, 1) if parts == 1 else 1))
