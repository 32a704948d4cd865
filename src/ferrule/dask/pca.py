"""PCA: workers sum the scatter of their rows, and the client takes the eigenvectors."""

import warnings
from collections.abc import Generator
from dataclasses import replace
from functools import reduce
from typing import Any

from ferrule.algorithms.pca.covariance import ScatterStats, scatter_of
from ferrule.algorithms.pca.fit import PCA, check_components, pca_of_scatter
from ferrule.core.arguments import whole_number
from ferrule.core.context import Memory
from ferrule.core.notices import warn_of_skipped
from ferrule.core.progress import Progress
from ferrule.dask.cluster import Client, Cluster, Step
from ferrule.dask.shards import Shard, cut, pieces_for_answers
from ferrule.dask.worker import Placement, ShardLoader, taking_turn, working
from ferrule.errors import SkippedRowsWarning
from ferrule.ops.common.arrays import Floats


def _shard_scatter(placement: Placement, shard: Shard) -> ScatterStats:
    with working(placement) as call:
        loader = ShardLoader(call, shard)
        return replace(scatter_of(loader), skipped=loader.left_out())


def _merge(*parts: ScatterStats) -> ScatterStats:
    return reduce(ScatterStats.merged, parts)


def pca(
    client: Client,
    data: Any,
    components: int,
    *,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = False,
) -> PCA:
    """`ferrule.pca` on a cluster. The sums run in another order, so the last digits differ."""
    whole_number(components, "components")
    with Cluster(client, data, device=device, memory=memory, progress=progress) as cluster:
        source = cluster.sources[0]
        source.require_width()
        check_components(components, source.width)
        shards = cut(source, cluster.tasks_wanted)
        parts = [cluster.deal(_shard_scatter, cluster.placement, shard) for shard in shards]
        stats = cluster.result(Step(parts, cluster.merged(_merge, parts)), "Gathering moments")
        warn_of_skipped(stats.skipped, source.name)
        return pca_of_scatter(stats, components, source.columns_used)


def _project(placement: Placement, model: PCA, shard: Shard) -> tuple[int, Floats]:
    with taking_turn(placement) as memory, warnings.catch_warnings():
        warnings.simplefilter("ignore", SkippedRowsWarning)
        return shard.start, model.transform(shard, device=placement.device, memory=memory)


def iter_transform(
    client: Client, model: PCA, data: Any, **computing: Any
) -> Generator[tuple[int, Floats], None, None]:
    """The coordinates of the rows that `model` came from. `pca` has told of the skipped ones."""
    with Cluster(client, data, **computing) as cluster:
        source, sent = cluster.sources[0], cluster.send(model)
        pieces = pieces_for_answers(source, 8 * len(model.components))
        shards = cut(source, max(cluster.tasks_wanted, pieces))
        tasks = (cluster.deal(_project, cluster.placement, sent, shard) for shard in shards)
        yield from cluster.each(tasks, "Projecting", len(shards))
