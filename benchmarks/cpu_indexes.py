"""K-means and the approximate indexes on the CPU, beside faiss-cpu and hnswlib.

The rows are 50,000 of `lines`, and the queries 1,000 others. Every library gets the same number of
threads, and an index gets the least effort with which it reaches the recall on those queries.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

import ferrule
from benchmarks.cpu import openblas_core
from benchmarks.harness import Case, Skipped, WrongAnswer, environment, main
from ferrule.ops.common.threads import thread_count

ROWS, QUERIES, K = 50_000, 1000, 10
CLUSTERS, ITERATIONS = 256, 10
LINKS = 16  # HNSW's M: its lowest layer then has the 32 links of a default GraphIndex
EFFORTS = sorted({round(1.12**step) for step in range(56)})


@functools.cache
def faiss():
    with environment(**openblas_core()):
        return importlib.import_module("faiss")


@contextlib.contextmanager
def threads(case: Case, count: int | None):
    """None is all cores."""
    count = count or thread_count()
    case.note(f"{count} thread{'s' * (count > 1)}")
    if case.wants("peer"):
        faiss().omp_set_num_threads(count)
    with environment(FERRULE_THREADS=str(count)):
        yield


class Data:
    def __init__(self, path: Path, rows: int, queries: int):
        column = pq.read_table(path, columns=["embedding"])["embedding"]
        count = min(len(column), rows + queries)
        chosen = column.take(np.random.default_rng(0).choice(len(column), count, replace=False))
        values = chosen.combine_chunks().flatten().to_numpy().reshape(count, -1).astype(np.float32)
        self.queries, self.rows = values[:queries], values[queries:]
        self.wide = self.rows.astype(np.float64)
        self.searchers: dict[Callable[..., Any], Any] = {}

    def squares(self, others: np.ndarray) -> np.ndarray:
        """The squared distances from `others` to every row, in float64."""
        others = others.astype(np.float64)
        return (self.wide**2).sum(1) - 2 * others @ self.wide.T + (others**2).sum(1, keepdims=True)

    @functools.cached_property
    def thresholds(self) -> np.ndarray:
        parts = np.array_split(self.queries, 8)
        return np.vstack([np.partition(self.squares(own), K - 1)[:, K - 1 : K] for own in parts])

    def recall(self, found) -> float:
        """A hit is no farther than the true k-th neighbour. ferrule's distances must be true."""
        indices, distances = found
        squares = ((self.wide[indices] - self.queries[:, None]) ** 2).sum(2)
        if distances is not None and not np.allclose(distances**2, squares, rtol=1e-12, atol=0):
            raise WrongAnswer("a distance is not that of its row")
        if ((np.diff(np.sort(indices)) == 0) & (np.sort(indices)[:, 1:] >= 0)).any():
            raise WrongAnswer("a neighbour comes twice")
        return float(np.mean((squares <= self.thresholds + 1e-12) & (indices >= 0)))


@functools.cache
def read(path: Path, rows: int, queries: int) -> Data:
    return Data(path, rows, queries)


def data_for(case: Case) -> Data:
    if not case.options.lines.exists():
        raise Skipped(f"{case.options.lines} is missing: python -m benchmarks.make_lines makes it")
    return read(case.options.lines, max(case.size(ROWS), 4 * CLUSTERS), case.size(QUERIES))


class Searcher(NamedTuple):
    """`at(effort)` gives the call that a user would write, and `parts` takes its result apart."""

    at: Callable[[int], Callable[[np.ndarray], Any]]
    parts: Callable[[Any], tuple[np.ndarray, np.ndarray | None]]


def ours(kind, knob: str, rows) -> Searcher:
    index = kind.build(rows, device="cpu")
    return Searcher(
        lambda effort: partial(index.search, k=K, **{knob: effort}),
        lambda found: (found.indices, found.distances),
    )


