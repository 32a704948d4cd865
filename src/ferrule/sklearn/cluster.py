"""`KMeans`."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import check_random_state

from ferrule import Neighbors, kmeans, knn, pairwise
from ferrule.algorithms.kmeans import result
from ferrule.core.arguments import whole_number
from ferrule.core.context import Memory
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.sklearn.base import DenseTransformer, typed_like

_RANDOM_STARTS = 10  # what scikit-learn makes of n_init="auto"


class KMeans(ClusterMixin, DenseTransformer):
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
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else _RANDOM_STARTS
        return whole_number(self.n_init, "n_init")

    def fit(self, X: Any, y: Any = None) -> Self:
        rows, random = self._training_rows(X), check_random_state(self.random_state)
        clusters = whole_number(self.n_clusters, "n_clusters")
        if len(rows) < clusters:
            raise InputError(f"n_samples={len(rows)} should be >= n_clusters={clusters}.")

        def run() -> result.KMeans:
            init = self.init
            return kmeans(
                rows,
                clusters,
                init=init(rows, clusters, random_state=random) if callable(init) else init,
                iterations=whole_number(self.max_iter, "max_iter"),
                tolerance=self.tol,
                seed=int(random.randint(2**31 - 1)),
                progress=bool(self.verbose),
                **self._computing,
            )

        best = min((run() for _ in range(self._count_starts())), key=lambda fit: fit.inertia)
        self.cluster_centers_, self.labels_ = best.centroids, best.labels
        self.inertia_, self.n_iter_ = best.inertia, max(best.iterations, 1)
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _nearest(self, X: Any) -> Neighbors:
        rows = self._new_rows(X)
        return knn(
            self.cluster_centers_, rows, k=1, metric="sqeuclidean", output=None, **self._computing
        )

    def predict(self, X: Any) -> HostArray:
        """Each row's nearest centre."""
        return np.asarray(self._nearest(X).indices[:, 0], np.int32)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of the squared distances to the nearest centres."""
        return -float(self._nearest(X).distances.sum())

    def transform(self, X: Any) -> HostArray:
        """Each row's distance to every centre."""
        rows = self._new_rows(X)
        return typed_like(pairwise(rows, self.cluster_centers_, **self._computing), rows)
