"""`against=`: each row's nearest match in another source."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from ferrule.algorithms.duplicates import grouping
from ferrule.algorithms.duplicates.crowds import nearest_among, shrinking_pieces, touching
from ferrule.algorithms.duplicates.identical import distinct_rows
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.core.loader import ChunkLoader
from ferrule.ops.common.arrays import Mask, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import KeyTest, PairFilter

# A row looks for its own match once thousands of queries have found it, or this many have found it
# among thousands of others.
_DENSE_RUNS = 4


def nearest_of(pairs: Found) -> Found:
    """Each query's nearest neighbour, and the lowest among equals."""
    pairs = pairs.in_order(Metric.COSINE)
    return pairs.only(np.diff(pairs.query, prepend=-1) != 0)


def matches_in(
    other: ChunkLoader,
    data: ChunkLoader,
    radius: float,
    mask: Mask | None,
    pairs: PairFilter | None,
) -> Found:
    """The rows of `data` that have a match, as queries. For `pairs`, the queries are `other`."""
    tests = () if pairs is None else pairs.tests
    rows, copies = distinct_rows(data, mask, lambda found: found.split_by([t.keys for t in tests]))
    keys = [bound for test in tests for bound in (test.low, test.high)]
    asked, _ = distinct_rows(other, None, lambda found: found.split_by(keys))
    matches, distances = np.zeros(data.rows, np.int64), np.full(data.rows, np.inf)
    waiting, listed, sightings = asked.copy(), rows.copy(), np.zeros(data.rows, np.int32)
    # The other source is usually the smaller, so as the queries it costs one pass over the data.
    join = RadiusJoin(data, other, Metric.COSINE, radius, rows, pairs)
    with closing(shrinking_pieces(join, waiting, listed)) as pieces:
        for piece in pieces:
            best = nearest_of(piece.swapped())
            row, match, distance = best.only(best.value < distances[best.query])
            matches[row], distances[row] = match, distance
            np.add.at(sightings, piece.neighbor, np.int32(1))
            for run in grouping.dense_runs(piece):
                sightings[run.neighbor] += grouping.DENSE_GROUP_ROWS // _DENSE_RUNS
            listed[best.query] = sightings[best.query] < grouping.DENSE_GROUP_ROWS
    del join
    if not np.array_equal(waiting, asked):  # it started again, and left out pairs of crowded rows
        crowded = rows & ~listed
        near = touching(RadiusJoin(other, data, Metric.COSINE, radius, asked), crowded, asked)
        row, among = np.flatnonzero(crowded), np.flatnonzero(near & _may_pass(tests))
        turned = pairs and PairFilter.of([_turned(test, row, among) for test in tests])
        places, distances[row] = nearest_among(other, among, data, row, turned)
        matches[row] = among[places]
    matches[copies.rows], distances[copies.rows] = matches[copies.firsts], distances[copies.firsts]
    matched = np.flatnonzero(distances < np.inf)
    return Found(matched, matches[matched], distances[matched])


def _may_pass(tests: Sequence[KeyTest]) -> Mask | bool:
    """Under = and != a query's interval has one key or none, or all if it is to pass no row."""
    return not tests or np.logical_and.reduce([test.low >= test.high for test in tests])


def _turned(test: KeyTest, rows: RowNumbers, queries: RowNumbers) -> KeyTest:
    """The same test of = or != with these rows as its queries, and these queries as its rows."""
    low, high = test.low[queries], test.high[queries]
    _, ranks = np.unique(np.concatenate([test.keys[rows], low]), return_inverse=True)
    own, theirs = ranks[: len(rows)], ranks[len(rows) :]
    return KeyTest(np.where(low == high, theirs, -1), own, own, test.negated)
