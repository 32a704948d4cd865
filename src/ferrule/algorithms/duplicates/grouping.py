"""Turns a stream of similar pairs into groups, and decides which rows to keep. Host only."""

import numpy as np
from numpy.typing import NDArray

from ferrule.algorithms.exact.within import Found
from ferrule.ops.common.arrays import RowNumbers
from ferrule.ops.common.identical.groups import spans_and_members

DENSE_GROUP_ROWS = 2048  # rows whose pairs among themselves cost more than one more search


class Grouping:
    """`first_of` gives each row's first identical row. The others are copies, and have no pairs."""

    def __init__(self, first_of: RowNumbers) -> None:
        count = len(first_of)
        self.first_of = first_of
        self.keep = first_of == np.arange(count)
        self.duplicate_of = np.full(count, -1, np.int64)
        self.distance = np.full(count, np.inf)
        self._parent = first_of.copy()
        self._last_copy = np.arange(count)
        self._last_copy[first_of[~self.keep]] = np.flatnonzero(~self.keep)
        # A dropped row's copy may come after a kept row that is nearer than the row's own match.
        self._for_copies: list[Found] = []

    def add(self, pairs: Found) -> list[RowNumbers]:
        """Takes all pairs (query < neighbor) of the next queries, ordered by query.

        Returns the dense groups: large sets of rows that one kept row has just dropped. The pairs
        within such a group can change nothing, and its other pairs may come at any later time.
        """
        query, neighbor, distance = pairs
        self._unite(query, neighbor)
        edges = np.flatnonzero(np.diff(query, prepend=-1, append=-1))
        rows, keep, dense_groups = query[edges[:-1]].tolist(), self.keep, []
        for row, start, stop in zip(rows, edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            if keep[row]:
                keep[neighbor[start:stop]] = False
                if stop - start >= DENSE_GROUP_ROWS:
                    dense_groups.append(neighbor[start:stop].copy())
        kept = keep[query]
        self._offer(neighbor[kept], query[kept], distance[kept])
        later = ~kept & keep[neighbor] & (neighbor < self._last_copy[query])
        self._for_copies.append(Found(query[later], neighbor[later], distance[later]))
        return dense_groups

    def _offer(self, rows: RowNumbers, matches: RowNumbers, distances: NDArray[np.float64]) -> None:
        """Gives each row its nearest match. Among equals the earliest offer, or row, stays."""
        order = np.lexsort((matches, distances, rows))
        order = order[np.diff(rows[order], prepend=-1) != 0]
        order = order[distances[order] < self.distance[rows[order]]]
        self.duplicate_of[rows[order]] = matches[order]
        self.distance[rows[order]] = distances[order]

    def _roots(self, rows: RowNumbers) -> RowNumbers:
        parent = self._parent
        roots = parent[rows]
        while ((above := parent[roots]) != roots).any():
            parent[roots] = parent[above]  # halves the paths, so long chains take few rounds
            roots = parent[roots]
        parent[rows] = roots
        return roots

    def _unite(self, left: RowNumbers, right: RowNumbers) -> None:
        while len(left):
            roots = self._roots(np.concatenate([left, right]))
            left, right = roots[: len(left)], roots[len(left) :]
            left, right = left[left != right], right[left != right]
            np.minimum.at(self._parent, np.maximum(left, right), np.minimum(left, right))

    def finish(self) -> RowNumbers:
        """Settles the copies, and returns the lowest row of each row's group."""
        is_copy = self.first_of != np.arange(len(self.first_of))
        spans, copies = spans_and_members(np.where(is_copy, self.first_of, -1))
        firsts = self.first_of[copies]
        kept = self.keep[firsts]
        self.duplicate_of[copies] = np.where(kept, firsts, self.duplicate_of[firsts])
        self.distance[copies] = np.where(kept, 0, self.distance[firsts])
        pairs = Found.joined(self._for_copies)
        nearer = self.keep[pairs.neighbor] & (pairs.value < self.distance[pairs.query])
        for index in np.flatnonzero(nearer)[np.argsort(pairs.neighbor[nearer], kind="stable")]:
            first, match, distance = (column[index] for column in pairs)
            own = copies[spans[first, 0] : spans[first].sum()]
            own = own[(own > match) & (distance < self.distance[own])]
            self.duplicate_of[own], self.distance[own] = match, distance
        return self._roots(np.arange(len(self.first_of)))
