"""Turns a stream of similar pairs into groups, and decides which rows to keep. Host only."""

from typing import NamedTuple

import numpy as np

from ferrule.algorithms.exact.pairs import Found
from ferrule.ops.common.arrays import Floats, Mask, RowNumbers
from ferrule.ops.native import cpu_kernels

DENSE_GROUP_ROWS = 2048  # rows whose pairs among themselves cost more than one more search


class Copies(NamedTuple):
    """Rows that equal an earlier row in all that matters, and the first such row."""

    rows: RowNumbers
    firsts: RowNumbers


class Grouped(NamedTuple):
    """The rows that have a duplicate, in order. A kept row's match and distance mean nothing."""

    rows: RowNumbers
    groups: RowNumbers  # the first row of each one's group
    sizes: RowNumbers
    keep: Mask
    matches: RowNumbers
    distances: Floats


class Grouping:
    """Of `count` rows, the `copies` have no pairs of their own: they share those of their first.

    Unless `copies_match`, a copy is no duplicate of its first, as under a filter with !=.
    """

    def __init__(self, count: int, copies: Copies, copies_match: bool = True) -> None:
        order = np.lexsort(copies)
        self._copies, self._copies_match = Copies(*(c[order] for c in copies)), copies_match
        self._parents, self._keep = np.arange(count), np.ones(count, bool)
        self._matches, self._distances = np.zeros(count, np.int64), np.zeros(count)
        self._last_copy = np.zeros(count, np.int64)
        np.maximum.at(self._last_copy, copies.firsts, copies.rows)
        # A dropped row's copy may come after a kept row that is nearer than the row's own match.
        self._for_copies: list[Found] = []

    def add(self, pairs: Found) -> list[RowNumbers]:
        """Takes all pairs (query < neighbor) of the next queries, ordered by query.

        Returns the dense groups: large sets of rows that one kept row has just dropped, less those
        whose pairs came too. The pairs within such a group can change nothing, and its other pairs
        may come at any later time.
        """
        query, neighbor, _ = pairs
        keep, state = self._keep, (self._parents, self._keep, self._matches, self._distances)
        cpu_kernels().group_pairs(*pairs, len(query), *state)
        if len(self._copies.rows):
            later = pairs.only(neighbor < self._last_copy[query])
            self._for_copies.append(later.only(~keep[later.query] & keep[later.neighbor]))
        # A long enough run of one query cannot lie between two of these.
        crowded = np.unique(query[DENSE_GROUP_ROWS - 1 :: DENSE_GROUP_ROWS])
        spans = zip(*(query.searchsorted(crowded[keep[crowded]] + i) for i in (0, 1)), strict=True)
        groups = [neighbor[a:b] for a, b in spans if b - a >= DENSE_GROUP_ROWS]
        return [group[group > query[-1]] for group in groups]

    def _settle_copies(self) -> None:
        (rows, firsts), keep = self._copies, self._keep
        matches, distances = self._matches, self._distances
        kept = keep[firsts]
        keep[rows] = kept & (not self._copies_match)
        matches[rows] = np.where(kept, firsts, matches[firsts])
        distances[rows] = np.where(kept, 0, distances[firsts])
        pairs = Found.joined(self._for_copies)
        pairs = pairs.only(keep[pairs.neighbor] & (pairs.value < distances[pairs.query]))
        starts, stops = firsts.searchsorted(pairs.query), firsts.searchsorted(pairs.query + 1)
        for index in np.argsort(pairs.neighbor, kind="stable"):
            match, distance = pairs.neighbor[index], pairs.value[index]
            own = rows[starts[index] : stops[index]]
            own = own[(own > match) & (distance < distances[own])]
            matches[own], distances[own] = match, distance

    def _flatten(self) -> RowNumbers:
        """Points every row at the first of its group, and returns the sizes, at those rows."""
        sizes = np.zeros(len(self._parents), np.int64)
        cpu_kernels().flatten_groups(self._parents, len(sizes), sizes)
        return sizes

    def finish(self) -> Grouped:
        self._settle_copies()
        (copies, firsts), parents = self._copies, self._parents
        if not self._copies_match:
            linked = self._flatten()[parents[firsts]] > 1
            copies, firsts = copies[linked], firsts[linked]
        parents[copies] = firsts
        sizes = self._flatten()
        rows = np.flatnonzero((sizes > 1)[parents])
        groups, state = parents[rows], (self._keep, self._matches, self._distances)
        return Grouped(rows, groups, sizes[groups], *(column[rows] for column in state))
