"""Every pair within a radius, by skipping pairs where that pays and by the plain scan elsewhere.

Skipping finds the pairs of many queries at once, in no order. Where they are too many to hold,
fewer queries are taken, and the plain scan takes over for a few.
"""

import copy
import math
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from ferrule.algorithms.exact import pairs as plain
from ferrule.algorithms.exact.join import Join
from ferrule.algorithms.exact.pairs import Found, pairs_within
from ferrule.algorithms.exact.pruning.join import Side, share_memory, visit
from ferrule.algorithms.exact.pruning.planner import Pruning, plan_pruning
from ferrule.algorithms.exact.pruning.rows import NO_LIST, copied, most_copied
from ferrule.core.loader import ChunkLoader
from ferrule.ops.common.arrays import Mask, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.duplicates import plan, speeds_for
from ferrule.ops.duplicates.lists import TooManyPairs
from ferrule.ops.exact.filtering.plan import layout_for

_PIECES_HELD = 8  # skipping may hold as many pairs as this many pieces of the plain scan
_PAIRS_PER_ROW = 2  # or this many for each row
_STEP = 8  # by which the number of queries shrinks. It grows by up to the square
_AMPLE_PLAIN_QUERIES = 1 << 14  # scanning for so many takes far longer than reading the rows


class _Swamped(Exception):
    """Skipping lists the pairs that fail the filter, and they cost more than the plain scan."""


