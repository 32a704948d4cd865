"""The map of a k-means result."""

import os
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.algorithms.kmeans.origin import Origin, changed
from ferrule.algorithms.kmeans.passes import fetch_rows
from ferrule.algorithms.kmeans.result import KMeans, typical_rows
from ferrule.algorithms.maps.layouts import Operation, by_components, by_neighbours
from ferrule.algorithms.maps.texts import label_column, lines_at
from ferrule.core.context import CallContext, on_host
from ferrule.core.loader import ChunkLoader
from ferrule.core.results import table_of
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import row_blocks
from ferrule.pictures.plot import IMAGES, PAGE, Plot, installed, require
from ferrule.pictures.scene import MOST_DOTS, Clusters, Scene, component_names
from ferrule.runtime import Array
from ferrule.tables import Outputs, Source

_LAYOUTS = ("neighbors", "pca")
_MOST_ON_A_PAGE = 100_000
_MOST_SAMPLE_BYTES = 1 << 30
_CHECKED_ROWS = 1000
_NAME_CANDIDATES = 10
_HOW_TO_READ = "t-SNE: close points are similar rows, but long distances and areas mean little"


def plot_clusters(
    result: KMeans,
    origin: Origin,
    path: str | os.PathLike[str],
    layout: str | None,
    label: str | None,
) -> pa.Table:
    with origin.opened() as source, Outputs(source.files) as outputs:
        return ClusterMap(source, path, outputs, layout, label).draw(result, origin.computing)


class ClusterMap:
    """Refuses what it can when it is made, so that a command does that before it clusters."""

    def __init__(
        self,
        source: Source,
        path: str | os.PathLike[str],
        outputs: Outputs,
        layout: str | None,
        label: str | None,
    ) -> None:
        if layout is None:
            layout = "neighbors" if installed("openTSNE") else "pca"
        if not isinstance(layout, str) or layout not in _LAYOUTS:
            raise InputError(f"`layout` (--layout) is {layout!r}: use {' or '.join(_LAYOUTS)}.")
        if layout == "neighbors":
            require("openTSNE", "The neighbors layout")
        self._source, self._layout = source, layout
        self._texts = None if label is None else label_column(source, label)
        self._plot = Plot(path, outputs, (*IMAGES, PAGE))

    def draw(
        self, result: KMeans, computing: dict[str, Any], on_all_rows: Operation | None = None
    ) -> pa.Table:
        """Returns the points. A sample is always laid out here; `on_all_rows` may go elsewhere."""
        source, is_page, labels = self._source, self._plot.is_page, on_host(result.labels)
        if isinstance(source.resident, Array):
            computing = computing | {"device": source.resident.device}
        count, width = result.centroids.shape
        valid = np.flatnonzero(labels >= 0)
        typical, ranks = typical_rows(result, _NAME_CANDIDATES)
        sample = partial(_sample, valid, typical[ranks == 1], seed=result._seed)
        with CallContext(source, **computing) as call:

            def here(operation: Any) -> Any:
                return partial(operation, **computing | {"progress": call.report})

            loader = ChunkLoader(call, source)
            if (loader.rows, loader.width) != (len(labels), width):
                raise changed(source.name)
            if self._layout == "neighbors":
                fitting = _MOST_SAMPLE_BYTES // (width * loader.dtype.itemsize)
                rows = sample(min(_MOST_ON_A_PAGE if is_page else MOST_DOTS, fitting))
                values, axes = _vectors_at(loader, result, rows), None
                points = by_neighbours(values, result._metric, result._seed, here, call.report)
            else:
                if not source.files:  # which tell of a change by themselves
                    _vectors_at(loader, result, sample(_CHECKED_ROWS))
                rows = sample(_MOST_ON_A_PAGE) if is_page else valid
                points, shares = by_components(source, width, on_all_rows or here)
                points, axes = points[rows], component_names(shares)
            call.report("Drawing", 0, 1)
            sizes = np.bincount(labels[valid], minlength=count)
            hovered = result._ids if self._texts is None else self._texts
            scene = Scene(
                points,
                f"{count:,} cluster{'s' * (count != 1)}",
                axes,
                clusters=Clusters(labels[rows], sizes, self._names(typical, labels, count)),
                total=len(valid),
                remark=_HOW_TO_READ,
                rows=rows,
                texts=lines_at(hovered, rows) if is_page and hovered is not None else (),
            )
            self._plot.draw(scene)
            call.report("Drawing", 1, 1)
        x, y = np.ascontiguousarray(points.T)
        return table_of({"row": rows, "cluster": labels[rows], "x": x, "y": y})

    def _names(self, typical: HostArray, labels: HostArray, count: int) -> list[str]:
        """The text of each cluster's most typical row that has any."""
        if self._texts is None:
            return []
        names = [""] * count
        for cluster, text in zip(labels[typical], lines_at(self._texts, typical), strict=True):
            names[cluster] = names[cluster] or text
        return names


def _sample(valid: HostArray, typical: HostArray, most: int, seed: int) -> HostArray:
    """Rows in order. The `typical` ones are among them, so that no small cluster is missing."""
    if len(valid) <= most:
        return valid
    certain = typical if len(typical) <= most // 10 else typical[:0]
    drawn = np.random.default_rng(seed).choice(valid, most, replace=False)
    return np.union1d(certain, drawn[~np.isin(drawn, certain)][: most - len(certain)])


def _vectors_at(loader: ChunkLoader, result: KMeans, rows: HostArray) -> HostArray:
    """Refuses rows that are no longer as far from their centroids as they were."""
    values, metric = fetch_rows(loader, rows, "Sampling"), result._metric
    centroids, labels = on_host(result.centroids), on_host(result.labels)[rows]
    costs = on_host(result._costs)[rows]
    for block in row_blocks(len(rows), 8 * loader.width, 8 << 20):
        part = values[block].astype(np.float64)
        with np.errstate(all="ignore"):
            if metric.normalises:
                part /= np.linalg.norm(part, axis=1, keepdims=True)
            sums = np.square(part - centroids[labels[block]]).sum(axis=1)
        now, slack = (metric.value_of_sum(sums), 1e-9) if metric.normalises else (sums, 1e-300)
        if not np.allclose(now, costs[block], rtol=1e-6, atol=slack):
            raise changed(loader.source.name)
    return values
