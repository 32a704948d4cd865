"""The result of k-means."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.algorithms.kmeans.origin import Origin
from ferrule.algorithms.kmeans.passes import PassSpec, one_pass
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory, on_host
from ferrule.core.kept import NOTHING_KEPT, Kept
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import RowShaped, table_of
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Stream
from ferrule.tables import take


class KMeans(RowShaped):
    """Centroids, and each row's truly nearest one.

    `labels` (int32, -1 for a skipped row) and `centroids` (float64, unit length under cosine) are
    NumPy arrays, or `ferrule.Array`s if the call was given a stream. `inertia` is the sum of the
    rows' squared distances to their centroids, or under cosine the sum of 1 - cos. `iterations` is
    how often the centroids moved.
    """

    _kept = NOTHING_KEPT  # For a pickle that has none.
    _origin: Origin | None = None

    def __init__(
        self,
        labels: Any,
        centroids: Any,
        inertia: float,
        iterations: int,
        costs: Any,
        metric: Metric,
        ids: pa.ChunkedArray | None,
        columns: Sequence[str],
        kept: Kept = NOTHING_KEPT,
        origin: Origin | None = None,
        seed: int = 0,
    ) -> None:
        self._kept, self._origin, self._seed = kept, origin, seed
        self.labels, self.centroids = labels, centroids
        self.inertia, self.iterations = inertia, iterations
        self._costs, self._metric, self._ids, self._columns = costs, metric, ids, columns

    def predict(
        self,
        x: Any,
        *,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Any:
        """The nearest centroid to each row of `x`, or -1 for a skipped row."""
        centroids = np.asarray(on_host(self.centroids), np.float64)
        with CallContext(x, device=device, memory=memory, progress=progress, stream=stream) as call:
            call.sources[0].align(self._columns)
            loader = ChunkLoader(call, call.sources[0])
            if loader.width != centroids.shape[1]:
                raise InputError(
                    f"predict: the rows of {loader.source.name} have width {loader.width}, but the "
                    f"centroids have width {centroids.shape[1]}"
                )
            labels = one_pass(loader, PassSpec(self._metric, centroids), stage="Labelling").labels
            loader.warn_of_skipped()
            return call.deliver(labels)

    def to_arrow(self) -> pa.Table:
        """Each row's `cluster` and its `distance` to the centroid. Skipped rows are left out."""
        return self._table(np.flatnonzero(on_host(self.labels) >= 0))

    def examples(self, count: int) -> pa.Table:
        """The `count` rows of each cluster that are nearest its centroid, with their `rank`."""
        return self._table(*typical_rows(self, whole_number(count, "count")))

    def plot(
        self, path: str | os.PathLike[str], *, layout: str | None = None, label: str | None = None
    ) -> pa.Table:
        """Draws a map as .png, .svg, .pdf or .html, and returns its `row`, `cluster`, `x` and `y`.

        `layout` is "neighbors" (t-SNE) or "pca". `label` is the column whose text names clusters
        and points. The rows are read again, with the device, memory and progress of `kmeans`.
        """
        from ferrule.algorithms.maps.clusters import plot_clusters

        if self._origin is None:
            raise InputError(
                "plot: this result was unpickled or copied, so it does not hold its rows. Get one "
                "that does from ferrule.kmeans(data, len(result.centroids), metric="
                f'"{self._metric.label}", init=result.centroids, iterations=0).'
            )
        return plot_clusters(self, self._origin, path, layout, label)

    def _table(self, rows: HostArray, ranks: HostArray | None = None) -> pa.Table:
        labels, metric = on_host(self.labels), self._metric
        costs = on_host(self._costs)[rows]
        distances = costs if metric.normalises else metric.value_of_sum(costs)
        ids = None if self._ids is None else take(self._ids, rows)
        columns = {"row": rows, "cluster": labels[rows], "rank": ranks, "distance": distances}
        return self._kept.add_to(table_of(columns | {"id": ids}))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_origin"}

    def __repr__(self) -> str:
        return (
            f"<KMeans: {len(self.labels):,} rows in {len(self.centroids):,} clusters, "
            f"{self._metric.label}, inertia {self.inertia:.6g} after {self.iterations} iterations>"
        )


def typical_rows(result: KMeans, count: int) -> tuple[HostArray, HostArray]:
    """Each cluster's nearest rows in turn, and their ranks from 1. Ties go to the lower row."""
    labels = on_host(result.labels)
    order = np.lexsort((on_host(result._costs), labels))
    in_order = labels[order]
    ranks = np.arange(1, len(order) + 1) - in_order.searchsorted(in_order)
    chosen = (in_order >= 0) & (ranks <= min(count, len(order)))
    return order[chosen], ranks[chosen]
