"""Crowds: rows so near one another that their pairs are too many to list.

Only the rows that are kept need their pairs, and which those are shows only in order. So the tasks
leave out the pairs of two crowded rows, and the client asks one worker for them piece by piece.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

import numpy as np

from ferrule.algorithms.duplicates import grouping
from ferrule.algorithms.duplicates.crowds import LocalSearch, Nearest
from ferrule.algorithms.duplicates.find import group_rows
from ferrule.algorithms.duplicates.rules import Rules
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.algorithms.kmeans.passes import fetch_rows
from ferrule.core.loader import ChunkLoader
from ferrule.dask.cluster import Cluster, Step
from ferrule.dask.shards import Shard
from ferrule.dask.worker import Placement, ShardLoader, matrix_loader, union, working
from ferrule.ops.common.arrays import HostArray, Mask, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter

_FEWEST_SAMPLED = 4  # rows of a crowd, below which a sample says nothing of its size

T = TypeVar("T")


def crowds_in(sample: ChunkLoader, radius: float, rows: int) -> tuple[RowNumbers, Mask]:
    """From a sample of so many `rows`: the centres of crowds, and the rows that are in none."""
    found = group_rows(sample, radius, Rules())
    sizes = np.bincount(found.matches[~found.keep], minlength=sample.rows)
    centres = sizes >= max(_FEWEST_SAMPLED, grouping.DENSE_GROUP_ROWS * sample.rows / rows)
    others = ~centres
    others[found.rows[~found.keep & centres[found.matches]]] = False
    return np.flatnonzero(centres), others


def crowded_rows(
    placement: Placement, shard: Shard, centres: HostArray, radius: float
) -> RowNumbers:
    with working(placement) as call:
        rows, asked = ShardLoader(call, shard), matrix_loader(call, centres)
        pieces = RadiusJoin(rows, asked, Metric.COSINE, radius, shard.passing()).pieces()
        return union([np.unique(piece.neighbor) for piece in pieces]) + shard.start


def pairs_outside_crowds(
    rows: ChunkLoader, queries: ChunkLoader, radius: float, masks: list[Mask], crowded: list[Mask]
) -> Iterator[Found]:
    """The pairs with at most one crowded row. The lists are for the rows, then the queries."""
    for mask, asked in (
        (masks[0], masks[1] & ~crowded[1]),
        (masks[0] & ~crowded[0], masks[1] & crowded[1]),
    ):
        if mask.any() and asked.any():
            yield from RadiusJoin(rows, queries, Metric.COSINE, radius, mask).pieces(asked)


def _values_at(placement: Placement, shard: Shard, rows: RowNumbers) -> HostArray:
    with working(placement) as call:
        return fetch_rows(ShardLoader(call, shard), rows - shard.start)


def _joined(*parts: HostArray) -> HostArray:
    return np.concatenate(parts)


def _next_pairs(join: RadiusJoin, asked: Mask, mask: Mask) -> Found:
    join.mask = mask
    with closing(join.pieces(asked)) as pieces:
        return next((piece for piece in pieces if len(piece.query)), Found.joined([]))


def _touching(join: RadiusJoin, group: Mask, others: Mask) -> Mask:
    return LocalSearch(join).touching(group, others)


def _nearest(join: RadiusJoin, *rows: RowNumbers) -> Nearest:
    return LocalSearch(join).nearest(*rows)


def _in_crowds(
    placement: Placement, values: HostArray, radius: float, places: RowNumbers,
    pairs: PairFilter | None, *arguments: HostArray, step: Callable[..., T],
) -> T:  # fmt: skip
    with working(placement) as call:
        rows = matrix_loader(call, values)
        return step(RadiusJoin(rows, rows, Metric.COSINE, radius, None, pairs, places), *arguments)


class CrowdSearch:
    """A `dense_groups.Search` among the crowded `rows`, whose arguments and pairs count `places`.

    The `known` pairs, which are those of all other rows and in order, come along with theirs.
    """

    def __init__(
        self, cluster: Cluster, shards: list[Shard], radius: float, rows: RowNumbers,
        places: RowNumbers, pairs: PairFilter | None, known: Iterator[Found],
    ) -> None:  # fmt: skip
        self._cluster, self._places, self._known = cluster, places, known
        if len(rows):
            parts = [cluster.deal(_values_at, cluster.placement, s, s.own(rows)) for s in shards]
            own = pairs and pairs.of_queries(rows).of_rows(rows)
            self._given = cluster.submit(_joined, *parts), radius, *map(cluster.send, (places, own))

    def _run(self, step: Callable[..., T], *arguments: HostArray) -> T:
        cluster, work = self._cluster, partial(_in_crowds, step=step)
        task = cluster.submit(work, cluster.placement, *self._given, *map(cluster.send, arguments))
        result: T = cluster.result(Step([task], task))
        return result

    def pieces(self, asked: Mask, rows: Mask) -> Generator[Found, None, None]:
        """The next piece of the crowds' pairs is asked for as late as can be."""
        places, known, waiting, last = self._places, self._known, Found.joined([]), -1
        while (left := asked[places] & (places > last)).any():
            if not len((piece := self._run(_next_pairs, left, rows[places])).query):
                break
            last = piece.query[-1]
            while not (waiting.query[-1:] > last).any() and (more := next(known, None)) is not None:
                waiting = Found.joined([waiting, more])
            yield Found.joined([piece, waiting.only(waiting.query <= last)]).in_order(Metric.COSINE)
            waiting = waiting.only(waiting.query > last)
        yield waiting
        yield from known

    def touching(self, group: Mask, others: Mask) -> Mask:
        found, places = np.zeros(len(others), bool), self._places
        found[places] = self._run(_touching, group[places], others[places])
        return found

    def nearest(self, asked: RowNumbers, among: RowNumbers, counts: RowNumbers) -> Nearest:
        order = np.argsort(self._places)
        rows = (order[self._places.searchsorted(own, sorter=order)] for own in (asked, among))
        return self._run(_nearest, *rows, counts)
