"""K-means from any source, or on an array of the device."""

from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.algorithms.kmeans import plan
from ferrule.algorithms.kmeans.lloyd import iterate
from ferrule.algorithms.kmeans.origin import Origin
from ferrule.algorithms.kmeans.passes import StreamedRows
from ferrule.algorithms.kmeans.result import KMeans
from ferrule.algorithms.kmeans.rows import ResidentRows, Rows
from ferrule.algorithms.kmeans.settings import Settings
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.delivery import HostResults
from ferrule.core.kept import row_columns
from ferrule.core.loader import NONE, Chunk, ChunkLoader
from ferrule.core.progress import Progress, silent
from ferrule.errors import EmptyClustersWarning
from ferrule.ops.common.arrays import Floats, HostArray, on_device
from ferrule.ops.common.metrics import Metric
from ferrule.ops.kmeans.assign import (
    centroid_width,
    count_occupied,
    download_centroids,
    points_for,
    upload_centroids,
)
from ferrule.runtime import Array, Stream
from ferrule.tables import Source
from ferrule.tables.notices import warn


def kmeans(
    data: Any,
    clusters: int,
    *,
    metric: str = "euclidean",
    init: Any = "k-means++",
    iterations: int = 100,
    tolerance: float = 1e-4,
    seed: int = 0,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> KMeans:
    """Groups the rows of `data` as Lloyd's algorithm does in float64, using every row.

    `metric` is euclidean or cosine. `init` is "k-means++", "random" or a matrix of centroids. It
    stops after `iterations`, when inertia falls by less than the fraction `tolerance`, or when no
    label changes. Ties go to the lower cluster, and an empty cluster takes the farthest row.
    """
    settings = Settings.checked(clusters, metric, init, iterations, tolerance, seed)
    with CallContext(data, device=device, memory=memory, progress=progress, stream=stream) as call:
        loader = ChunkLoader(call, call.sources[0])
        settings = settings.fitted_to(loader.source, loader.rows, loader.width)
        ids = loader.source.ids()
        rows = _rows_of(loader, settings)
        loader.warn_of_skipped()
        origin = Origin(data, loader.source, call, memory, progress)
        return fit_rows(call, rows, settings, ids, loader.source, origin)


def _rows_of(loader: ChunkLoader, settings: Settings) -> Rows:
    if not plan.fits_whole(loader, settings):
        held = plan.held_bytes(loader, settings)
        return StreamedRows(loader, settings.metric, settings.clusters, held)
    chunk = loader.load()
    rows = ResidentRows(loader.call.stream, chunk, settings.metric)
    loader.account_for(chunk, rows.points.invalid)
    return rows


def fit_rows(
    call: CallContext,
    rows: Rows,
    settings: Settings,
    ids: pa.ChunkedArray | None,
    source: Source,
    origin: Origin,
) -> KMeans:
    """Clusters `rows`, which are those of `source`, and gives the result in the form asked for."""
    name, kept = source.name, row_columns(source)
    settings.check_rows(rows.count - len(rows.invalid), rows.count, name)
    stream, clusters = call.stream, settings.clusters
    on_host = None
    if call.blocking and isinstance(rows, ResidentRows):
        padded = np.empty((clusters, centroid_width(stream, rows.width)))
        on_host = HostResults(call, np.empty(rows.count, np.int32), np.empty(rows.count), padded)
    centroids, iterations = iterate(rows, settings, call.report)
    labels, costs = rows.labels(), rows.costs()
    given_labels: Array | HostArray
    given_centroids: Array | HostArray
    if on_host is not None:
        assert isinstance(labels, Array) and isinstance(costs, Array)
        on_host.fetch([labels, costs, centroids])
        # Before anything else, which would hold up its threads.
        given_labels, costs, padded = on_host.ready()
        given_centroids = np.ascontiguousarray(padded[:, : rows.width])
    else:
        given_labels = labels if call.blocking else on_device(stream, labels)
        given_centroids = centroids
        if call.blocking or centroids.shape[1] != rows.width:
            given_centroids = call.deliver(download_centroids(stream, centroids, rows.width))
    inertia = rows.inertia()
    if empty := clusters - count_occupied(stream, labels, clusters):
        cause = f"{name} has too few distinct rows. Ask for fewer clusters."
        if iterations == settings.iterations and inertia:
            cause = "the iterations ended before they were filled. Allow more iterations."
        count = f"{empty:,} of {clusters:,} clusters {'is' if empty == 1 else 'are'} empty"
        warn(f"{count}: {cause}", EmptyClustersWarning)
    return KMeans(
        given_labels,
        given_centroids,
        inertia,
        iterations,
        costs,
        settings.metric,
        ids,
        source.columns_used,
        kept,
        origin,
        settings.seed,
    )


def train(
    stream: Stream,
    values: Array,
    clusters: int,
    metric: Metric = Metric.EUCLIDEAN,
    *,
    iterations: int = 10,
    init: str | Floats = "random",
    seed: int = 0,
) -> Floats:
    """The centroids of the valid rows of `values`, with no memory planning and no warnings."""
    settings = Settings(clusters, metric, init, iterations, 0, seed)
    rows = ResidentRows(stream, Chunk(0, values), metric)
    settings.check_rows(rows.count - len(rows.invalid), rows.count, "the training sample")
    return download_centroids(stream, iterate(rows, settings, silent)[0], rows.width)


def assign(
    stream: Stream, values: Array, centroids: Array | Floats, metric: Metric = Metric.EUCLIDEAN
) -> Array:
    """Each row's nearest centroid as int32, or -1 for an invalid row.

    `centroids` on the device must be widened, as k-means holds them.
    """
    if not len(values):
        return stream.empty((0,), np.int32)
    if not isinstance(centroids, Array):
        centroids = upload_centroids(stream, np.asarray(centroids, np.float64))
    return points_for(stream, values, metric, NONE).assign(centroids)
