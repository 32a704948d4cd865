"""Lloyd's iterations: when they stop, and what becomes of empty clusters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.algorithms.kmeans.init import first_centroids
from ferrule.algorithms.kmeans.rows import Rows
from ferrule.algorithms.kmeans.settings import Settings
from ferrule.core.progress import Report
from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.validate import validate
from ferrule.ops.kmeans.init.sampling import largest, values_at
from ferrule.ops.kmeans.update import ClusterStats, find_means, move_points
from ferrule.ops.kmeans.update.exact_sums import ClusterSums
from ferrule.runtime import Array

# Normalising a mean of identical rows may move it this far from them.
_COSINE_ROUNDING = 2.0**-96


class _Inertia:
    """Tells when inertia has stopped falling, mostly without reading the rows.

    Inertia is the rows' fixed scatter about an anchor, less a part that follows from the clusters'
    means. So one measurement serves until rounding in that difference could blur the tolerance.
    """

    def __init__(self, rows: Rows, settings: Settings) -> None:
        self._rows, self._tolerance = rows, settings.tolerance
        self._factor = 0.5 if settings.metric.normalises else 1.0
        self._last = self._scatter = self._noise = np.nan

    @np.errstate(all="ignore")
    def has_settled(self, stats: ClusterStats) -> bool:
        if not self._tolerance:
            return False
        sizes, to_origin, to_anchor, to_centroid, _ = stats
        explained = self._factor * float(np.sum(sizes * (to_anchor - to_centroid)))
        reach = np.sqrt(to_anchor) + np.sqrt(to_centroid)
        noise = 2.0**-46 * float(np.sum(sizes * reach * (reach + np.sqrt(to_origin))))
        inertia = self._scatter - explained
        if not noise + self._noise < inertia * self._tolerance / 1000:
            inertia = self._rows.inertia()
            self._scatter, self._noise = inertia + explained, noise + 2.0**-46 * inertia
        last, self._last = self._last, inertia
        return last - inertia < self._tolerance * last


class _Transfer(NamedTuple):
    """Rows that leave their clusters for empty ones."""

    rows: HostArray
    sources: NDArray[np.int32]
    targets: NDArray[np.int32]


def _farthest_rows(rows: Rows, sizes: Floats, metric: Metric) -> _Transfer | None:
    """One row for each empty cluster, farthest first. No cluster gives up its last row."""
    if sizes.all():
        return None
    stream, empty = rows.stream, np.flatnonzero(sizes == 0)
    above = _COSINE_ROUNDING if metric.normalises else 0
    # A cluster's last row is passed over. That is rare, so a short list is tried first.
    for count in sorted({min(2 * len(empty) + 64, len(sizes)), len(sizes)}):
        farthest, left = largest(stream, rows.costs(), count, above), sizes.copy()
        sources = values_at(stream, rows.labels(), farthest)
        taken: list[int] = []
        for rank, source in enumerate(sources.tolist()):
            if len(taken) < len(empty) and left[source] > 1:
                left[source] -= 1
                taken.append(rank)
        if len(taken) == len(empty) or len(farthest) < count:
            break
    if not taken:
        return None
    order = np.argsort(farthest[taken])
    return _Transfer(farthest[taken][order], sources[taken][order], empty[order].astype(np.int32))


def _means_after(
    transfer: _Transfer, rows: Rows, sums: ClusterSums, centroids: Array, anchor: Array
) -> Array:
    """The means with the rows moved. ClusterSums are exact, so moving them back leaves no trace."""
    stream = rows.stream
    values = rows.fetch(transfer.rows, on_device=True)
    assert isinstance(values, Array)
    lengths, _ = validate(stream, values, sums.metric)
    sources, targets = stream.upload(transfer.sources), stream.upload(transfer.targets)
    move_points(stream, sums, values, lengths, sources, targets)
    means, _ = find_means(stream, sums, centroids, anchor)
    move_points(stream, sums, values, lengths, targets, sources)
    stream.copy(sums.sizes[len(centroids) :], np.zeros(1, np.int64))
    return means


def iterate(rows: Rows, settings: Settings, report: Report) -> tuple[Array, int]:
    """The centroids, and how often they moved. `rows` are left assigned to them."""
    centroids = first_centroids(rows, settings, report)
    anchor = rows.stream.upload(centroids[:1])
    inertia, done = _Inertia(rows, settings), 0
    # Statistics come through a stream of their own, so that the device can be one step ahead.
    with rows.stream.sibling() as reader:
        while done < settings.iterations:
            report("Clustering", done, settings.iterations)
            sums = rows.assign_and_sum(centroids)
            means, pending = find_means(rows.stream, sums, centroids, anchor)
            rows.expect(means)
            found = ClusterStats.download(reader, pending)
            settled = inertia.has_settled(found) or not found.moved
            if transfer := _farthest_rows(rows, found.sizes, settings.metric):
                means = _means_after(transfer, rows, sums, centroids, anchor)
            elif settled:
                break
            centroids, done = means, done + 1
            del sums, pending  # before the next pass allocates its own
        else:
            rows.assign(centroids)
    report("Clustering", done, done)
    return centroids, done
