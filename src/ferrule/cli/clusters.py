"""The parts of `ferrule kmeans`: its start, its table of centroids, its sizes and examples."""

import os
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ferrule.algorithms.kmeans.result import KMeans, typical_rows
from ferrule.algorithms.kmeans.settings import STARTS
from ferrule.algorithms.maps.texts import lines_at
from ferrule.cli.job import Job
from ferrule.cli.terminal import counted
from ferrule.core.results import table_of
from ferrule.errors import InputError
from ferrule.pictures.colors import shortened
from ferrule.tables import open_source
from ferrule.tables.stores import is_url

_SIZES_SHOWN = 12
_MOST_CHARACTERS = 160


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


def print_examples(result: KMeans, count: int, texts: pa.ChunkedArray | None, file: TextIO) -> None:
    """Each cluster's most typical rows, largest cluster first."""
    (rows, _), sizes = typical_rows(result, count), _sizes(result)
    rows = rows[np.argsort(-sizes[result.labels[rows]], kind="stable")]
    lines = [""] * len(rows) if texts is None else lines_at(texts, rows)
    digits, last = len(str(rows.max())), None
    for row, cluster, line in zip(rows, result.labels[rows], lines, strict=True):
        if cluster != last:
            print(f"cluster {cluster} ({counted(sizes[cluster], 'row')})", file=file)
        text = f"  row {row:<{digits}}  {shortened(line, _MOST_CHARACTERS)}".rstrip()
        encoding = file.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=file)
        last = cluster
    file.flush()
