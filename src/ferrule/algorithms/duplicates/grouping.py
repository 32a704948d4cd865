"""Turns a stream of similar pairs into groups, and decides which rows to keep. Host only."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from ferrule.algorithms.exact.pairs import Found
from ferrule.ops.common.arrays import Floats, HostArray, Mask, RowNumbers
from ferrule.ops.native import cpu_kernels

DENSE_GROUP_ROWS = 2048  # rows whose pairs among themselves cost more than one more search


class Copies(NamedTuple):
    """Rows that equal an earlier row in all that matters, and the first such row."""

    rows: RowNumbers
    firsts: RowNumbers

    def split_by(self, keys: Sequence[HostArray], ranks: RowNumbers | None = None) -> "Copies":
        """Only rows with equal `keys` stay together. The first is the one of least rank."""
        if not keys and ranks is None:
            return self
        firsts = np.unique(self.firsts)
        rows = np.concatenate([firsts, self.rows])
        kinds = np.stack([np.concatenate([firsts, self.firsts]), *(key[rows] for key in keys)])
        order = np.lexsort((rows if ranks is None else ranks[rows], *kinds))
        rows, leads = rows[order], np.diff(kinds[:, order], prepend=-1).any(axis=0)
        return Copies(rows[~leads], rows[leads][leads.cumsum() - 1][~leads])


class Grouped(NamedTuple):
    """The rows that have a duplicate, in order. A kept row's match and distance mean nothing."""

    rows: RowNumbers
    groups: RowNumbers  # the first row of each one's group
    sizes: RowNumbers
    keep: Mask
    matches: RowNumbers
    distances: Floats

    def numbered(self, numbers: RowNumbers) -> "Grouped":
        """With each row r called numbers[r]. A group is named anew, after its lowest number."""
        rows, places = numbers[self.rows], self.rows.searchsorted(self.groups)
        lowest = rows.copy()
        np.minimum.at(lowest, places, rows)
        renamed = self._replace(rows=rows, groups=lowest[places], matches=numbers[self.matches])
        order = np.argsort(rows, kind="stable")
        return Grouped._make(column[order] for column in renamed)


# The pairs of the rows of one mask with later rows of another, as `RadiusJoin.pieces` gives them.
Search = Callable[[Mask, Mask], Generator[Found, None, None]]


class Grouping:
    """Of `count` rows, the `copies` have no pairs of their own: they share those of their first.

    Unless `copies_match`, a copy is no duplicate of its first, as under a filter with !=.
    """

    def __init__(self, count: int, copies: Copies, copies_match: bool = True) -> None:
        self._copies, self._copies_match = copies, copies_match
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

    def add_all(self, search: Search, rows: Mask, numbers: RowNumbers | None = None) -> None:
        """Takes the pairs among `rows`, except within dense groups.

        In the masks, but not in the pairs, row r is called numbers[r] if those are given.
        """
        asked, dense_groups = rows.copy(), []
        with closing(search(asked, rows)) as pieces:
            for piece in pieces:
                for group in self.add(piece):
                    own = group if numbers is None else numbers[group]
                    dense_groups.append(own[asked[own]])
                    asked[own] = False
        for group in filter(len, dense_groups):
            inside = np.zeros(len(rows), bool)
            inside[group] = True
            with closing(search(inside, rows & ~inside)) as pieces:
                for piece in pieces:
                    self.add(piece)

    def _settle_copies(self) -> None:
        (rows, firsts), keep = self._copies, self._keep
        matches, distances = self._matches, self._distances
        kept = keep[firsts]
        keep[rows] = kept & (not self._copies_match)
        matches[rows] = np.where(kept, firsts, matches[firsts])
        distances[rows] = np.where(kept, 0, distances[firsts])
        pairs = Found.joined(self._for_copies)
        pairs = pairs.only(keep[pairs.neighbor] & (pairs.value < distances[pairs.query]))
        concerned = np.flatnonzero(np.isin(firsts, pairs.query))
        order = concerned[np.argsort(firsts[concerned])]
        rows, firsts = rows[order], firsts[order]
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
        groups, keep = parents[rows], self._keep[rows]
        return Grouped(
            rows, groups, sizes[groups], keep, self._matches[rows], self._distances[rows]
        )
