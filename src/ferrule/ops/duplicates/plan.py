"""Pure planning: how many lists to make, and whether they beat the plain scan.

No answer depends on it. Costs are in pairs of the plain scan.
"""

import math
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray

MOST_LISTS = 65280  # whole tiles, whose labels fit 16 bits and leave one for rows without a list
FEWEST_LISTS = 16

_USUAL_WIDTH, _NARROWEST = 384, 128  # narrower rows are scanned no faster


class Speeds(NamedTuple):
    """What the steps cost on one kind of device, at the usual width."""

    fewest_pairs: float  # a smaller search is over before the lists are made
    route: float  # a row and a centroid, for its label and its visits together
    meet: float  # a visitor and a member
    visit: float  # bringing a visitor to a list
    row: float  # sorting and quantizing a row
    lists_per_root: float  # lists for each square root of the rows
    pair: float = 1  # refining a pair, and bringing it to the host
    sample: int = 24  # rows to train on for each list, if they fit
    iterations: int = 4  # more would shorten the search by less than they take
    own_share: float = 1  # of all pairs, that the plain scan of rows against themselves takes
    reread: float = 0  # a row of a file, decoded again for each time that the rows fill the memory

    def at_width(self, width: int) -> "Speeds":
        """A pair of wider rows takes longer, which makes the host's share count for less."""
        shrink = _USUAL_WIDTH / max(width, _NARROWEST)
        costs = self._replace(row=self.row * shrink, pair=self.pair * shrink)
        return costs._replace(fewest_pairs=self.fewest_pairs * shrink)


class Estimate(NamedTuple):
    """What a sample says of a partition into `lists`."""

    lists: int
    visits: float  # of a row
    share: float  # of all rows that are in the lists that a row visits
    crowding: float = 0  # the share of all pairs that lie in crowds, which the two leave out


class Sizes(NamedTuple):
    """A search of `rows` against `others`, or against themselves, and the plain scan's cost."""

    rows: int
    others: int | None = None
    plain: float = math.inf


def list_count(speeds: Speeds, sizes: Sizes) -> int:
    """Routing grows with the lists and meeting shrinks, so the best is near a square root."""
    rows, others, _ = sizes
    size = rows if others is None else 2 * rows * others / (rows + others)
    return min(max(round(speeds.lists_per_root * math.sqrt(size)), FEWEST_LISTS), MOST_LISTS)


def cost(speeds: Speeds, estimate: Estimate, sizes: Sizes) -> float:
    """Each row of either side visits the other side's lists."""
    rows, others, _ = sizes
    visitors, pairs = (rows, rows * rows) if others is None else (rows + others, 2 * rows * others)
    each = speeds.row + speeds.route * estimate.lists + speeds.visit * estimate.visits
    return visitors * each + speeds.meet * estimate.share * pairs


def may_pay(speeds: Speeds, sizes: Sizes) -> bool:
    """Whether lists could win at all: if every row visited only its own."""
    if sizes.plain < max(speeds.fewest_pairs, 1):
        return False
    lists = list_count(speeds, sizes)
    return cost(speeds, Estimate(lists, 1, 1 / lists), sizes) < sizes.plain


class Cut(NamedTuple):
    """Each list's visitors in batches, list after list."""

    lists: HostArray
    before: HostArray  # visitors of the same list in earlier batches
    filled: HostArray
    ranges: HostArray  # the tiles that hold the list's members: the first, and the stop


def cut_visits(visits: HostArray, starts: HostArray, size: int, tile: int) -> Cut:
    """For lists with so many `visits`, and members from their `starts`. Empty ones get none."""
    visits = visits[: len(starts) - 1]
    each = np.where(np.diff(starts[: len(visits) + 1]) > 0, -(-visits // size), 0)
    lists = np.repeat(np.arange(len(visits)), each)
    before = (np.arange(len(lists)) - (each.cumsum() - each)[lists]) * size
    ranges = np.stack([starts[lists] // tile, -(-starts[lists + 1] // tile)], axis=1)
    return Cut(lists, before, np.minimum(visits[lists] - before, size), ranges)
