"""Exact k nearest neighbours: every shard's best k, merged by distance and then by row."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from ferrule.algorithms.exact.knn import nearest
from ferrule.core.arguments import whole_number
from ferrule.core.context import Memory
from ferrule.core.kept import Kept, pair_columns
from ferrule.core.output import as_returned
from ferrule.core.progress import Progress
from ferrule.core.results import Ids, Neighbors, SomeIds, ids_at
from ferrule.core.sizing import check_result_fits
from ferrule.dask.cluster import Client, Cluster
from ferrule.dask.crossing import Crossing, Skipped
from ferrule.dask.folder import drafted
from ferrule.dask.shards import Shard, joined_ids
from ferrule.dask.worker import Placement, ShardLoader, working
from ferrule.ops.common.arrays import Floats, RowNumbers
from ferrule.ops.common.best import Best
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.tables import Location, open_writer
from ferrule.tables.stores import locate


class Candidates(NamedTuple):
    """The best rows so far for the queries from `first` on, with their ids."""

    first: int
    indices: RowNumbers
    distances: Floats
    ids: SomeIds | None
    skipped: Skipped


class _Written(NamedTuple):
    skipped: Skipped


def _best(
    indices: RowNumbers, distances: Floats, metric: Metric, k: int
) -> tuple[RowNumbers, Floats]:
    """Equal distances keep their order, which is that of the rows."""
    order = np.argsort(metric.sign * distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)


def _search_shard(
    placement: Placement,
    block: Shard,
    shard: Shard,
    pairs: PairFilter | None = None,
    *,
    metric: Metric,
    k: int,
    alone: bool,
) -> Candidates:
    overlap = alone and block.start < shard.stop and shard.start < block.stop
    with working(placement) as call:
        rows, asked = ShardLoader(call, shard), ShardLoader(call, block)
        wanted = max(1, min(k + overlap, rows.rows))
        found = nearest(rows, asked, metric, shard.passing(), wanted, Ids(), pairs=pairs)
    indices, distances = found.indices, found.distances
    indices[indices >= 0] += shard.start
    if overlap:
        own = indices == np.arange(block.start, block.stop)[:, None]
        indices[own], distances[own] = -1, metric.worst
        indices, distances = _best(indices, distances, metric, k)
    ids = shard.ids_at(np.unique(indices[indices >= 0]))
    skipped = Skipped(rows.left_out(), asked.left_out())
    return Candidates(block.start, indices, distances, ids, skipped)


def _merge(*parts: Candidates, metric: Metric, k: int) -> Candidates:
    indices = np.hstack([part.indices for part in parts])
    indices, distances = _best(indices, np.hstack([part.distances for part in parts]), metric, k)
    if (ids := joined_ids([part.ids for part in parts])) is not None:
        rows = np.unique(indices[indices >= 0])
        ids = SomeIds(rows, ids_at(ids, rows))
    skipped = Skipped.joined([part.skipped for part in parts])
    return Candidates(parts[0].first, indices, distances, ids, skipped)


def _write(
    found: Candidates, block: Shard, kept: Kept, *, metric: Metric, folder: Location
) -> _Written:
    ids = Ids(block.ids_at(np.arange(block.start, block.stop)), found.ids)
    # Named by the first query, so that the order of names is that of the rows.
    with open_writer(folder / f"queries-{found.first:012}.parquet") as writer:
        lines = Neighbors(found.indices, found.distances, metric, ids, found.first).to_arrow()
        kept.write(lines, writer)
    return _Written(found.skipped)


class _Search:
    def __init__(self, cluster: Cluster, k: int, metric: Metric, where: Any, exclude: Any) -> None:
        self.metric, self.k = metric, max(1, min(k, cluster.sources[0].count_rows()))
        crossing = Crossing(cluster, where, self.k * Best.BYTES, exclude)
        self.queries, self.kept = crossing.queries, pair_columns(cluster.sources[-1], crossing.data)
        self.run = partial(
            crossing.run,
            partial(_search_shard, metric=metric, k=self.k, alone=crossing.alone),
            partial(_merge, metric=metric, k=self.k),
        )

    def gather(self, k: int) -> Neighbors:
        count, metric = self.queries.rows, self.metric
        what = f"{k:,} neighbours for each of {count:,} queries"
        check_result_fits(count * k * Best.BYTES, what, "Let the workers write them: output=FOLDER")
        indices, distances = np.full((count, k), -1, np.int64), np.full((count, k), metric.worst)
        parts = []
        for found in self.run():
            place = np.s_[found.first : found.first + len(found.indices), : found.indices.shape[1]]
            indices[place], distances[place] = found.indices, found.distances
            parts.append(found.ids)
        if (ids := joined_ids(parts)) is not None:
            rows, places = np.unique(ids.rows, return_index=True)
            ids = SomeIds(rows, ids_at(ids.values, places))
        return Neighbors(indices, distances, metric, Ids(self.queries.ids(), ids, self.kept))


@overload
def knn(
    client: Client, data: Any, queries: Any = None, *, output: None = None, **how: Any
) -> Neighbors: ...


@overload
def knn(
    client: Client, data: Any, queries: Any = None, *, output: str | os.PathLike[str], **how: Any
) -> Path | str: ...


def knn(  # type: ignore[misc]
    client: Client,
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: str = "euclidean",
    where: Any = None,
    exclude: Any = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = False,
    output: str | os.PathLike[str] | None = None,
) -> Neighbors | Path | str:
    """`ferrule.knn` on a cluster, with the same answer.

    With `output`, a new folder that the workers can write to, they put the table there as Parquet
    files and none of it reaches the client. The call then returns the folder's path.
    """
    k, kind = whole_number(k, "k"), parse_metric(metric, bits=True)
    inputs = [data] if queries is None else [data, queries]
    computing: dict[str, Any] = {"device": device, "memory": memory, "progress": progress}
    with Cluster(client, *inputs, packed=kind.counts_bits, **computing) as cluster:
        search = _Search(cluster, k, kind, where, exclude)
        if output is None:
            return search.gather(k)
        path = as_returned(output)
        with drafted(locate(output, "write")) as draft:
            write = partial(_write, metric=kind, folder=draft)
            for _ in search.run(write, cluster.send(search.kept)):
                pass
        return path


def iter_knn(
    client: Client,
    data: Any,
    queries: Any,
    *,
    k: int,
    metric: str,
    where: Any,
    exclude: Any = None,
    **computing: Any,
) -> Iterator[Neighbors]:
    """`knn` for one block of queries after another."""
    k, kind = whole_number(k, "k"), parse_metric(metric, bits=True)
    inputs = [data] if queries is None else [data, queries]
    with Cluster(client, *inputs, packed=kind.counts_bits, **computing) as cluster:
        search = _Search(cluster, k, kind, where, exclude)
        for found in search.run():
            ids = Ids(search.queries.ids(), found.ids)
            yield Neighbors(found.indices, found.distances, kind, ids, found.first)
