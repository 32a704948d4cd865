"""Pairs by proof on a cluster: each task has a region of lists, and gets the rows that visit it."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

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

REGION_BYTES = 4 << 30  # of members. With their visitors and a copy, they take several times that
_REGIONS_PER_MEMORY = 16


class Regions(NamedTuple):
    partition: Partition
    region_of: RowIds  # by list
    number: int  # of regions


class Parcel(NamedTuple):
    """Rows of one shard that visit a list of one region. Every row visits its own."""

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
    size = min(REGION_BYTES, host_memory() // _REGIONS_PER_MEMORY)
    count = max(workers, ceil_div(rows * sample.width * sample.dtype.itemsize, size))
    centroids = trained[0].centroids
    ordered = trained[0]._replace(centroids=centroids[near_together(centroids, 4 * count)])
    members = np.bincount(labelled(sample, ordered, None), minlength=len(centroids))
    region_of = (members.cumsum() - members) * count // (sample.rows + 1)
    return Regions(ordered, region_of.astype(np.int32), int(region_of[-1]) + 1)


def _dispatch(
    placement: Placement, shard: Shard, regions: Regions, crowded: RowNumbers
) -> list[Parcel]:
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
    chosen = (np.unpackbits(line, count=len(numbers)).view(bool) for line in bits)
    return [Parcel(*(column[own] for column in columns)) for own in chosen]


def _visit_members(
    rows: ChunkLoader, parcel: Parcel, members: Mask, partition: Partition
) -> Iterator[Found]:
    def side(mask: Mask) -> Side:
        return Side(rows, parcel.labels, np.flatnonzero(mask))

    spread = side(members & ~parcel.crowded)
    for visitors, hosts in (
        (spread, spread),
        (side(~members | parcel.crowded), spread),
        (side(~parcel.crowded), side(members & parcel.crowded)),
    ):
        if len(visitors.numbers) and len(hosts.numbers):
            if (room := share_memory(partition, visitors, hosts)) is None:
                raise TooManyPairs
            for found in visit(partition, visitors, hosts, room, lambda _: None):
                yield found.only(found.value <= partition.radius)


def _search_region(placement: Placement, regions: Regions, region: int, *parcels: Parcel) -> Found:
    parcel, partition = Parcel(*map(np.concatenate, zip(*parcels, strict=True))), regions.partition
    with working(placement) as call:
        rows = matrix_loader(call, parcel.values)
        load_if_roomy(rows)
        try:
            members = regions.region_of[parcel.labels] == region
            found = held(_visit_members(rows, parcel, members, partition))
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
    parcels = [
        [cluster.submit(operator.getitem, own, at) for own in routed]
        for at in range(regions.number)
    ]
    cluster.wait_for(routed, "Routing")
    del routed

    def search(region: int) -> Future:
        own, parcels[region] = parcels[region], []
        return cluster.deal(_search_region, placement, sent, region, *own)

    return cluster.each(map(search, range(regions.number)), "Searching", regions.number)
