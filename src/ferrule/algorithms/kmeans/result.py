"""The result of k-means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.algorithms.kmeans.passes import PassSpec, one_pass
from ferrule.core.context import CallContext, DeviceSpec, Memory, on_host
from ferrule.core.kept import NOTHING_KEPT, Kept
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import RowShaped, table_of
from ferrule.errors import InputError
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
    ) -> None:
        self._kept = kept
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
        labels, metric = on_host(self.labels), self._metric
        rows = np.flatnonzero(labels >= 0)
        costs = on_host(self._costs)[rows]
        distances = costs if metric.normalises else metric.value_of_sum(costs)
        ids = None if self._ids is None else take(self._ids, rows)
        table = table_of({"row": rows, "cluster": labels[rows], "distance": distances, "id": ids})
        return self._kept.add_to(table)

    def __repr__(self) -> str:
        return (
            f"<KMeans: {len(self.labels):,} rows in {len(self.centroids):,} clusters, "
            f"{self._metric.label}, inertia {self.inertia:.6g} after {self.iterations} iterations>"
        )