def with_faiss(description: str, knob: str, rows) -> Searcher:
    index = faiss().index_factory(rows.shape[1], description.format(lists=max(1, len(rows) // 200)))
    index.train(rows)
    index.add(rows)

    def at(effort: int):
        faiss().ParameterSpace().set_index_parameter(index, knob, effort)
        return partial(index.search, k=K)

    return Searcher(at, lambda found: (found[1], None))


def with_hnswlib(rows) -> Searcher:
    import hnswlib

    index = hnswlib.Index("l2", rows.shape[1])
    index.init_index(len(rows), M=LINKS)
    index.add_items(rows)

    def at(effort: int):
        index.set_ef(effort)
        return partial(index.knn_query, k=K, num_threads=thread_count())

    return Searcher(at, lambda found: (found[0].astype(np.int64), None))


GRAPHS = {
    "ferrule": lambda rows: ours(ferrule.GraphIndex, "beam", rows),
    "faiss-cpu HNSW": partial(with_faiss, f"HNSW{LINKS}", "efSearch"),
    "hnswlib": with_hnswlib,
}
LISTS = {
    "ferrule": lambda rows: ours(ferrule.IVFIndex, "probes", rows),
    "faiss-cpu IVF": partial(with_faiss, "IVF{lists},Flat", "nprobe"),
}


def least_effort(data: Data, searcher: Searcher, recall: float) -> int:
    low, high = 0, len(EFFORTS) - 1
    while low < high:
        middle = (low + high) // 2
        found = searcher.parts(searcher.at(EFFORTS[middle])(data.queries))
        low, high = (low, middle) if data.recall(found) >= recall else (middle + 1, high)
    return EFFORTS[low]


def search(libraries, recall: float, count: int | None, singly: bool, case: Case) -> None:
    data, chosen = data_for(case), {}
    for name, build in libraries.items():  # on all cores
        if case.wants(role := "ours" if name == "ferrule" else "peer"):
            if role == "peer":
                faiss().omp_set_num_threads(thread_count())
            if build not in data.searchers:
                data.searchers[build] = (
                    build(data.rows),
                    functools.cache(partial(least_effort, data)),
                )
            searcher, least = data.searchers[build]
            chosen[name] = role, searcher, least(searcher, recall)
    batches = np.split(data.queries, len(data.queries) if singly else 1)

    def check(searcher: Searcher, effort: int, results) -> str:
        indices, distances = zip(*map(searcher.parts, results), strict=True)
        found = np.vstack(indices), None if distances[0] is None else np.vstack(distances)
        if (reached := data.recall(found)) < recall:
            raise WrongAnswer(f"recall is only {reached:.4f} at effort {effort}")
        return f"recall {reached:.4f} at effort {effort}"

    with threads(case, count):
        for name, (role, searcher, effort) in chosen.items():
            call = searcher.at(effort)
            case.time(
                name, lambda call=call: [call(batch) for batch in batches],
                partial(check, searcher, effort), role=role, warm_up=False,
            )  # fmt: skip


def kmeans(count: int | None, case: Case) -> None:
    data = data_for(case)
    start = np.unique(data.rows[: 4 * CLUSTERS], axis=0)
    start = np.random.default_rng(0).permutation(start)[:CLUSTERS]

    def check_ours(result) -> str:
        squares = data.squares(result.centroids)
        own = squares[result.labels, np.arange(len(data.rows))]
        if (own > squares.min(0) + 1e-12).any():
            raise WrongAnswer("a label is not the nearest centroid")
        return f"inertia {own.sum():.1f} after {result.iterations} iterations"

    def with_faiss_kmeans():
        """It gives no labels, so it makes one pass fewer than ferrule does."""
        model = faiss().Kmeans(start.shape[1], len(start), niter=ITERATIONS)
        model.train(data.rows, init_centroids=start)
        return model.centroids

    def inertia(centroids) -> str:
        return f"inertia {data.squares(centroids).min(0).sum():.1f}"

    settings = {"init": start, "iterations": ITERATIONS, "tolerance": 0, "device": "cpu"}
    with threads(case, count):
        case.time("ferrule", partial(ferrule.kmeans, data.rows, len(start), **settings), check_ours)
        case.time("faiss-cpu", with_faiss_kmeans, inertia, role="peer", warm_up=False)


CASES = {
    "cpu/kmeans-one-core": partial(kmeans, 1),
    "cpu/kmeans-all-cores": partial(kmeans, None),
    "cpu/graph-0.95": partial(search, GRAPHS, 0.95, 1, False),
    "cpu/graph-0.98": partial(search, GRAPHS, 0.98, 1, False),
    "cpu/graph-all-cores": partial(search, GRAPHS, 0.98, None, False),
    "cpu/graph-one-query": partial(search, GRAPHS, 0.95, 1, True),
    "cpu/ivf": partial(search, LISTS, 0.95, 1, False),
    "cpu/ivf-one-query": partial(search, LISTS, 0.95, 1, True),
}

if __name__ == "__main__":
    main(CASES)
