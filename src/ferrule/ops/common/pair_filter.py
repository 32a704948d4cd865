"""Which pairs of a query and a row may be in an answer, where that depends on the query.

Every comparison becomes an integer key for each row and an interval of keys for each query, so
nothing here grows with queries x rows. pair_filter.cuh and pair_filter.h make the same tests.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import HostArray, Mask

LOWEST, HIGHEST = -(2**63), 2**63 - 1
ROW_BITS = 32  # of an excluded pair's code

Picks = slice | HostArray


class KeyTest(NamedTuple):
    """A row passes if its key is from the query's `low` to its `high`; if `negated`, if it is not.

    An empty interval is from HIGHEST to LOWEST.
    """

    keys: HostArray  # int32 or int64
    low: NDArray[np.int64]
    high: NDArray[np.int64]
    negated: bool = False

    def mask(self, query: int) -> Mask:
        """The rows that pass for one query, in as few passes over the keys as will do."""
        keys, low, high = self.keys, int(self.low[query]), int(self.high[query])
        inside: Mask = keys == low if low == high else keys <= high
        if LOWEST < low != high:
            inside &= keys >= low
        return ~inside if self.negated else inside

    def passes(self, queries: HostArray, rows: HostArray) -> Mask:
        keys = self.keys[rows]
        inside: Mask = (self.low[queries] <= keys) & (keys <= self.high[queries])
        return ~inside if self.negated else inside


class Exclusions:
    """Pairs that are never returned, in any order: a line for each, with its query and its row."""

    def __init__(self, pairs: NDArray[np.int32]) -> None:
        self.pairs = pairs

    @classmethod
    def of(cls, queries: HostArray, rows: HostArray) -> "Exclusions":
        return cls(np.stack([queries, rows], axis=1, dtype=np.int32, casting="unsafe"))

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def codes(self) -> NDArray[np.int64]:
        """Each query's number above its row's, in order."""
        return np.sort(_codes(*self.pairs.T))

    def spans(self, queries: HostArray) -> NDArray[np.int64]:
        """Where each query's codes start and stop."""
        first = int(queries.min()) if len(queries) else 0
        edges = np.arange(first, queries.max(initial=0) + 2, dtype=np.int64) << ROW_BITS
        starts = self.codes.searchsorted(edges)
        return np.stack([starts[queries - first], starts[queries - first + 1]], axis=1)

    def holds(self, queries: HostArray, rows: HostArray) -> Mask:
        wanted = _codes(queries, rows)
        found: Mask = self.codes.take(self.codes.searchsorted(wanted), mode="clip") == wanted
        return found

    def of_queries(self, picks: Picks) -> "Exclusions":
        if isinstance(picks, slice):
            start, stop = self.codes.searchsorted([picks.start << ROW_BITS, picks.stop << ROW_BITS])
            queries, rows = np.divmod(self.codes[start:stop], 1 << ROW_BITS)
            return Exclusions.of(queries - picks.start, rows)
        starts, stops = self.spans(picks).T
        owners = np.repeat(np.arange(len(picks)), stops - starts)
        places = starts[owners] + np.arange(len(owners)) - owners.searchsorted(owners)
        return Exclusions.of(owners, self.codes[places] % (1 << ROW_BITS))

    def of_rows(self, picks: Picks) -> "Exclusions":
        queries, rows = self.pairs[:, 0], self.pairs[:, 1].astype(np.int64)
        if isinstance(picks, slice):
            kept, places = (picks.start <= rows) & (rows < picks.stop), rows - picks.start
        else:
            kept, places = np.isin(rows, picks), picks.searchsorted(rows)
        return Exclusions.of(queries[kept], places[kept])


class PairFilter(NamedTuple):
    """Passes the pairs that pass every test and are not excluded."""

    queries: int
    rows: int
    tests: tuple[KeyTest, ...] = ()  # the negated ones last
    excluded: Exclusions | None = None

    @classmethod
    def of(cls, tests: Sequence[KeyTest]) -> "PairFilter":
        """Intervals of the same keys, such as the two ends of a period, become one test."""
        joined: list[KeyTest] = []
        for test in sorted(tests, key=lambda test: test.negated):
            for place, other in enumerate([] if test.negated else joined):
                if _same(test.keys, other.keys):
                    low, high = np.maximum(test.low, other.low), np.minimum(test.high, other.high)
                    empty = low > high
                    low[empty], high[empty] = HIGHEST, LOWEST
                    joined[place] = KeyTest(test.keys, low, high)
                    break
            else:
                joined.append(test)
        return cls(len(tests[0].low), len(tests[0].keys), tuple(joined))

    @property
    def first_negated(self) -> int:
        return sum(not test.negated for test in self.tests)

    def intervals(self, picks: Picks) -> NDArray[np.int64]:
        """A line for each of these queries, with each test's low and high."""
        return np.stack([end[picks] for t in self.tests for end in (t.low, t.high)], axis=1)

    def passes(self, queries: HostArray, rows: HostArray) -> Mask:
        """For numbers of queries and of rows, which are broadcast against each other."""
        passed = np.ones(np.broadcast_shapes(queries.shape, rows.shape), bool)
        for test in self.tests:
            passed &= test.passes(queries, rows)
        if self.excluded:
            passed &= ~self.excluded.holds(queries, rows)
        return passed

    def of_queries(self, picks: Picks) -> "PairFilter":
        """For only these queries, numbered from 0."""
        picks, count = _bounded(picks, self.queries)
        if isinstance(picks, slice) and count == self.queries:
            return self
        tests = tuple(t._replace(low=t.low[picks], high=t.high[picks]) for t in self.tests)
        excluded = self.excluded.of_queries(picks) if self.excluded else None
        return PairFilter(count, self.rows, tests, excluded)

    def of_rows(self, picks: Picks) -> "PairFilter":
        """For only these rows, which rise, numbered from 0."""
        picks, count = _bounded(picks, self.rows)
        if count == self.rows:
            return self
        tests = tuple(test._replace(keys=test.keys[picks]) for test in self.tests)
        excluded = self.excluded.of_rows(picks) if self.excluded else None
        return PairFilter(self.queries, count, tests, excluded)


def _codes(queries: HostArray, rows: HostArray) -> NDArray[np.int64]:
    codes: NDArray[np.int64] = np.add(queries.astype(np.int64) << ROW_BITS, rows)
    return codes


def _same(first: HostArray, second: HostArray) -> bool:
    return np.array_equal(first[:64], second[:64]) and np.array_equal(first, second)


def _bounded(picks: Picks, count: int) -> tuple[Picks, int]:
    if isinstance(picks, slice):
        span = range(count)[picks]
        return slice(span.start, span.stop), len(span)
    return picks, len(picks)
