"""Duplicates: workers find the similar pairs, and the client groups the rows that have any."""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ferrule.algorithms.duplicates.dense_groups import Feeder
from ferrule.algorithms.duplicates.grouping import Copies, Grouped, Grouping
from ferrule.algorithms.duplicates.identical import distinct_rows
from ferrule.algorithms.duplicates.result import Duplicates, result_of_groups, result_of_matches
from ferrule.algorithms.duplicates.rules import Rules, check_rules, radius_for
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.pruning.planner import sample_of
from ferrule.algorithms.kmeans.passes import fetch_rows
from ferrule.core.context import Memory
from ferrule.core.filters import Filter
from ferrule.core.kept import row_columns
from ferrule.core.notices import warn_of_skipped
from ferrule.core.progress import Progress
from ferrule.core.results import SomeIds
from ferrule.dask.against import matches_on
from ferrule.dask.cluster import Client, Cluster, Step
from ferrule.dask.crowds import CrowdSearch, crowded_rows, crowds_in, pairs_outside_crowds
from ferrule.dask.pairs import held
from ferrule.dask.routing import Regions, plan_regions, routed_pairs
from ferrule.dask.shards import Shard, cut, joined_ids
from ferrule.dask.worker import (
    NO_ROWS,
    Placement,
    ShardLoader,
    host_memory,
    matrix_loader,
    union,
    working,
)
from ferrule.ops.common.arrays import HostArray, Mask, RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.ops.duplicates import lists_for, plan
from ferrule.tables import from_numpy
from ferrule.tables.buffers import to_numpy
from ferrule.tables.parts import KeptBatch, Spill

_MOST_BUCKETS = 64
_SAMPLES_PER_MEMORY = 8  # of the worker that trains on it


class _Survey(NamedTuple):
    """What a first reading finds in a shard."""

    copies: Copies
    skipped: RowNumbers
    distinct: int
    sample: HostArray | None


