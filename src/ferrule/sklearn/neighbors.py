"""`NearestNeighbors` and `KNeighborsTransformer`."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.validation import check_is_fitted

from ferrule.algorithms.exact.knn import knn
from ferrule.algorithms.exact.within import within
from ferrule.algorithms.index.exact import ExactIndex
from ferrule.core.context import Memory
from ferrule.core.results import Neighbors
from ferrule.errors import InputError, OutOfMemoryError
from ferrule.ops.common.arrays import HostArray
from ferrule.sklearn.base import Adapter, UnsupportedError, or_scikit_learn

_METRICS = ("euclidean", "l2", "sqeuclidean", "cosine")


class _Rows:
    """The fitted rows. From the first search on, a copy stays on the device, but is not pickled."""

    def __init__(self, values: HostArray, metric: str) -> None:
        self.values, self.metric = values, metric
        self._indexes: dict[str, ExactIndex] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rows, (self.values, self.metric)

    def nearest(self, queries: HostArray | None, k: int, device: str, memory: Memory) -> Neighbors:
        if queries is not None and memory is None:
            try:
                if device not in self._indexes:
                    index = ExactIndex.build(self.values, metric=self.metric, device=device)
                    self._indexes = {device: index}
                return self._indexes[device].search(queries, k)
            except OutOfMemoryError:
                self._indexes = {}  # knn streams what does not fit
        return knn(self.values, queries, k=k, metric=self.metric, device=device, memory=memory)


class _Neighbors(Adapter):
    n_neighbors: int
    metric: str
    p: float
    metric_params: dict[str, Any] | None

    @or_scikit_learn
    def fit(self, X: Any, y: Any = None) -> Self:
        vars(self).pop("_rows", None)
        metric = "euclidean" if self.metric == "minkowski" and self.p == 2 else self.metric
        if self.metric_params:
            raise UnsupportedError("metric_params")
        if metric not in _METRICS:
            raise UnsupportedError(f"p={self.p}" if metric == "minkowski" else f"{metric=}")
        if isinstance(X, neighbors.KDTree | neighbors.BallTree) or hasattr(X, "_fit_X"):
            raise UnsupportedError(f"a {type(X).__name__} for input")
        # A copy, because an index is one too: changing X later must not make the two disagree.
        rows = self._training_rows(X, copy=True)
        if metric == "cosine" and not rows.any(axis=1).all():
            raise UnsupportedError("a row of zeros under cosine")
        self._rows = _Rows(rows, metric)
        self.n_samples_fit_ = len(self._rows.values)
        self.effective_metric_ = metric
        self.effective_metric_params_: dict[str, Any] = {}
        self._share_fit()
        return self

    def _share_fit(self) -> None:
        self._fit_X, self._fit_method, self._tree = self._rows.values, "brute", None
        self._n_features_out = self.n_samples_fit_

    @or_scikit_learn
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances and indices, nearest first. Without `X`, no row is its own neighbour."""
        check_is_fitted(self)
        queries = None if X is None else self._new_rows(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if isinstance(k, numbers.Integral) and k > self.n_samples_fit_ - (X is None):
            raise InputError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}. Ask for fewer."
            )
        found = self._rows.nearest(queries, k, **self._computing)
        return (found.distances, found.indices) if return_distance else found.indices


class NearestNeighbors(_Neighbors, neighbors.NearestNeighbors):
    """`sklearn.neighbors.NearestNeighbors`, by ferrule's exact search."""

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        memory: Memory = None,
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.device, self.memory = device, memory

    def _within(self, X: Any, radius: Any) -> tuple[HostArray, HostArray, HostArray]:
        """Distances and indices by query, then nearest first, and where each query's begin."""
        check_is_fitted(self)
        rows = self._rows
        queries = rows.values if X is None else self._new_rows(X)
        radius = self.radius if radius is None else radius
        if np.ndim(radius) and np.shape(radius) != (len(queries),):
            raise InputError(f"radius has shape {np.shape(radius)}, for {len(queries)} queries.")
        widest = np.max(radius) if np.ndim(radius) else radius
        found = within(rows.values, queries, radius=widest, metric=rows.metric, **self._computing)
        query, neighbor, distance = (column.to_numpy() for column in found.to_arrow().columns)
        wanted = (query != neighbor) | (X is not None)
        if np.ndim(radius):
            wanted &= distance <= np.asarray(radius)[query]
        edges = query[wanted].searchsorted(np.arange(len(queries) + 1))
        return distance[wanted], neighbor[wanted], edges

    @or_scikit_learn
    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """For each query, an array of distances and one of indices. They are always sorted."""
        *flat, edges = self._within(X, radius)
        distances, indices = (np.fromiter(np.split(part, edges[1:-1]), object) for part in flat)
        return (distances, indices) if return_distance else indices


class KNeighborsTransformer(_Neighbors, neighbors.KNeighborsTransformer):
    """`sklearn.neighbors.KNeighborsTransformer`: the graph for `metric="precomputed"`."""

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        memory: Memory = None,
    ) -> None:
        self.mode, self.n_neighbors, self.radius = mode, n_neighbors, None
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.device, self.memory = device, memory
