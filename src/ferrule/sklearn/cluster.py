"""`KMeans`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ferrule import Neighbors, kmeans, knn, pairwise
from ferrule.algorithms.kmeans import result
from ferrule.core.context import Memory
from ferrule.driver.host import usable_cores
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.sklearn.base import Adapter, UnsupportedError, or_scikit_learn, typed_like

_RANDOM_STARTS = 10  # what scikit-learn makes of n_init="auto"


class KMeans(Adapter, cluster.KMeans):
    """`sklearn.cluster.KMeans`. It stops when inertia falls by less than the fraction `tol`."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str = "auto",
        memory: Memory = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.random_state = max_iter, tol, random_state
        self.verbose, self.copy_x, self.algorithm = verbose, copy_x, algorithm
        self.device, self.memory = device, memory

    def _count_starts(self) -> int:
        if not isinstance(self.init, str) and not callable(self.init):
            if self.n_init not in ("auto", 1):
                message = f"Explicit initial center position passed: n_init={self.n_init} is 1."
                warnings.warn(message, RuntimeWarning, stacklevel=4)
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else _RANDOM_STARTS
        return int(self.n_init)

    @or_scikit_learn
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        _unweighted(sample_weight)
        rows, random = self._training_rows(X), check_random_state(self.random_state)
        clusters, self._n_init = int(self.n_clusters), self._count_starts()
        if len(rows) < clusters:
            raise InputError(f"n_samples={len(rows)} should be >= n_clusters={clusters}.")

        def run() -> result.KMeans:
            init = self.init
            return kmeans(
                rows,
                clusters,
                init=init(rows, clusters, random_state=random) if callable(init) else init,
                iterations=int(self.max_iter),
                tolerance=self.tol,
                seed=int(random.randint(2**31 - 1)),
                progress=bool(self.verbose),
                **self._computing,
            )

        best = min((run() for _ in range(self._n_init)), key=lambda fit: fit.inertia)
        self.cluster_centers_, self.labels_ = best.centroids, best.labels
        self.inertia_, self.n_iter_ = best.inertia, max(best.iterations, 1)
        self._share_fit()
        if (found := np.count_nonzero(np.bincount(self.labels_))) < clusters:
            message = f"Number of distinct clusters ({found}) found smaller than n_clusters "
            message += f"({clusters}). X may have that few distinct rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def _share_fit(self) -> None:
        self._n_features_out, self._n_threads = len(self.cluster_centers_), usable_cores()

    def _check_test_data(self, X: Any) -> Any:
        """scikit-learn's kernels want rows of the centres' type."""
        rows = super()._check_test_data(X)
        return rows if self._fitted_by_base else rows.astype(self.cluster_centers_.dtype)

    def _nearest(self, X: Any) -> Neighbors:
        rows = self._new_rows(X)
        return knn(
            self.cluster_centers_, rows, k=1, metric="sqeuclidean", output=None, **self._computing
        )

    @or_scikit_learn
    def predict(self, X: Any) -> HostArray:
        """Each row's nearest centre."""
        return np.asarray(self._nearest(X).indices[:, 0], np.int32)

    @or_scikit_learn
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the sum of the squared distances to the nearest centres."""
        _unweighted(sample_weight)
        return -float(self._nearest(X).distances.sum())

    @or_scikit_learn
    def transform(self, X: Any) -> HostArray:
        """Each row's distance to every centre."""
        rows = self._new_rows(X)
        return typed_like(pairwise(rows, self.cluster_centers_, **self._computing), rows)


def _unweighted(sample_weight: Any) -> None:
    if sample_weight is not None:
        raise UnsupportedError("sample_weight")
