"""`against=`: each row's nearest match in another source."""

from contextlib import closing

import numpy as np

from ferrule.algorithms.duplicates.identical import distinct_rows
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.core.loader import ChunkLoader
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter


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
    # The other source is usually the smaller, so as the queries it costs one pass over the data.
    with closing(
        RadiusJoin(data, other, Metric.COSINE, radius, rows, pairs).pieces(asked)
    ) as pieces:
        for piece in pieces:
            best = nearest_of(piece.swapped())
            row, match, distance = best.only(best.value < distances[best.query])
            matches[row], distances[row] = match, distance
    matches[copies.rows], distances[copies.rows] = matches[copies.firsts], distances[copies.firsts]
    matched = np.flatnonzero(distances < np.inf)
    return Found(matched, matches[matched], distances[matched])
