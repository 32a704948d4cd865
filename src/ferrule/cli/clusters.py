"""The parts of `ferrule kmeans`: its start, its table of centroids, its sizes and its map."""

import os
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ferrule.algorithms.kmeans.result import KMeans
from ferrule.algorithms.kmeans.settings import STARTS
from ferrule.algorithms.pca.fit import iter_transform, pca
from ferrule.cli.colors import Colors
from ferrule.cli.job import Job
from ferrule.cli.plot import Plot, axis_names
from ferrule.cli.terminal import counted
from ferrule.core.results import table_of
from ferrule.errors import InputError, SkippedRowsWarning
from ferrule.tables import Source, open_source
from ferrule.tables.stores import is_url

_SIZES_SHOWN = 12


def open_start(job: Job, init: str) -> Any:
    if init in STARTS:
        return init
    if not is_url(init) and not os.path.exists(os.path.expanduser(init)):
        raise InputError(f"--init is {init!r}: use k-means++, random, or a file of centroids.")
    source = job.resources.enter_context(open_source(init))
    job.inputs += source.files
    return source


def _sizes(result: KMeans) -> NDArray[np.intp]:
    return np.bincount(result.labels + 1, minlength=len(result.centroids) + 1)[1:]


def centroid_table(result: KMeans) -> pa.Table:
    clusters = np.arange(len(result.centroids))
    return table_of({"cluster": clusters, "size": _sizes(result), "centroid": result.centroids})


def sizes_text(result: KMeans) -> str:
    """Every cluster's size, or for many clusters the range and the largest."""
    sizes = _sizes(result)
    if len(sizes) <= _SIZES_SHOWN:
        return "cluster sizes: " + ", ".join(f"{size:,} (#{at})" for at, size in enumerate(sizes))
    order = np.argsort(-sizes, kind="stable")
    largest = ", ".join(f"{sizes[at]:,} (#{at})" for at in order[:5])
    median, smallest = sizes[order[len(sizes) // 2]], sizes[order[-1]]
    return f"cluster sizes: largest {largest}; median {median:,}; smallest {smallest:,}"


def draw(plot: Plot, job: Job, source: Source, result: KMeans) -> None:
    """The rows on their first two principal components, coloured by cluster."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SkippedRowsWarning)  # clustering has told of them
        model = job.operation(pca)(source, min(2, source.width))
        points = np.vstack([piece for _, piece in job.operation(iter_transform)(model, source)])
    plot.draw(
        points,
        title=counted(len(result.centroids), "cluster"),
        axes=axis_names(model.explained_variance_ratio),
        colors=Colors("clusters", result.labels),
    )
