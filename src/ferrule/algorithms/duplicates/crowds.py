"""Crowds: so many rows near one another that their pairs must not all be listed.

Few of those pairs matter: one that links a row to the crowd, and each row's nearest. A search for
the first drops a row once it is found. The second is a search for one neighbour.
"""

from collections.abc import Generator
from contextlib import closing

import numpy as np

from ferrule.algorithms.exact import pairs as plain
from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.pruning.rows import copied, most_copied
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.core.context import quietly
from ferrule.core.loader import ChunkLoader
from ferrule.core.results import Ids
from ferrule.ops.common.arrays import Floats, Mask, RowNumbers
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import LOWEST, KeyTest, PairFilter

Nearest = tuple[RowNumbers, Floats]  # by query: a place among the rows or -1, and its distance


def shrinking_pieces(
    join: RadiusJoin, asked: Mask, rows: Mask, order: RowNumbers | None = None
) -> Generator[Found, None, None]:
    """`join.pieces(asked)` among `rows`, out of which the caller may take some between pieces.

    Their pairs still come until it pays to start again, when the queries that are done leave
    `asked`. `order` has the row of each rank, if the join has ranks.
    """
    while True:
        join.mask, count, wasted = rows.copy(), np.count_nonzero(rows), 0
        with closing(join.pieces(asked)) as pieces:
            for piece in pieces:
                yield piece
                if np.count_nonzero(rows) < count:
                    neighbors = piece.neighbor if order is None else order[piece.neighbor]
                    wasted += len(neighbors) - int(np.count_nonzero(rows[neighbors]))
                if wasted > plain.MOST_PAIRS // 8:
                    break
            else:
                return
        done = slice(piece.query[-1] + 1)
        asked[done if order is None else order[done]] = False


def touching(join: RadiusJoin, asked: Mask, rows: Mask) -> Mask:
    """Those of `rows` that are in a pair with any query that is `asked`."""
    left = rows.copy()
    with closing(shrinking_pieces(join, asked.copy(), left)) as pieces:
        for piece in pieces:
            left[piece.neighbor] = False
            if not left.any():
                break
    return rows & ~left


def nearest_among(
    data: ChunkLoader, among: RowNumbers, queries: ChunkLoader, asked: RowNumbers,
    pairs: PairFilter | None,
) -> Nearest:  # fmt: skip
    """Ties go to the first of `among`. `pairs` counts places in `asked` and in `among`."""
    places, distances = np.full(len(asked), -1), np.full(len(asked), np.inf)
    size, done = min(most_copied(data), most_copied(queries)), 0
    for span in row_blocks(len(among), 1, size):
        with quietly(data.call) as call:
            rows = copied(call, data, among[span])
            for own in row_blocks(len(asked), 1, size):
                passing = pairs and pairs.of_queries(own).of_rows(span)
                some = copied(call, queries, asked[own])
                found = nearest(rows, some, Metric.COSINE, None, 1, Ids(), pairs=passing)
                better = found.distances[:, 0] < distances[own]
                places[own][better] = found.indices[better, 0] + span.start
                distances[own][better] = found.distances[better, 0]
                done += rows.rows * some.rows
                data.call.report("Matching crowds", done // len(among), len(asked))
                del some
            del rows
    return places, distances


class LocalSearch:
    """A `dense_groups.Search` on one device."""

    def __init__(self, join: RadiusJoin, order: RowNumbers | None = None) -> None:
        self._join, self._order = join, order

    def pieces(self, asked: Mask, rows: Mask) -> Generator[Found, None, None]:
        return shrinking_pieces(self._join, asked, rows, self._order)

    def touching(self, group: Mask, others: Mask) -> Mask:
        return touching(self._join.crossed(), group, others)

    def nearest(self, asked: RowNumbers, among: RowNumbers, counts: RowNumbers) -> Nearest:
        loader, pairs = self._join.data, self._join.pairs
        tests = () if pairs is None else pairs.of_queries(asked).of_rows(among).tests
        earlier = KeyTest(np.arange(len(among)), np.full(len(asked), LOWEST), counts - 1)
        return nearest_among(loader, among, loader, asked, PairFilter.of([earlier, *tests]))
