"""Pairs by proof on a cluster: each task has a region of lists, and gets the rows that visit it."""

import operator
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.pruning.join import Side, route, share_memory, visit
from ferrule.algorithms.exact.pruning.partition import near_together
from ferrule.algorithms.exact.pruning.planner import labelled, load_if_roomy, partition_for
from ferrule.algorithms.kmeans.passes import fetch_rows
from ferrule.core.loader import ChunkLoader
from ferrule.dask.cluster import Cluster, Future
from ferrule.dask.crowds import pairs_outside_crowds
from ferrule.dask.pairs import held
from ferrule.dask.shards import Shard
from ferrule.dask.worker import Placement, ShardLoader, host_memory, matrix_loader, working
from ferrule.errors import OutOfMemoryError
from ferrule.ops.common.arrays import HostArray, Mask, RowIds, RowNumbers
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.metrics import Metric
from ferrule.ops.duplicates import lists_for, plan, speeds_for
from ferrule.ops.duplicates.lists import Labels, Partition, TooManyPairs

# A task holds a region's members, as many bytes of visitors, and a copy of both.
_REGIONS_PER_MEMORY = 8


class Regions(NamedTuple):
    partition: Partition
    region_of: RowIds  # by list
    number: int  # of regions
    rows: int  # that a task takes of members, and of visitors


class Parcel(NamedTuple):
    """Rows of one shard that are members of one region, or else that visit it."""

    numbers: RowNumbers
    values: HostArray
    labels: Labels
    crowded: Mask


def plan_regions(
    sample: ChunkLoader, chosen: Mask, radius: float, rows: int, workers: int
) -> Regions | None:
    """From the `chosen` rows of a sample of so many `rows`. None if little would be skipped."""
    left = rows * int(chosen.sum()) // len(chosen)
    speeds = speeds_for(sample.call.stream, sample.width)
    sizes = plan.Sizes(left, None, left * left * speeds.own_share)
    if not plan.may_pay(speeds, sizes):
        return None
    trained = partition_for(sample, chosen, Metric.COSINE, radius, sizes, load_if_roomy(sample))
    if trained is None:
        return None
    size = host_memory() // _REGIONS_PER_MEMORY // (sample.width * sample.dtype.itemsize)
    count = max(workers, ceil_div(rows, size))
    centroids = trained[0].centroids
    ordered = trained[0]._replace(centroids=centroids[near_together(centroids, 4 * count)])
    members = np.bincount(labelled(sample, ordered, None), minlength=len(centroids))
    region_of = (members.cumsum() - members) * count // (sample.rows + 1)
    return Regions(ordered, region_of.astype(np.int32), int(region_of[-1]) + 1, size)


def _dispatch(
    placement: Placement, shard: Shard, regions: Regions, crowded: RowNumbers
) -> list[Parcel]:
    """For each region in turn: its members, then its visitors."""
    with working(placement) as call:
        mask, stream = shard.passing(), call.stream
        numbers = np.arange(shard.count_rows()) if mask is None else np.flatnonzero(mask)
        values = fetch_rows(ShardLoader(call, shard), numbers)
        rows, numbers = matrix_loader(call, values), numbers + shard.start
        labels, bits = np.empty(0, np.uint16), np.empty((regions.number, 0), np.uint8)
        if len(numbers):
            load_if_roomy(rows)
            labels = labelled(rows, regions.partition, None)
            side = Side(rows, labels, np.arange(len(numbers)))
            if (room := share_memory(regions.partition, side, side)) is None:
                raise OutOfMemoryError(
                    f"A worker has too little memory on {call.device.name} for the partition that "
                    "another made. Set a `memory` (--memory) that every worker has."
                )
            lists = lists_for(stream)(stream, regions.partition, room.work)
            bits = route(lists, side, regions.region_of, room.members)
    columns = numbers, values, labels, np.isin(numbers, crowded)
    homes, parcels = regions.region_of[labels], []
    for region, line in enumerate(bits):
        coming = np.unpackbits(line, count=len(numbers)).view(bool)
        for own in (homes == region, coming & (homes != region)):
            parcels.append(Parcel._make(column[own] for column in columns))
    return parcels


def _visitor_counts(parcels: list[Parcel]) -> list[int]:
    return [len(parcel.numbers) for parcel in parcels[1::2]]


def _visit_members(
    rows: ChunkLoader, parcel: Parcel, members: Mask, partition: Partition, among: bool
) -> Iterator[Found]:
    def side(mask: Mask) -> Side:
        return Side(rows, parcel.labels, np.flatnonzero(mask))

    spread, coming = side(members & ~parcel.crowded), ~members | among
    for visitors, hosts in (
        *[(spread, spread)] * among,
        (side(coming & (~members | parcel.crowded)), spread),
        (side(coming & ~parcel.crowded), side(members & parcel.crowded)),
    ):
        if len(visitors.numbers) and len(hosts.numbers):
            if (room := share_memory(partition, visitors, hosts)) is None:
                raise TooManyPairs
            for found in visit(partition, visitors, hosts, room, lambda _: None):
                yield found.only(found.value <= partition.radius)


def _search_region(
    placement: Placement, regions: Regions, region: int, among: bool, *parcels: Parcel
) -> Found:
    """The pairs of a region's members with some visitors, and if `among`, with each other."""
    parcel, partition = Parcel(*map(np.concatenate, zip(*parcels, strict=True))), regions.partition
    with working(placement) as call:
        rows = matrix_loader(call, parcel.values)
        load_if_roomy(rows)
        try:
            members = regions.region_of[parcel.labels] == region
            found = held(_visit_members(rows, parcel, members, partition, among))
        except TooManyPairs:  # The plain scan resolves tight clusters, and needs less memory.
            masks, crowded = [np.ones(rows.rows, bool)] * 2, [parcel.crowded] * 2
            found = held(pairs_outside_crowds(rows, rows, partition.radius, masks, crowded))
    return found.renumbered(parcel.numbers.take)


def routed_pairs(
    cluster: Cluster, shards: list[Shard], regions: Regions, crowded: RowNumbers
) -> Iterator[Found]:
    """Every pair with at most one `crowded` row: in no order, either way round, maybe twice."""
    sent, placement = cluster.send(regions), cluster.placement
    routed = [cluster.deal(_dispatch, placement, s, sent, s.own(crowded)) for s in shards]
    # Each parcel is a task of its own, so that only it leaves the worker that made it.
    parts: list[Any] = [_visitor_counts, *map(operator.itemgetter, range(2 * regions.number))]
    by_shard = []
    while routed:
        by_shard.append(cluster.parts_of(routed.pop(0), parts))
        cluster.report("Routing", len(by_shard), len(shards))
    counting, *parcels = map(list, zip(*by_shard, strict=True))
    counts = np.array(list(cluster.each(counting)))
    turns = (counts.cumsum(axis=0) - counts) // regions.rows  # by shard and region
    tasks = [
        (region // cluster.workers, turn, region, members + visitors)
        for region, members in enumerate(parcels[::2])
        for turn in np.unique(turns[:, region]).tolist()
        for visitors in [list(compress(parcels[2 * region + 1], turns[:, region] == turn))]
    ]
    tasks.sort(key=lambda task: task[:3], reverse=True)  # so that all workers have one at a time

    def search() -> Future:
        _, turn, region, own = tasks.pop()  # a parcel is freed once no task is left for it
        return cluster.deal(_search_region, placement, sent, region, not turn, *own, turn=region)

    return cluster.each((search() for _ in range(len(tasks))), "Searching", len(tasks))