class RadiusJoin:
    """`queries` against the rows of `data` that `mask` passes, in the `pairs` that pass.

    If they are the same loader, the earlier row of a pair is its query. With `ranks`, rows are
    earlier by rank, and pairs hold ranks for row numbers; the rows must then be known to be valid.
    """

    def __init__(
        self,
        data: ChunkLoader,
        queries: ChunkLoader,
        metric: Metric,
        radius: float,
        mask: Mask | None,
        pairs: PairFilter | None = None,
        ranks: RowNumbers | None = None,
    ) -> None:
        self.call, self.data, self.queries, self.alone = data.call, data, queries, queries is data
        self.metric, self.radius, self.mask, self.ranks = metric, radius, mask, ranks
        self.pairs = pairs
        self.pruning: Pruning | None = None
        self._scanned = 1 if pairs is None else layout_for(pairs).share  # by the plain scan
        self._planned, self._done, self._total = False, 0.0, 0

    def crossed(self) -> "RadiusJoin":
        """For two separate sets of one source's rows: their pairs, whichever is the earlier."""
        queries = copy.copy(self.queries)
        join = RadiusJoin(self.data, queries, self.metric, self.radius, self.mask, self.pairs)
        join.pruning, join._planned = self.pruning, self._planned
        return join

    def pieces(self, asked: Mask | None = None) -> Generator[Found, None, None]:
        """The pairs of all queries, or of those that `asked` passes, in order, in bounded pieces.

        Between pieces, the caller may take queries out of `asked`. Later calls, with the same or
        fewer rows and queries, use the same partition.
        """
        data, queries = self.data, self.queries
        if not self._planned:
            self.pruning = plan_pruning(
                data, queries, self.metric, self.radius, self.mask, asked, self._scanned
            )
            self._planned = True
        if self.pruning is None and self.ranks is None:
            join = Join(data, queries, self.metric, self.mask, pairs=self.pairs)
            yield from pairs_within(join, self.radius, asked)
            return
        data.warn_of_skipped()
        queries.warn_of_skipped()
        rows = np.ones(data.rows, bool) if self.mask is None else self.mask.copy()
        usable = np.ones(queries.rows, bool) if asked is None else asked
        if self.pruning is not None:
            rows &= self.pruning.rows != NO_LIST
            usable = usable & (self.pruning.queries != NO_LIST)
        waiting = np.flatnonzero(usable)
        if self.ranks is not None:
            waiting = waiting[np.argsort(self.ranks[waiting])]
        if self._suits_one_pass(waiting, rows) and (found := self._in_one_pass(waiting, rows)):
            yield found
            return
        yield from self._in_batches(waiting, rows, asked)
        if self.pruning is not None:  # later calls are for what the crowds have left
            self.pruning = self.pruning._replace(
                estimate=self.pruning.estimate._replace(crowding=0)
            )

    def _suits_one_pass(self, waiting: RowNumbers, rows: Mask) -> bool:
        """Queries in the order of their ranks are copies, and each batch reads all rows again."""
        if self.pruning is not None or self.call.device.kind != "cpu":
            return False
        most_rows_ask = 2 * len(waiting) > int(np.count_nonzero(rows))
        return most_rows_ask and most_copied(self.queries) < min(len(waiting), _AMPLE_PLAIN_QUERIES)

    def _in_one_pass(self, waiting: RowNumbers, rows: Mask) -> Found | None:
        """The pairs of one source, found in its own order and then ranked, unless they are many."""
        inside = np.zeros(self.queries.rows, bool)
        inside[waiting] = True
        join, pieces, count = Join(self.data, self.data, self.metric, rows | inside), [], 0
        with closing(pairs_within(join, self.radius, join.mask)) as found:
            for piece in found:
                if (count := count + len(piece.query)) > plain.MOST_PAIRS:
                    return None
                pieces.append(self._wanted(piece, inside, rows))
        return self._ranked(Found.joined(pieces)).in_order(self.metric)

    def _in_batches(self, waiting: RowNumbers, rows: Mask, asked: Mask | None) -> Iterator[Found]:
        most = max(_PIECES_HELD * plain.MOST_PAIRS, _PAIRS_PER_ROW * self.data.rows)
        self._total = size = len(waiting)
        if self.pruning is not None and (crowding := self.pruning.estimate.crowding):
            size = math.ceil(plain.MOST_PAIRS / max(crowding * np.count_nonzero(rows), 1))
        failed, pause, resume = False, 0, 0
        while len(waiting):
            batch, self._done, count = waiting[:size], self._total - len(waiting), 0
            if self.alone and self.ranks is None:
                rows[: batch[0]] = False
            elif self.ranks is not None:
                rows &= self.ranks >= self.ranks[batch[0]]
            try:
                pieces = self._pruned(batch, rows, most) if self._done >= resume else None
            except _Swamped:
                pieces, failed = None, True
            except TooManyPairs:
                size = max(1, len(batch) // _STEP) if len(batch) > 1 else 0
                pieces, failed = None, True
                if size:
                    continue
            if pieces is None:
                if failed:  # it may do so again and again, so it rests for longer each time
                    pause = max(2 * pause, len(batch))
                    resume = self._total - len(waiting) + pause
                batch = batch[: most_copied(self.queries)]
            failed = False
            for found in self._plain(batch, rows, asked) if pieces is None else pieces:
                count += len(found.query)
                yield found
            del pieces
            waiting = waiting[len(batch) :]
            waiting = waiting if asked is None else waiting[asked[waiting]]
            size = max(size, 1) * min(max(most // (2 * count + 1), 1), _STEP**2)
            self._advance(self._total - len(waiting) - self._done)

    def _advance(self, queries: float) -> None:
        self._done += queries
        self.call.report("Searching", min(round(self._done), self._total), self._total)

    def _pruned(self, batch: RowNumbers, rows: Mask, most: int) -> list[Found] | None:
        """The pairs of `batch` as one piece, or None if the plain scan suits it better."""
        if self.pruning is None:
            return None
        partition, estimate, row_labels, query_labels = self.pruning
        inside = np.zeros(self.queries.rows, bool)
        inside[batch] = True
        left = Side(
            self.queries, query_labels, batch if self.ranks is None else np.flatnonzero(inside)
        )
        right = Side(self.data, row_labels, np.flatnonzero(rows & ~inside if self.alone else rows))
        among = self.alone and bool(rows[batch].any())
        visits = [(left, left)] * among + [(left, right), (right, left)] * bool(len(right.numbers))
        speeds = speeds_for(self.call.stream, self.data.width)
        costs = [plan.cost(speeds, estimate, plan.Sizes(len(batch)))] * among
        costs += [plan.cost(speeds, estimate, plan.Sizes(len(batch), len(right.numbers))) / 2] * 2
        rooms = [share_memory(partition, *sides) for sides in visits]
        total = sum(costs[: len(visits)])
        plain_cost = len(batch) * np.count_nonzero(rows) * self._scanned
        if None in rooms or total >= plain_cost:
            return None
        pieces, count, vain = [], 0, 0
        for (visitors, members), room, cost in zip(visits, rooms, costs, strict=False):
            assert room is not None

            def advance(share: float, queries: float = len(batch) * cost / total) -> None:
                self._advance(share * queries)

            for found in visit(partition, visitors, members, room, advance):
                found = found.swapped() if visitors is right else found
                pieces.append(self._wanted(found.only(found.value <= self.radius), inside, rows))
                vain += len(found.query) - len(pieces[-1].query)
                if self.pairs and vain > max(plain.MOST_PAIRS // 4, plain_cost / speeds.pair):
                    raise _Swamped
                if (count := count + len(found.query)) > most:
                    raise TooManyPairs
        return [self._ranked(Found.joined(pieces)).in_order(self.metric)]

    def _wanted(self, found: Found, inside: Mask, rows: Mask) -> Found:
        """The pairs of this batch that pass. Within one source, the earlier row is the query."""
        if self.alone:
            first, second, _ = self._ranked(found)
            found = found.swapped(first > second)
            found = found.only(inside[found.query] & rows[found.neighbor])
        return found.only(self.pairs.passes(*found[:2])) if self.pairs else found

    def _ranked(self, found: Found) -> Found:
        return found if self.ranks is None else found.renumbered(self.ranks.take)

    def _plain(self, batch: RowNumbers, rows: Mask, asked: Mask | None) -> Iterator[Found]:
        queries = copied(self.call, self.queries, batch)
        pairs = self.pairs and self.pairs.of_queries(batch)
        join = Join(self.data, queries, self.metric, rows, pairs=pairs)
        before, live = self._done, np.ones(len(batch), bool)
        join.report = lambda _, done, __: self._advance(before + done - self._done)
        with closing(pairs_within(join, self.radius, live)) as pieces:
            for query, neighbor, value in pieces:
                found = self._ranked(Found(batch[query], neighbor, value))
                found = found.only(found.query < found.neighbor) if self.alone else found
                yield found if self.ranks is None else found.in_order(self.metric)
                live &= True if asked is None else asked[batch]
