"""K-means: workers label their rows and sum their clusters, and the client moves the centroids."""

import hashlib
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ferrule.algorithms.kmeans.fit import fit_rows
from ferrule.algorithms.kmeans.origin import Origin
from ferrule.algorithms.kmeans.passes import PassResult, PassSpec, RereadRows, fetch_rows, one_pass
from ferrule.algorithms.kmeans.result import KMeans
from ferrule.algorithms.kmeans.settings import Settings
from ferrule.core.context import CallContext, Memory
from ferrule.core.notices import warn_of_skipped
from ferrule.core.progress import Progress
from ferrule.dask.cluster import Client, Cluster, Step
from ferrule.dask.holding import Held
from ferrule.dask.shards import cut
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.metrics import Metric
from ferrule.ops.kmeans.assign.points import Extent
from ferrule.ops.kmeans.update.exact_sums import ClusterSums, FixedPoint
from ferrule.runtime import Array, Stream


class _Totals(NamedTuple):
    """Exact sums and sizes of the clusters. `digest` tells whether any label has changed."""

    digits: HostArray
    sizes: HostArray
    digest: bytes


def _extent_and_invalid(found: PassResult, start: int) -> tuple[Extent, HostArray]:
    return found.extent, start + np.flatnonzero(found.labels < 0)


def _totals(found: PassResult, clusters: int) -> _Totals:
    assert found.digits is not None
    sizes = np.bincount(found.labels + 1, minlength=clusters + 1)[1:]
    return _Totals(found.digits, sizes, hashlib.sha256(found.labels.data).digest())


def _add(*parts: _Totals) -> _Totals:
    digits, sizes, digests = zip(*parts, strict=True)
    digest = hashlib.sha256(b"".join(digests)).digest()
    return _Totals(reduce(np.add, digits), reduce(np.add, sizes), digest)


class _RemoteRows(RereadRows):
    """K-means' `Rows`. Labels and costs stay on the workers until they are asked for."""

    def __init__(self, cluster: Cluster, stream: Stream, metric: Metric) -> None:
        source = cluster.sources[0]
        super().__init__(stream, metric, source.count_rows(), source.width)
        self._cluster, self._digest = cluster, b""
        # A task that moves to an idle worker must read its rows again, so all get equal shares.
        self._shards = cut(source, cluster.workers, multiple=cluster.workers)
        self._held = [cluster.deal(Held, shard, turn=n) for n, shard in enumerate(self._shards)]
        self.run_pass(PassSpec(metric))
        starts = zip(self._passes, (shard.start for shard in self._shards), strict=True)
        tasks = (cluster.submit(_extent_and_invalid, found, start) for found, start in starts)
        extents, invalid = zip(*cluster.each(tasks, "Reading", len(self._shards)), strict=True)
        self.invalid, extent = np.concatenate(invalid), reduce(Extent.merged, extents)
        self._fixed_point = FixedPoint.covering(extent, self.count, source.dtype, metric)

    def _apply(self, index: int, *call: Any) -> Any:
        cluster = self._cluster
        return cluster.deal(Held.apply, self._held[index], cluster.placement, *call, turn=index)

    def run_pass(self, spec: PassSpec) -> None:
        sent = self._cluster.send(spec)
        self._passes = [self._apply(index, one_pass, sent) for index in range(len(self._held))]
        self._gathered: dict[str, HostArray] = {}

    def assign_and_sum(self, centroids: Array) -> ClusterSums:
        cluster, stream = self._cluster, self.stream
        self.assign(centroids, self._fixed_point)
        parts = [cluster.submit(_totals, found, len(centroids)) for found in self._passes]
        digits, sizes, digest = cluster.result(Step(parts, cluster.merged(_add, parts)))
        moved, self._digest = digest != self._digest, digest
        sizes = stream.upload(np.append(sizes, moved))
        return ClusterSums(self.metric, self._fixed_point, stream.upload(digits), sizes)

    def _gather(self, name: str) -> HostArray:
        if name not in self._gathered:
            tasks = (self._cluster.submit(attrgetter(name), found) for found in self._passes)
            self._gathered[name] = np.concatenate(list(self._cluster.each(tasks)))
        return self._gathered[name]

    def labels(self) -> HostArray:
        return self._gather("labels")

    def costs(self) -> HostArray:
        return self._gather("costs")

    def fetch(self, rows: HostArray, on_device: bool = False) -> Array | HostArray:
        wanted = [shard.own(rows.astype(np.int64)) - shard.start for shard in self._shards]
        tasks = (self._apply(n, fetch_rows, own) for n, own in enumerate(wanted) if len(own))
        values: HostArray = np.concatenate(list(self._cluster.each(tasks)))
        return self.stream.upload(values) if on_device else values


def kmeans(
    client: Client,
    data: Any,
    clusters: int,
    *,
    metric: str = "euclidean",
    init: Any = "k-means++",
    iterations: int = 100,
    tolerance: float = 1e-4,
    seed: int = 0,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = False,
) -> KMeans:
    """`ferrule.kmeans` on a cluster, with the same labels from the same start."""
    settings = Settings.checked(clusters, metric, init, iterations, tolerance, seed)
    with (
        Cluster(client, data, device=device, memory=memory, progress=progress) as cluster,
        # The client takes the means, and need not have the workers' GPU for that.
        CallContext(device="cpu" if device == "cpu" else "auto", progress=cluster.report) as call,
    ):
        source = cluster.sources[0]
        settings = settings.fitted_to(source, source.count_rows(), source.width)
        ids, rows = source.ids(), _RemoteRows(cluster, call.stream, settings.metric)
        warn_of_skipped(rows.invalid, source.name)
        origin = Origin(data, source, call, None, progress)
        return fit_rows(call, rows, settings, ids, source, origin)
