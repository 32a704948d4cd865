"""Turns a stream of similar pairs into groups, and decides which rows to keep. Host only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ferrule.algorithms.exact.pairs import Found
from ferrule.ops.common.arrays import Floats, HostArray, Mask, RowNumbers
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.native import cpu_kernels

DENSE_GROUP_ROWS = 2048  # rows whose pairs among themselves cost more than one more search
_BLOCK_ROWS = 1 << 17


class Copies(NamedTuple):
    """Rows that equal an earlier row in all that matters, and the first such row."""

    rows: RowNumbers
    firsts: RowNumbers

    @classmethod
    def joined(cls, parts: "Sequence[Copies]") -> "Copies":
        nothing = cls(np.empty(0, np.int64), np.empty(0, np.int64))
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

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
        self._parents, self._sizes, self._matches = (np.empty(count, np.int64) for _ in range(3))
        self.keep, self._distances = np.empty(count, bool), np.empty(count)
        self._kernels, self._blocks = cpu_kernels(), row_blocks(count, 1, _BLOCK_ROWS)
        self._forest = forest = self._kernels.Forest(
            self._parents, self._sizes, self.keep, self._matches, self._distances
        )
        # Touching fresh memory costs more than the work on it, so threads share that.
        for_each_block(lambda b: self._kernels.clear_groups(forest, b.start, b.stop), self._blocks)
        self._kernels.note_last_copies(forest, *copies, len(copies.rows))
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
            later = pairs.only(neighbor < self._sizes.take(query))  # the query's last copy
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
        self._kernels.group_pairs(self._forest, *pairs, len(pairs.query))

    def link(self, dropped: int, rows: RowNumbers) -> None:
        """Puts `rows` into the group of a row that is not kept."""
        self._join(Found(np.full_like(rows, dropped), rows, np.zeros(len(rows))))

    def _take_late_matches(self) -> None:
        match, row, distance = self.late_matches
        known = self._distances[row]
        better = (distance < known) | ((distance == known) & (match < self._matches[row]))
        self._matches[row[better]], self._distances[row[better]] = match[better], distance[better]

    def _settle_copies(self) -> None:
        pairs = Found.joined(self._for_copies)
        better = self.keep[pairs.neighbor] & (pairs.value < self._distances[pairs.query])
        pairs = pairs.only(better)
        pairs = pairs.at(np.lexsort((pairs.neighbor, pairs.value, pairs.query)))
        self._kernels.settle_copies(
            self._forest, *self.copies, len(self.copies.rows), self._copies_match,
            *pairs, len(pairs.query),
        )  # fmt: skip

    def finish(self) -> Grouped:
        self._settle_copies()
        self._take_late_matches()
        (copies, firsts), parents = self.copies, self._parents
        if not self._copies_match:
            self._kernels.flatten_groups(self._forest, len(parents))
            linked = self._sizes[parents[firsts]] > 1
            copies, firsts = copies[linked], firsts[linked]
        parents[copies] = firsts
        self._kernels.flatten_groups(self._forest, len(parents))
        return self._grouped()

    def _grouped(self) -> Grouped:
        kernels, forest, blocks = self._kernels, self._forest, self._blocks
        places = np.cumsum([0, *(kernels.count_grouped(forest, b.start, b.stop) for b in blocks)])
        kinds = np.int64, np.int64, np.int64, np.bool_, np.int64, np.float64
        grouped = Grouped._make(np.empty(places[-1], kind) for kind in kinds)
        columns = kernels.GroupedRows(*grouped)

        def fill(at: int) -> None:
            kernels.list_grouped(forest, blocks[at].start, columns, places[at], places[at + 1])

        for_each_block(fill, range(len(blocks)))
        return grouped
