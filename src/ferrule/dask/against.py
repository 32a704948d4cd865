"""`duplicates` against another source: every block of that meets every shard."""

from functools import partial
from typing import Any

from ferrule.algorithms.duplicates.against import matches_in, nearest_of
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.within import PAIR_BYTES
from ferrule.dask.cluster import Cluster
from ferrule.dask.crossing import Crossing, Skipped
from ferrule.dask.pairs import Pairs
from ferrule.dask.shards import Shard
from ferrule.dask.worker import Placement, ShardLoader, working
from ferrule.ops.common.pair_filter import PairFilter


def _match_shard(
    placement: Placement,
    block: Shard,
    shard: Shard,
    pairs: PairFilter | None = None,
    *,
    radius: float,
) -> Pairs:
    with working(placement) as call:
        rows, other = ShardLoader(call, shard), ShardLoader(call, block)
        row, match, distance = matches_in(other, rows, radius, shard.passing(), pairs)
    found = Found(row + shard.start, match + block.start, distance)
    return Pairs(found, None, Skipped(rows.left_out(), other.left_out()))


def _merge(*parts: Pairs) -> Pairs:
    found = Found.joined([part.found for part in parts])
    return Pairs(found, None, Skipped.joined([part.skipped for part in parts]))


def matches_on(cluster: Cluster, radius: float, where: Any) -> tuple[Found, list[Shard]]:
    """As `matches_in`. Also gives the shards of the data."""
    crossing = Crossing(cluster, where, PAIR_BYTES)
    blocks = [own.found for own in crossing.run(partial(_match_shard, radius=radius), _merge)]
    return nearest_of(Found.joined(blocks)), crossing.shards