def _survey(placement: Placement, shard: Shard, total: int) -> _Survey:
    with working(placement) as call:
        loader = ShardLoader(call, shard)
        distinct, (rows, firsts) = distinct_rows(loader, shard.passing())
        count = int(distinct.sum())
        speeds, row_bytes = lists_for(call.stream).SPEEDS, loader.width * loader.dtype.itemsize
        size = speeds.sample * plan.list_count(speeds, plan.Sizes(total))
        size = min(size, host_memory() // _SAMPLES_PER_MEMORY // row_bytes)
        wanted = math.ceil(size * count / max(total, 1))
        sample = fetch_rows(loader, sample_of(distinct, count, wanted) if count else NO_ROWS)
    return _Survey(
        Copies(rows + shard.start, firsts + shard.start), loader.left_out(), count, sample
    )


def _without_sample(survey: _Survey) -> _Survey:
    return survey._replace(sample=None)


def _plan(
    placement: Placement, radius: float, workers: int, *surveys: _Survey
) -> tuple[HostArray, Regions | None]:
    """The centres of crowds, and the regions if pairs are worth skipping."""
    values = np.concatenate([own.sample for own in surveys if own.sample is not None])
    if not (rows := sum(own.distinct for own in surveys)):
        return values, None
    with working(placement) as call:
        sample = matrix_loader(call, values)
        centres, others = crowds_in(sample, radius, rows)
        return values[centres], plan_regions(sample, others, radius, rows, workers)


def _flags(shard: Shard, rows: RowNumbers) -> Mask:
    flags = np.zeros(shard.count_rows(), bool)
    flags[shard.own(rows) - shard.start] = True
    return flags


def _passing(shard: Shard) -> Mask:
    mask = shard.passing()
    return np.ones(shard.count_rows(), bool) if mask is None else mask


def _compare_shards(
    placement: Placement, earlier: Shard, later: Shard, radius: float, crowded: RowNumbers
) -> Found:
    with working(placement) as call:
        rows = ShardLoader(call, later)
        asked = rows if earlier.start == later.start else ShardLoader(call, earlier)
        masks = [_passing(shard) for shard in (later, earlier)]
        flags = [_flags(shard, crowded) for shard in (later, earlier)]
        query, neighbor, value = held(pairs_outside_crowds(rows, asked, radius, masks, flags))
    return Found(query + earlier.start, neighbor + later.start, value)


def _all_pairs_of_shards(
    cluster: Cluster, shards: list[Shard], radius: float, crowded: RowNumbers
) -> Iterator[Found]:
    both = [(earlier, later) for at, earlier in enumerate(shards) for later in shards[at:]]
    tasks = (
        cluster.deal(
            _compare_shards,
            cluster.placement,
            a,
            b,
            radius,
            union([a.own(crowded), b.own(crowded)]),
        )
        for a, b in both
    )
    return cluster.each(tasks, "Searching", len(both))


class _Grouper:
    """The client's part. A row's key is its rank, or without `prefer` its number.

    Whatever tasks must agree on passes through the client: were it found again after a worker's
    death, it could differ.
    """

    def __init__(self, cluster: Cluster, radius: float, rules: Rules) -> None:
        self.cluster, self.radius, self.rules = cluster, radius, rules
        self.source, placement = cluster.sources[0], cluster.placement
        self.total = self.source.count_rows()
        # Without regions, each pair of shards is a task.
        self.shards = self._cut(math.ceil(2 * math.sqrt(cluster.tasks_wanted)), NO_ROWS)
        surveys = [cluster.deal(_survey, placement, shard, self.total) for shard in self.shards]
        brief = (cluster.parts_of(survey, [_without_sample])[0] for survey in surveys)
        copies, skipped, _, _ = zip(*cluster.each(brief, "Reading", len(surveys)), strict=True)
        warn_of_skipped(union([*skipped]), self.source.name)
        self.copies = rules.alike(Copies.joined(copies))
        task = cluster.submit(_plan, placement, radius, cluster.workers, *surveys)
        centres, self.regions = cluster.result(Step([task], task), "Sampling")
        pieces = self.regions.number if self.regions else len(self.shards)
        self.shards, self.crowded = self._cut(pieces, union([self.copies.rows, *skipped])), NO_ROWS
        if len(centres):
            sent = cluster.send(centres)
            tasks = (
                cluster.deal(crowded_rows, placement, own, sent, radius) for own in self.shards
            )
            self.crowded = union([*cluster.each(tasks, "Finding crowds", len(self.shards))])

    def _cut(self, pieces: int, without: RowNumbers) -> list[Shard]:
        shards = cut(self.source, pieces, self.rules.mask)
        for shard in shards:
            if len(shard.own(without)):
                shard.filter = Filter.packed(_passing(shard) & ~_flags(shard, without))
        return shards

    def _keys(self, rows: RowNumbers) -> RowNumbers:
        return rows if self.rules.ranks is None else self.rules.ranks[rows]

    def _collect(self, spill: Spill) -> tuple[list[list[KeptBatch]], RowNumbers]:
        """The pairs of keys that pass the filter, by ranges of the lower, and all their keys."""
        if self.regions is None:
            found = _all_pairs_of_shards(self.cluster, self.shards, self.radius, self.crowded)
        else:
            found = routed_pairs(self.cluster, self.shards, self.regions, self.crowded)
        count = min(len(self.shards), _MOST_BUCKETS)
        edges, paired = np.arange(count + 1) * self.total // count, []
        buckets: list[list[KeptBatch]] = [[] for _ in range(count)]
        for pairs in found:
            pairs = pairs.swapped(self._keys(pairs.query) > self._keys(pairs.neighbor))
            if self.rules.pairs is not None:
                pairs = pairs.only(self.rules.pairs.passes(pairs.query, pairs.neighbor))
            pairs = pairs.renumbered(self._keys)
            paired.append(union([pairs.query, pairs.neighbor]))
            pairs = pairs.at(np.argsort(pairs.query))
            cuts = pairs.query.searchsorted(edges)
            for bucket, start, stop in zip(buckets, cuts, cuts[1:], strict=False):
                columns = map(from_numpy, pairs.at(np.arange(start, stop)))
                bucket += [spill.keep(pa.record_batch([*columns], Found._fields))] * int(
                    stop > start
                )
        return buckets, union(paired)

    def group(self, spill: Spill) -> Grouped:
        buckets, paired = self._collect(spill)
        copies, crowded = Copies(*map(self._keys, self.copies)), self._keys(self.crowded)
        # Rows are grouped by their places among those that may have a duplicate.
        keys = union([paired, crowded, *copies])
        places, rules = keys.searchsorted(crowded), self.rules

        def in_order(bucket: list[KeptBatch]) -> Found:
            pairs = Found.joined([Found(*map(to_numpy, kept().columns)) for kept in bucket])
            return pairs.renumbered(keys.searchsorted).in_order(Metric.COSINE)

        known = map(in_order, buckets)
        crowds = CrowdSearch(
            self.cluster, self.shards, self.radius, self.crowded, places, rules.pairs, known
        )
        grouping = Grouping(len(keys), Copies(*map(keys.searchsorted, copies)), rules.copies_match)
        Feeder(grouping, crowds, rules.mutual).add_pairs_among(np.isin(keys, crowded))
        return grouping.finish().numbered(keys if rules.order is None else rules.order[keys])


def _ids_of(cluster: Cluster, shards: list[Shard], rows: RowNumbers) -> SomeIds | None:
    tasks = (cluster.deal(Shard.ids_at, shard, shard.own(rows)) for shard in shards)
    return joined_ids(list(cluster.each(tasks)))


def duplicates(
    client: Client,
    data: Any,
    *,
    similarity: float = 0.95,
    against: Any = None,
    prefer: str | None = None,
    where: Any = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = False,
) -> Duplicates:
    """`ferrule.duplicates` on a cluster, with the same answer."""
    radius, inputs = radius_for(similarity), [data] if against is None else [data, against]
    with Cluster(client, *inputs, device=device, memory=memory, progress=progress) as cluster:
        source, other = cluster.sources[0], cluster.sources[-1]
        count, kept = source.count_rows(), row_columns(source)
        if against is not None:
            other.ids()  # a fault in them shows before the search
            found, shards = matches_on(cluster, radius, check_rules(source, other, where, prefer))
            ids = _ids_of(cluster, shards, found.query)
            return result_of_matches(found, ids, other, kept, source, count)
        grouper = _Grouper(cluster, radius, Rules.of(source, count, None, where, prefer))
        with closing(Spill()) as spill:
            grouped = grouper.group(spill)
        ids = _ids_of(cluster, grouper.shards, grouped.rows)
        return result_of_groups(grouped, ids, kept, source, count)
