"""The pairs within a radius by the plain scan, in order and in bounded pieces."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.algorithms.exact.join import Join
from ferrule.core.loader import Chunk
from ferrule.ops.common.arrays import Mask, RowIds, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.ops.duplicates.lists import TooManyPairs
from ferrule.ops.exact.batch import PAIRS, Counters, Pairs, QuantizedQueries
from ferrule.ops.exact.scan.cpu import Within
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Stream

# The most pairs held at once while streaming, unless a single query has more.
MOST_PAIRS = 1 << 22


class Found(NamedTuple):
    query: RowNumbers
    neighbor: RowNumbers
    value: NDArray[np.float64]

    @classmethod
    def joined(cls, pieces: "list[Found]") -> "Found":
        nothing = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *pieces, strict=True)))

    def swapped(self, which: Mask | bool = True) -> "Found":
        """With the query and the neighbour exchanged, in all pairs or in some."""
        query, neighbor, value = self
        return Found(np.where(which, neighbor, query), np.where(which, query, neighbor), value)

    def renumbered(self, number: Callable[[RowNumbers], RowNumbers]) -> "Found":
        return Found(number(self.query), number(self.neighbor), self.value)

    def at(self, picks: RowNumbers | slice) -> "Found":
        return Found(self.query[picks], self.neighbor[picks], self.value[picks])

    def only(self, wanted: Mask) -> "Found":
        return self if wanted.all() else self.at(np.flatnonzero(wanted))

    def in_order(self, metric: Metric) -> "Found":
        """By query, then best first, then by neighbour. A pair that came twice is left once."""
        if not (count := len(self.query)):
            return self
        first, ordered = int(self.query.min()), Found._make(map(np.empty_like, self))
        ends = np.zeros(int(self.query.max()) - first + 2, np.uint32)
        order = cpu_kernels().order_pairs
        left = order(*self, count, metric.sign, first, len(ends) - 1, ends, *ordered)
        return ordered.at(slice(left))


class _Collector:
    """Keeps the refined pairs that are within the radius, on the host."""

    k = 0

    def __init__(self, metric: Metric, radius: float, first_query: int, limited: bool) -> None:
        self.metric, self.threshold = metric, radius
        self.first_query, self.limited = first_query, limited
        self.pieces: list[Found] = []
        self.count = 0

    def merge(self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first: int) -> None:
        count = min(Counters.read(stream, queries).pairs, pairs.capacity)
        stream.copy(queries.counters[PAIRS : PAIRS + 1], np.zeros(1, np.uint64))
        value = stream.download(pairs.distances[:count])
        near = value >= self.threshold if self.metric.is_product else value <= self.threshold
        self._count(int(np.count_nonzero(near)))
        query = stream.download(pairs.queries[:count])[near]
        if queries.slots is not None:
            query = stream.download(queries.slots)[query]
        neighbor = stream.download(pairs.rows[:count])[near] + np.int64(first)
        self.pieces.append(Found(query + np.int64(self.first_query), neighbor, value[near]))

    def cpu_goal(self, stream: Stream, first: int) -> Within:
        def collect(query: RowIds, neighbor: RowIds, value: NDArray[np.float64]) -> None:
            self._count(len(value))
            numbers = query + np.int64(self.first_query), neighbor + np.int64(first)
            self.pieces.append(Found(*numbers, value.copy()))

        return Within(self.threshold, collect)

    def _count(self, more: int) -> None:
        self.count += more
        if self.limited and self.count > MOST_PAIRS:
            raise TooManyPairs


def _try_queries(
    join: Join, group: Chunk, slots: RowIds, radius: float, asked: Mask | None
) -> Found | None:
    collector = _Collector(join.metric, radius, group.first, limited=len(slots) > 1)
    try:
        join.search(group, slots, collector, asked)
    except TooManyPairs:
        return None
    return Found.joined(collector.pieces).in_order(join.metric)


def pairs_within(
    join: Join, radius: float, asked: Mask | None = None
) -> Generator[Found, None, None]:
    """The pairs of all queries, or of those that `asked` passes, in order and in bounded pieces.

    Between pieces, the caller may take queries out of `asked`.
    """
    size = join.division.queries
    with closing(join.groups()) as groups:
        for group in groups:
            slots = group.chosen(asked)
            slots = np.arange(len(group.values), dtype=np.int32) if slots is None else slots
            if not len(slots):
                join.queries.account_for(group, slots, asked)
            while len(slots):
                found = _try_queries(join, group, slots[:size], radius, asked)
                if found is None:
                    size = max(1, min(size, len(slots)) // 8)
                    continue
                slots = slots[size:]
                if len(found.query) < MOST_PAIRS // 4:
                    size = min(2 * size, join.division.queries)
                yield found
                if asked is not None:
                    slots = slots[asked[group.first :][slots]]
