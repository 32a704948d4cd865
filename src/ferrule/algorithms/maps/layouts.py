"""Where rows go in a plane: beside their neighbours, or on two principal components."""

import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from ferrule.algorithms.exact.knn import knn
from ferrule.algorithms.pca.fit import iter_transform, pca
from ferrule.core.progress import Report
from ferrule.driver.host import usable_cores
from ferrule.errors import SkippedRowsWarning
from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.metrics import Metric
from ferrule.pictures.scene import in_a_plane
from ferrule.tables import Source, open_source

# Gives a call its device, memory and progress, or replaces it with its counterpart on a cluster.
Operation = Callable[[Callable[..., Any]], Callable[..., Any]]

_NEIGHBOURS = 90  # Three times t-SNE's usual perplexity.
_FEWEST_ROWS = 5  # With fewer, the perplexity would not be above 1.
# Steps, exaggeration, and the side of the grid's cells. A coarse grid is several times quicker, but
# lets close points clump, so the last steps take openTSNE's usual one.
_PHASES = (125, 12, 2), (250, 1, 2), (50, 1, 1)
_FEWEST_FOR_FFT = 3000  # Barnes-Hut is quicker below.
_ROWS_PER_THREAD = 5000


def by_components(source: Source, width: int, operation: Operation) -> tuple[Floats, Floats]:
    """Every row's place, NaN for a skipped one, and the axes' shares of the variance."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SkippedRowsWarning)  # clustering has told of them
        model = operation(pca)(source, min(2, width))
        with closing(operation(iter_transform)(model, source)) as pieces:
            points = np.concatenate([in_a_plane(piece) for _, piece in pieces])
    return points, model.explained_variance_ratio


def by_neighbours(
    rows: HostArray, metric: Metric, seed: int, operation: Operation, report: Report
) -> Floats:
    """t-SNE on the exact neighbour graph, starting from the principal components."""
    with open_source(rows) as source:
        start, _ = by_components(source, rows.shape[1], operation)
    if len(rows) < _FEWEST_ROWS:
        return start
    k = min(_NEIGHBOURS, len(rows) - 1)
    # Both are squared distances, which t-SNE's weights depend on only up to a row's own scale and
    # offset. So each row's are brought to between 0 and 1, whatever the units of the data are.
    graph = operation(knn)(rows, k=k, metric="cosine" if metric.normalises else "sqeuclidean")
    gaps = graph.distances - graph.distances[:, :1]
    gaps /= np.where(gaps[:, -1:] > 0, gaps[:, -1:], 1)
    start /= np.abs(start).max() or 1
    start *= 1e-4 / (start[:, 0].std() or 1)
    start += np.random.default_rng(seed).normal(0, 1e-6, start.shape)  # parts identical rows
    return _tsne(graph.indices, np.sqrt(gaps), start, report)


def _tsne(neighbours: HostArray, distances: Floats, start: Floats, report: Report) -> Floats:
    (count, k), steps = neighbours.shape, sum(phase[0] for phase in _PHASES)
    report("Laying out", 0, steps)
    from openTSNE import TSNEEmbedding
    from openTSNE.affinity import PerplexityBasedNN
    from openTSNE.nearest_neighbors import PrecomputedNeighbors

    done = 0
    threads = max(1, min(usable_cores(), count // _ROWS_PER_THREAD))
    graph = PrecomputedNeighbors(neighbours, distances)
    embedding = TSNEEmbedding(
        start,
        PerplexityBasedNN(knn_index=graph, perplexity=k / 3, n_jobs=threads),
        negative_gradient_method="bh" if count < _FEWEST_FOR_FFT else "fft",
        n_jobs=threads,
        callbacks=lambda step, *_: report("Laying out", done + step, steps),
        callbacks_every_iters=25,
    )
    for more, exaggeration, cell in _PHASES:
        embedding.optimize(more, exaggeration=exaggeration, ints_in_interval=cell, inplace=True)
        done += more
    return np.array(embedding)
