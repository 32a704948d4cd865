"""Every pair within a radius, found shard by shard."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.algorithms.exact.within import PAIR_BYTES, checked_radius
from ferrule.core.results import Ids, Matches, SomeIds
from ferrule.core.sizing import check_result_fits
from ferrule.dask.cluster import Client, Cluster
from ferrule.dask.crossing import Crossing, Skipped
from ferrule.dask.shards import Shard, joined_ids
from ferrule.dask.worker import Placement, ShardLoader, working
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.common.pair_filter import PairFilter


class Pairs(NamedTuple):
    """By query, then best first. `ids` are the neighbours'."""

    found: Found
    ids: SomeIds | None
    skipped: Skipped


def held(pieces: Iterator[Found]) -> Found:
    """All of a task's pairs, unless they outgrow the worker's memory."""
    found, count = [], 0
    with closing(cast(Generator[Found, None, None], pieces)):
        for piece in pieces:
            found.append(piece)
            count += len(piece.query)
            advice = "Ask for closer pairs, or run without a cluster, which streams them."
            check_result_fits(2 * count * PAIR_BYTES, f"one task's first {count:,} pairs", advice)
    return Found.joined(found)


def merge_pairs(*parts: Pairs, metric: Metric) -> Pairs:
    """The pairs of the same queries with consecutive shards."""
    query, neighbor, value = Found.joined([part.found for part in parts])
    order = np.lexsort((metric.sign * value, query))
    return Pairs(
        Found(query[order], neighbor[order], value[order]),
        joined_ids([part.ids for part in parts]),
        Skipped.joined([part.skipped for part in parts]),
    )


def _match_shard(
    placement: Placement,
    block: Shard,
    shard: Shard,
    pairs: PairFilter | None = None,
    *,
    metric: Metric,
    radius: float,
    alone: bool,
) -> Pairs:
    with working(placement) as call:
        rows, asked = ShardLoader(call, shard), ShardLoader(call, block)
        mask = shard.passing()
        if alone:  # each pair once: rows before the block are never the later of a pair
            later = np.arange(shard.start, shard.stop) >= block.start
            mask = later if mask is None else later & mask
        found = held(RadiusJoin(rows, asked, metric, radius, mask, pairs).pieces())
    found = Found(found.query + block.start, found.neighbor + shard.start, found.value)
    if alone:
        once = found.query < found.neighbor
        found = Found(found.query[once], found.neighbor[once], found.value[once])
    ids = shard.ids_at(np.unique(found.neighbor))
    return Pairs(found, ids, Skipped(rows.left_out(), asked.left_out()))


def iter_within(
    client: Client,
    data: Any,
    queries: Any,
    *,
    radius: float,
    metric: str,
    where: Any,
    **computing: Any,
) -> Iterator[Matches]:
    """`ferrule.within` for one block of queries after another."""
    kind = parse_metric(metric, bits=True)
    radius = checked_radius(radius, kind)
    inputs = [data] if queries is None else [data, queries]
    with Cluster(client, *inputs, packed=kind.counts_bits, **computing) as cluster:
        crossing = Crossing(cluster, where, PAIR_BYTES)
        search = partial(_match_shard, metric=kind, radius=radius, alone=crossing.alone)
        merge = partial(merge_pairs, metric=kind)
        for (query, neighbor, value), ids, _ in crossing.run(search, merge):
            yield Matches(query, neighbor, value, kind, Ids(crossing.queries.ids(), ids))
