"""Pure planning for a filter: how to order rows and queries so that a scan can skip most tiles.

Rows are dealt into a few classes by one test's key, and sorted by norm within each. Queries are
sorted by their intervals. These choices only ever affect speed.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.mainloop import TILE_QUERIES, TILE_ROWS
from ferrule.ops.common.pair_filter import HIGHEST, LOWEST, KeyTest, PairFilter
from ferrule.ops.exact.batch import RowKeys

MOST_CLASSES = 256  # a class's number is one byte
MOSTLY = 0.85  # a filter that passes this share of the pairs is not worth ordering rows for

_SAMPLE_ROWS, _SAMPLE_QUERIES = 2048, 128
_FEW_SAMPLE_ROWS = 256  # enough for a share, where there will be no classes
_FEWEST_CLASS_ROWS = 8 * TILE_ROWS  # in a smaller class, a tile's norms would differ widely
_CLASSES_PER_QUERY = 4


class Layout(NamedTuple):
    """Class c holds the rows whose key in test `lead` is from edges[c - 1] up to edges[c]."""

    share: float = 1.0  # about how many of the pairs pass
    rest: float = 1.0  # and how many pass the tests other than the lead
    lead: int | None = None
    edges: NDArray[np.int64] = np.empty(0, np.int64)


@functools.lru_cache(16)
def _spread(count: int, most: int) -> NDArray[np.int64]:
    """Steps of the golden ratio, which no period in the data can follow."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * 2654435769 % 2**32) * count >> 32


def layout_for(pairs: PairFilter, chosen: RowIds | None = None, rough: bool = False) -> Layout:
    """For all rows, or only those `chosen`. A `rough` one is quicker, and has poorer edges."""
    count = pairs.rows if chosen is None else len(chosen)
    if not pairs.tests or not count or not pairs.queries:
        return Layout()
    rows = _spread(count, _SAMPLE_ROWS if pairs.first_negated and not rough else _FEW_SAMPLE_ROWS)
    queries = _spread(pairs.queries, _SAMPLE_QUERIES)
    samples = [np.sort(test.keys[rows if chosen is None else chosen[rows]]) for test in pairs.tests]
    shares = [_share(test, keys, queries) for test, keys in zip(pairs.tests, samples, strict=True)]
    share = math.prod(shares)
    leading = [(own, at) for at, own in enumerate(shares) if not pairs.tests[at].negated]
    least, lead = min(leading, default=(1.0, 0))
    # A query that needs one key gains from every class. One that needs many loses by their edges.
    test = pairs.tests[lead]
    ranged = bool((test.low[queries] < test.high[queries]).any())
    classes = int(_CLASSES_PER_QUERY / max(least, 1e-6)) if ranged else MOST_CLASSES
    classes = min(classes, count // _FEWEST_CLASS_ROWS)
    if least >= MOSTLY or classes < 2:
        return Layout(share, share)
    classes, sample = min(classes, MOST_CLASSES), samples[lead]
    edges = sample[np.arange(1, classes) * len(sample) // classes].astype(np.int64)
    # A key that spans a class by itself gets one to itself.
    edges[1:] += (edges[1:] == edges[:-1]) & (edges[1:] < HIGHEST)
    return Layout(
        share,
        math.prod(shares[:lead] + shares[lead + 1 :]),
        lead,
        np.unique(edges.clip(LOWEST + 1)),
    )


def _share(test: KeyTest, sample: HostArray, queries: HostArray) -> float:
    low, high = test.low[queries], test.high[queries]
    inside = sample.searchsorted(high, "right") - sample.searchsorted(low)
    share = float(np.maximum(inside, 0).mean()) / len(sample)
    return 1 - share if test.negated else share


def in_key_order(
    pairs: PairFilter | None, keys: RowKeys | None, slots: RowIds | None
) -> RowIds | None:
    """The queries at `slots` (None is all) in an order in which neighbours need the same rows."""
    if pairs is None or keys is None or keys.lead is None:
        return slots
    test = pairs.tests[keys.lead]
    low, high = (test.low, test.high) if slots is None else (test.low[slots], test.high[slots])
    order = np.argsort((low >> 1) + (high >> 1)).astype(np.int32)
    return order if slots is None else slots[order]


def blocks_for(query_tiles: int, blocks: int) -> int:
    """Thread blocks take query tiles in turn. With this many, each comes round to all of them."""
    while math.gcd(blocks, query_tiles) > 1:
        blocks -= 1
    return blocks


def balanced(slots: RowIds, blocks: int) -> RowIds:
    """Moves whole tiles of sorted queries, so that every block's turns mix long and short ranges.

    The blocks then finish together, and meanwhile find each other's rows in the cache.
    """
    tiles = ceil_div(len(slots), TILE_QUERIES)
    turns, source = np.arange(tiles), np.empty(tiles, np.int64)
    golden = blocks_for(tiles, max(1, round(0.618 * tiles)))
    # The last tile, which may not be full, stays last.
    source[(turns * blocks_for(tiles, blocks) - 1) % tiles] = (turns * golden - 1) % tiles
    whole = (tiles - 1) * TILE_QUERIES
    moved = slots[:whole].reshape(-1, TILE_QUERIES)[source[:-1]]
    return np.concatenate([moved.ravel(), slots[whole:]])


def tile_ranges(
    low: HostArray, high: HostArray, keys: RowKeys, queries: int, rows: int
) -> NDArray[np.int32]:
    """Two starts and stops of tiles of `rows`, for each tile of so many `queries`.

    First those that any of its intervals may reach, and then those that lie inside all of them.
    """
    assert keys.starts is not None
    firsts, edges, starts = np.arange(0, len(low), queries), keys.edges, keys.starts
    ranges = np.empty((2, len(firsts), 2), np.int32)
    least, most = np.minimum.reduceat(low, firsts), np.maximum.reduceat(high, firsts)
    ranges[0, :, 0] = starts[edges.searchsorted(least, "right")] // rows
    stops = -(-starts[edges.searchsorted(most, "right") + 1] // rows)
    ranges[0, :, 1] = np.where(least <= most, stops, 0)
    least, most = np.maximum.reduceat(low, firsts), np.minimum.reduceat(high, firsts)
    ranges[1, :, 0] = -(-starts[np.append(LOWEST, edges).searchsorted(least)] // rows)
    ranges[1, :, 1] = starts[np.append(edges - 1, HIGHEST).searchsorted(most, "right")] // rows
    return ranges
