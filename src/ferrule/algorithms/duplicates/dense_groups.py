"""Gives a `Grouping` the pairs that it needs: of a dense group's, only a few. Host only."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple, Protocol

import numpy as np

from ferrule.algorithms.duplicates.grouping import Grouping
from ferrule.algorithms.exact.pairs import Found
from ferrule.ops.common.arrays import Floats, Mask, RowNumbers


class Search(Protocol):
    """Finds the pairs that count."""

    def pieces(self, asked: Mask, rows: Mask) -> Generator[Found, None, None]:
        """The pairs of `asked` with later `rows`, in order. Both may shrink between pieces."""

    def touching(self, group: Mask, others: Mask) -> Mask:
        """Those of the `others` that are in a pair with any of the `group`."""

    def nearest(
        self, asked: RowNumbers, among: RowNumbers, counts: RowNumbers
    ) -> tuple[RowNumbers, Floats]:
        """For each of `asked`: the place and distance of its nearest in so many of `among`."""


class _DenseGroup(NamedTuple):
    members: RowNumbers
    done: int  # the rows before this one had given all their pairs when it was found


class Feeder(NamedTuple):
    """Pairs and the grouping count ranks. In the search's arguments, rank r is row numbers[r].

    `mutual` is as in `Rules`.
    """

    grouping: Grouping
    search: Search
    mutual: bool
    numbers: RowNumbers | None = None

    def add_pairs_among(self, rows: Mask) -> None:
        groups = self._add_in_order(rows)
        if groups and self.mutual:
            self._match(groups, self._link(groups, rows))
            return
        for group in groups:
            inside = self._mask_of(group, len(rows))
            with closing(self.search.pieces(inside, rows & ~inside)) as pieces:
                for piece in pieces:
                    self.grouping.add(piece)

    def _rows(self, ranks: RowNumbers) -> RowNumbers:
        return ranks if self.numbers is None else self.numbers[ranks]

    def _mask_of(self, group: _DenseGroup, count: int) -> Mask:
        mask = np.zeros(count, bool)
        mask[self._rows(group.members)] = True
        return mask

    def _add_in_order(self, rows: Mask) -> list[_DenseGroup]:
        """Settles every `keep`. Dense groups leave the search as they are found."""
        asked, reached, groups = rows.copy(), rows.copy(), []
        with closing(self.search.pieces(asked, reached)) as pieces:
            for piece in pieces:
                for members in self.grouping.add(piece):
                    if len(members := members[asked[self._rows(members)]]):
                        groups.append(_DenseGroup(members, piece.query[-1] + 1))
                        own = self._rows(members)
                        asked[own], reached[own] = False, not self.mutual
        return groups

    def _link(self, groups: list[_DenseGroup], rows: Mask) -> Mask:
        """Joins each group with the rows that touch it. Returns those rows, by rank."""
        numbers, outside, near = self.numbers, rows.copy(), np.zeros(len(rows), bool)
        for group in groups:
            inside = self._mask_of(group, len(rows))
            outside &= ~inside
            outside[slice(group.done) if numbers is None else numbers[: group.done]] = False
            touching = self.search.touching(inside, outside)
            ranks = np.flatnonzero(touching if numbers is None else touching[numbers])
            self.grouping.link(group.members[0], ranks)
            near[ranks] = True
        return near

    def _match(self, groups: list[_DenseGroup], near: Mask) -> None:
        """Finds the members, and their copies, the nearest earlier kept row that is `near`."""
        if not len(kept := np.flatnonzero(near & self.grouping.keep)):
            return
        members, copies = np.concatenate([group.members for group in groups]), self.grouping.copies
        own = np.isin(copies.firsts, members)
        dropped, firsts = (np.concatenate([members, side[own]]) for side in copies)
        earlier = kept.searchsorted(dropped)
        places, distances = self.search.nearest(self._rows(firsts), self._rows(kept), earlier)
        self.grouping.late_matches = Found(kept[places], dropped, distances)
