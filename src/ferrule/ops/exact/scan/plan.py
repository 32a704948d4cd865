"""Pure planning for the scan: which rows to visit when, and how large a batch's lists may be."""

import functools
from typing import NamedTuple

from ferrule.ops.common.kernels import ceil_div, padded_width
from ferrule.ops.common.mainloop import TILE_QUERIES, TILE_ROWS
from ferrule.ops.exact.batch import Pairs, Precision, code_bytes
from ferrule.ops.exact.merge_topk.plan import scratch_bytes
from ferrule.ops.exact.scan import cpu_plan

# In the worst case a tile adds this many entries to each of a split's four segments.
_ENTRIES_PER_TILE = 8
# Above this many queries the scan is long enough to pay for more stages.
_TWO_STAGE_QUERIES = 512
_UNEVEN_SPLITS = 26

# In bytes.
_BATCH_PADDING = 8192  # by which a batch's arrays may be rounded up
_QUERY_EXTRAS = 80  # its slot, terms, cost line, limit, span and counts
_GPU_ENTRY = 13  # with its key, and its share of a count


class Stage(NamedTuple):
    """Every `stride`-th of the tiles from `first` to `stop`.

    With `skip`, every fourth of those is left out, because the stages before covered it, and the
    lists are continued. Otherwise they start afresh. With `sample`, only good rows are kept, at
    least about that many, to get a first limit.
    """

    first: int
    stop: int
    stride: int = 1
    skip: bool = False
    sample: int = 0

    @property
    def tiles(self) -> int:
        steps = ceil_div(self.stop - self.first, self.stride)
        return steps - ceil_div(steps, 4) if self.skip else steps


class ScanShape(NamedTuple):
    """What a plan depends on. `blocks` is how many thread blocks run at once: 0 on the CPU."""

    blocks: int
    tiles: int
    width: int
    precision: Precision
    k: int


class BufferSizes(NamedTuple):
    """The sizes of one batch's candidate lists and pairs."""

    splits: int  # parts that the rows are dealt into; each has four segments in every list
    capacity: int  # entries in a segment
    pairs: int
    safe_tiles: int  # a stage of this many tiles cannot overflow


@functools.lru_cache(256)
def stages_for(shape: ScanShape, queries: int) -> tuple[Stage, ...]:
    """Stages spread evenly over all rows, so that no order of the rows can mislead the limit.

    A stage that multiplies the rows seen by g finds about g * k rows within the limit before it.
    """
    tiles, k = shape.tiles, shape.k
    enough = max(k // 2 + 1, min(24, tiles // 16))  # a sampled tile gives four rows
    if tiles < enough:
        return (Stage(0, tiles),)
    if queries <= _TWO_STAGE_QUERIES:
        stride = min(tiles // enough, max(4, min(32, 320 // k)))
        return Stage(0, tiles, stride, sample=k + 1), Stage(0, tiles)
    stride = 1
    while tiles // (4 * stride) >= enough:
        stride *= 4
    stages = [Stage(0, tiles, stride, sample=k + 1), Stage(0, tiles, max(1, stride // 4))]
    while stages[-1].stride > 1:
        stages.append(Stage(0, tiles, stages[-1].stride // 4, skip=True))
    return tuple(stages)


def _splits_for(queries: int, blocks: int, most: int) -> int:
    """The number of parts to deal the rows into that leaves the fewest multiprocessors idle."""
    query_tiles = ceil_div(queries, TILE_QUERIES)

    def duration(splits: int) -> float:
        waves = ceil_div(query_tiles * splits, blocks)
        return waves / splits * (1 + 0.005 * waves)

    return min(range(1, max(1, min(blocks, most)) + 1), key=duration)


class _Costs(NamedTuple):
    """Bytes for one of each."""

    batch: int
    query: int
    entry: int
    pair: int


def _costs(shape: ScanShape) -> _Costs:
    codes = code_bytes(shape.width, shape.precision)
    query = 8 * padded_width(shape.width) + codes + _QUERY_EXTRAS
    batch = TILE_QUERIES * codes + _BATCH_PADDING
    return _Costs(batch, query + scratch_bytes(shape.k), _GPU_ENTRY, Pairs.BYTES)


def _usual_sizes(shape: ScanShape) -> tuple[int, int, int]:
    """Per query: the most entries there can be, and the entries and pairs that usually suffice."""
    worst = shape.tiles * 4 * _ENTRIES_PER_TILE
    usual = 3072 + 64 * shape.k
    return worst, min(worst, usual), min(shape.tiles * TILE_ROWS, 256 + 10 * shape.k)


def bytes_for(shape: ScanShape, queries: int) -> int:
    """The working memory in which this many queries make one batch."""
    if not shape.blocks:
        return cpu_plan.most_bytes_for(shape.width, shape.k, queries)
    costs, (_, entries, pairs) = _costs(shape), _usual_sizes(shape)
    return costs.batch + queries * (costs.query + entries * costs.entry + pairs * costs.pair)


def batch_size(shape: ScanShape, memory: int) -> int:
    """The most queries to search at once."""
    fitting = (memory - bytes_for(shape, 0)) // (bytes_for(shape, 1) - bytes_for(shape, 0))
    size = max(1, min(fitting, shape.blocks * TILE_QUERIES))
    return size - size % TILE_QUERIES if size > TILE_QUERIES else size


@functools.lru_cache(256)
def buffer_sizes(
    shape: ScanShape, queries: int, memory: int, exhaustive: bool, uneven: bool = False
) -> BufferSizes:
    """Lists for a batch of at most `batch_size`. Exhaustive ones use all the memory they can.

    Where the queries scan `uneven` numbers of rows, smaller parts keep all blocks busy.
    """
    costs, (worst, entries, pairs) = _costs(shape), _usual_sizes(shape)
    spare = max(0, memory - bytes_for(shape, queries)) // queries
    every_row = shape.tiles * TILE_ROWS
    more_pairs = min(every_row if exhaustive else 65536 // queries, spare // 4 // costs.pair)
    pairs = queries * min(every_row, pairs + more_pairs)
    most_entries = entries + spare * 3 // 4 // costs.entry
    # With many segments, each needs room to spare: rows do not spread evenly over them.
    most_splits = min(shape.tiles, most_entries // 256)
    splits = _splits_for(queries, shape.blocks, most_splits)
    splits = max(splits, min(most_splits, _UNEVEN_SPLITS)) if uneven else splits
    wanted = worst if exhaustive else max(entries // (4 * splits), 64)
    full = ceil_div(shape.tiles, splits) * _ENTRIES_PER_TILE
    capacity = min(wanted, full, most_entries // (4 * splits))
    return BufferSizes(splits, capacity, pairs, capacity // _ENTRIES_PER_TILE * splits)
