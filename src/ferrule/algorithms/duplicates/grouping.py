"""Turns a stream of similar pairs into groups, and decides which rows to keep. Host only."""

from collections.abc import Sequence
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


def dense_runs(pairs: Found) -> list[Found]:
    """Of pairs that are ordered by query, those of each query that has enough for a dense group."""
    # A long enough run of one query cannot lie between two of these.
    crowded = np.unique(pairs.query[DENSE_GROUP_ROWS - 1 :: DENSE_GROUP_ROWS])
    spans = zip(*(pairs.query.searchsorted(crowded + i) for i in (0, 1)), strict=True)
    return [pairs.at(slice(a, b)) for a, b in spans if b - a >= DENSE_GROUP_ROWS]


class Grouping:
    """Of `count` rows, the `copies` have no pairs of their own: they share those of their first.

    Unless `copies_match`, a copy is no duplicate of its first, as under a filter with !=.
    """

    def __init__(self, count: int, copies: Copies, copies_match: bool = True) -> None:
        self.copies, self._copies_match = copies, copies_match
        self._parents, self.keep = np.arange(count), np.ones(count, bool)
        self._matches, self._distances = np.zeros(count, np.int64), np.zeros(count)
        self._last_copy = np.zeros(count, np.int64)
        np.maximum.at(self._last_copy, copies.firsts, copies.rows)
        # A dropped row's copy may come after a kept row that is nearer than the row's own match.
        self._for_copies: list[Found] = []
        self._listings = np.zeros(0 if copies_match else count, np.int32)
        self.late_matches = Found.joined([])  # of rows in dense groups, and of their copies

    def add(self, pairs: Found) -> list[RowNumbers]:
        """Takes all pairs (query < neighbor) of the next queries, ordered by query.

        Returns the dense groups: dropped rows of one group whose own pairs are still to come, and
        would be very many. Those within it can change nothing, and the others decide no `keep`.
        """
        query, neighbor, _ = pairs
        keep = self.keep
        self._join(pairs)
        if len(self.copies.rows):
            later = pairs.only(neighbor < self._last_copy[query])
            self._for_copies.append(later.only(~keep[later.query] & keep[later.neighbor]))
        dense = [run.neighbor for run in dense_runs(pairs) if keep[run.query[0]]]
        if not self._copies_match:
            dense += self._often_listed(neighbor)
        return [group[group > query[-1]] for group in dense]

    def _often_listed(self, neighbors: RowNumbers) -> list[RowNumbers]:
        """Under !=, thousands of kept rows can each match the same few rows."""
        np.add.at(self._listings, neighbors, np.int32(1))
        rows = np.unique(neighbors[self._listings[neighbors] >= DENSE_GROUP_ROWS])
        roots = rows = rows[~self.keep[rows]]
        while ((above := self._parents[roots]) != roots).any():
            roots = above
        return [rows[roots == root] for root in np.unique(roots)]

    def _join(self, pairs: Found) -> None:
        state = self._parents, self.keep, self._matches, self._distances
        cpu_kernels().group_pairs(*pairs, len(pairs.query), *state)

    def link(self, dropped: int, rows: RowNumbers) -> None:
        """Puts `rows` into the group of a row that is not kept."""
        self._join(Found(np.full_like(rows, dropped), rows, np.zeros(len(rows))))

    def _take_late_matches(self) -> None:
        match, row, distance = self.late_matches
        known = self._distances[row]
        better = (distance < known) | ((distance == known) & (match < self._matches[row]))
        self._matches[row[better]], self._distances[row[better]] = match[better], distance[better]

    def _settle_copies(self) -> None:
        (rows, firsts), keep = self.copies, self.keep
        matches, distances = self._matches, self._distances
        state = keep, matches, distances
        cpu_kernels().settle_copies(rows, firsts, len(rows), self._copies_match, *state)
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

    def finish(self) -> Grouped:
        self._settle_copies()
        self._take_late_matches()
        (copies, firsts), parents, kernels = self.copies, self._parents, cpu_kernels()
        sizes = self._last_copy  # fresh memory would cost more than the work on it
        if not self._copies_match:
            kernels.flatten_groups(parents, len(sizes), sizes)
            linked = sizes[parents[firsts]] > 1
            copies, firsts = copies[linked], firsts[linked]
        parents[copies] = firsts
        count = kernels.flatten_groups(parents, len(sizes), sizes)
        rows, groups, group_sizes = (np.empty(count, np.int64) for _ in range(3))
        kernels.list_grouped(parents, sizes, count, rows, groups, group_sizes)
        own = self.keep.take(rows), self._matches.take(rows), self._distances.take(rows)
        return Grouped(rows, groups, group_sizes, *own)
