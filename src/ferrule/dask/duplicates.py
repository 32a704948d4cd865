"""Duplicates: workers find the similar pairs, and the client groups the rows that have any."""

import math
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.algorithms.duplicates.find import (
    Duplicates,
    checked_similarity,
    radius_for,
)
from ferrule.algorithms.duplicates.grouping import Copies, Grouping
from ferrule.algorithms.duplicates.identical import distinct_rows
from ferrule.algorithms.exact.join import Join
from ferrule.algorithms.exact.pairs import Found
from ferrule.core.context import Memory
from ferrule.core.filters import Filter
from ferrule.core.notices import warn_of_skipped
from ferrule.core.progress import Progress
from ferrule.dask.cluster import Client, Cluster, Step
from ferrule.dask.crossing import Skipped
from ferrule.dask.pairs import Pairs, find_pairs, merge_pairs
from ferrule.dask.shards import Shard, cut, joined_ids
from ferrule.dask.worker import NO_ROWS, Placement, ShardLoader, union, working
from ferrule.ops.common.arrays import RowNumbers
from ferrule.ops.common.metrics import Metric
from ferrule.tables import from_numpy
from ferrule.tables.buffers import to_numpy
from ferrule.tables.parts import KeptBatch, Spill


def _find_copies(placement: Placement, shard: Shard) -> Copies:
    with working(placement) as call:
        _, (rows, firsts) = distinct_rows(ShardLoader(call, shard), None)
    return Copies(rows + shard.start, firsts + shard.start)


def _compare_shards(placement: Placement, earlier: Shard, later: Shard, radius: float) -> Pairs:
    with working(placement) as call:
        rows = ShardLoader(call, later)
        asked = rows if earlier.start == later.start else ShardLoader(call, earlier)
        join = Join(rows, asked, Metric.COSINE, later.passing())
        found = find_pairs(join, radius, earlier.passing(), (earlier.start, later.start))
    return Pairs(found, None, Skipped(rows.left_out()))


def _find_all_copies(cluster: Cluster, shards: list[Shard]) -> Copies:
    """Also takes the copies out of the shards.

    They pass through the client because they depend on the memory at hand: were they found again
    after a worker's death, tasks could disagree about them.
    """
    tasks = (cluster.deal(_find_copies, cluster.placement, shard) for shard in shards)
    found = list(cluster.each(tasks, "Reading", len(shards)))
    for shard, copies in zip(shards, found, strict=True):
        if len(copies.rows):
            distinct = np.ones(shard.count_rows(), bool)
            distinct[copies.rows - shard.start] = False
            shard.filter = Filter.packed(distinct)
    return Copies(*map(np.concatenate, zip(*found, strict=True)))


def _collect_pairs(
    cluster: Cluster, shards: list[Shard], radius: float, spill: Spill
) -> tuple[list[KeptBatch], RowNumbers, RowNumbers]:
    """The pairs by query, the rows that are in any, and the rows that were skipped."""

    def step(index: int) -> Step:
        parts = [
            cluster.deal(_compare_shards, cluster.placement, shards[index], later, radius)
            for later in shards[index:]
        ]
        return Step(parts, cluster.merged(partial(merge_pairs, metric=Metric.COSINE), parts))

    chunks, paired, skipped = [], NO_ROWS, NO_ROWS
    total = len(shards) * (len(shards) + 1) // 2
    for found, _, left_out in cluster.results(map(step, range(len(shards))), "Searching", total):
        paired = union([paired, found.query, found.neighbor])
        skipped = union([skipped, left_out.rows])
        chunks.append(spill.keep(pa.record_batch([*map(from_numpy, found)], Found._fields)))
    return chunks, paired, skipped


def duplicates(
    client: Client,
    data: Any,
    *,
    similarity: float = 0.95,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = False,
) -> Duplicates:
    """`ferrule.duplicates` on a cluster, with the same answer."""
    radius = radius_for(checked_similarity(similarity))
    with (
        Cluster(client, data, device=device, memory=memory, progress=progress) as cluster,
        closing(Spill()) as spill,
    ):
        # Each pair of shards is a task.
        shards = cut(cluster.sources[0], math.ceil(2 * math.sqrt(cluster.tasks_wanted)))
        copies = _find_all_copies(cluster, shards)
        chunks, paired, skipped = _collect_pairs(cluster, shards, radius, spill)
        warn_of_skipped(skipped, cluster.sources[0].name)

        # Rows are grouped by their places among those that have a duplicate.
        rows = union([paired, *copies])
        grouping = Grouping(len(rows), Copies(*map(rows.searchsorted, copies)))
        for chunk in chunks:
            query, neighbor, value = map(to_numpy, chunk().columns)
            grouping.add(Found(rows.searchsorted(query), rows.searchsorted(neighbor), value))

        tasks = (cluster.deal(Shard.ids_at, shard, shard.own(rows)) for shard in shards)
        ids = joined_ids(list(cluster.each(tasks)))
        found = grouping.finish()
        numbers = {name: rows[getattr(found, name)] for name in ("rows", "groups", "matches")}
        return Duplicates(found._replace(**numbers), ids)
