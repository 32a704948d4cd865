"""Pure planning for a filter: how to order rows and queries so that a scan can skip most tiles.

Rows are dealt into a few classes by one test's key, and sorted by norm within each. Queries are
sorted by their intervals. These choices only ever affect speed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.mainloop import TILE_ROWS
from ferrule.ops.common.pair_filter import HIGHEST, KeyTest, PairFilter
from ferrule.ops.exact.batch import RowKeys

MOST_CLASSES = 256  # a class's number is one byte
MOSTLY = 0.85  # a filter that passes this share of the pairs is not worth ordering rows for

_SAMPLE_ROWS, _SAMPLE_QUERIES = 2048, 256
_FEWEST_CLASS_ROWS = 8 * TILE_ROWS  # in a smaller class, a tile's norms would differ widely
_CLASSES_PER_QUERY = 4


class Layout(NamedTuple):
    """Class c holds the rows whose key in test `lead` is from edges[c - 1] up to edges[c]."""

    share: float  # about how many of the pairs pass
    lead: int | None = None
    edges: NDArray[np.int64] = np.empty(0, np.int64)


def _spread(count: int, most: int) -> NDArray[np.int64]:
    """Steps of the golden ratio, which no period in the data can follow."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * 2654435769 % 2**32) * count >> 32


def layout_for(pairs: PairFilter, chosen: RowIds | None = None) -> Layout:
    """For all rows, or only those `chosen`."""
    count = pairs.rows if chosen is None else len(chosen)
    if not pairs.tests or not count or not pairs.queries:
        return Layout(1.0)
    rows, queries = _spread(count, _SAMPLE_ROWS), _spread(pairs.queries, _SAMPLE_QUERIES)
    samples = [np.sort(test.keys[rows if chosen is None else chosen[rows]]) for test in pairs.tests]
    shares = [_share(test, keys, queries) for test, keys in zip(pairs.tests, samples, strict=True)]
    share = float(np.prod(shares))
    leading = [(own, at) for at, own in enumerate(shares) if not pairs.tests[at].negated]
    least, lead = min(leading, default=(1.0, 0))
    classes = min(int(_CLASSES_PER_QUERY / max(least, 1e-6)), count // _FEWEST_CLASS_ROWS)
    if least >= MOSTLY or classes < 2:
        return Layout(share)
    classes, sample = min(classes, MOST_CLASSES), samples[lead]
    edges = sample[np.arange(1, classes) * len(sample) // classes].astype(np.int64)
    # A key that spans a class by itself gets one to itself.
    edges[1:] += (edges[1:] == edges[:-1]) & (edges[1:] < HIGHEST)
    return Layout(share, lead, np.unique(edges))


def _share(test: KeyTest, sample: HostArray, queries: HostArray) -> float:
    inside = sample.searchsorted(test.high[queries], "right") - sample.searchsorted(
        test.low[queries]
    )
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


def tile_ranges(
    intervals: HostArray, keys: RowKeys, queries: int, rows: int
) -> NDArray[np.int32] | None:
    """For each tile of so many `queries`, the start and stop of the tiles of `rows` that it needs.

    None if the rows are in no order.
    """
    if keys.lead is None or keys.starts is None:
        return None
    firsts = np.arange(0, len(intervals), queries)
    low = np.minimum.reduceat(intervals[:, 2 * keys.lead], firsts)
    high = np.maximum.reduceat(intervals[:, 2 * keys.lead + 1], firsts)
    start = keys.starts[keys.edges.searchsorted(low, "right")] // rows
    stop = -(-keys.starts[keys.edges.searchsorted(high, "right") + 1] // rows)
    return np.stack([start, np.where(low <= high, stop, start)], axis=1).astype(np.int32)
