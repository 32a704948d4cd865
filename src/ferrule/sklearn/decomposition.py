"""`PCA`."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn import decomposition
from sklearn.utils.validation import check_array, check_is_fitted

from ferrule.algorithms.pca.fit import PCA as Components
from ferrule.algorithms.pca.fit import pca
from ferrule.core.context import Memory
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.sklearn.base import (
    STORED_TYPES,
    Adapter,
    UnsupportedError,
    dense,
    or_scikit_learn,
    typed_like,
)

# Past this, a few rows are decomposed much sooner than their covariance matrix.
_WIDE = 2048


class PCA(Adapter, decomposition.PCA):
    """`sklearn.decomposition.PCA`."""

    def __init__(
        self,
        n_components: float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        device: str = "auto",
        memory: Memory = None,
    ) -> None:
        self.n_components, self.whiten = n_components, whiten
        self.copy, self.svd_solver, self.tol = copy, svd_solver, tol
        self.iterated_power, self.n_oversamples = iterated_power, n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device, self.memory = device, memory

    @or_scikit_learn
    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit_rows(self._training_rows(X))

    @or_scikit_learn
    def fit_transform(self, X: Any, y: Any = None) -> HostArray:
        rows = self._training_rows(X)
        return self._fit_rows(rows)._project(rows)

    def _fit_rows(self, rows: HostArray) -> Self:
        asked = self.n_components
        if asked in ("mle", 0):
            raise UnsupportedError(f"n_components={asked!r}")
        if rows.shape[1] > max(2 * len(rows), _WIDE) and not self._gpu_by_name:
            raise UnsupportedError(f"{len(rows):,} rows of {rows.shape[1]:,} features")
        count = most = min(rows.shape)
        share = float(asked) if isinstance(asked, numbers.Real) and 0 < asked < 1 else None
        if isinstance(asked, numbers.Integral) and 1 <= asked <= most:
            count = int(asked)
        elif asked is not None and share is None:
            raise InputError(
                f"n_components={asked!r} must be None, a share between 0 and 1, or a count from 1 "
                f"to {most} (n_samples={len(rows)}, n_features={rows.shape[1]})."
            )
        model = pca(rows, count, **self._computing)
        variance, ratio = model.explained_variance, model.explained_variance_ratio
        if share is not None:
            count = min(int(ratio.cumsum().searchsorted(share, side="right")) + 1, most)
        self.n_components_, self.n_samples_, self.mean_ = count, len(rows), model.mean
        self.components_ = model.components[:count].copy()
        self.explained_variance_, self.explained_variance_ratio_ = variance[:count], ratio[:count]
        self.singular_values_ = np.sqrt(variance[:count] * (len(rows) - 1))
        rest = variance[0] / (ratio[0] or 1) - variance[:count].sum()
        self.noise_variance_ = max(float(rest), 0) / (most - count) if count < most else 0.0
        return self

    def _model(self) -> Components:
        variances = self.explained_variance_, self.explained_variance_ratio_
        return Components(self.components_, self.mean_, *variances)

    def _spread(self) -> HostArray:
        """What whitening divides by. It is never 0, even where a component has no variance."""
        spread: HostArray = np.sqrt(self.explained_variance_).clip(np.finfo(np.float64).eps)
        return spread

    @or_scikit_learn
    def transform(self, X: Any) -> HostArray:
        """Each row's coordinates along the components."""
        return self._project(self._new_rows(X))

    def _project(self, rows: HostArray) -> HostArray:
        points = self._model().transform(rows, **self._computing)
        return typed_like(points / self._spread() if self.whiten else points, rows)

    @or_scikit_learn
    def inverse_transform(self, X: Any) -> HostArray:
        """The rows that have these coordinates."""
        check_is_fitted(self)
        given = check_array(dense(X), dtype=STORED_TYPES)
        points = given * self._spread() if self.whiten else given
        return typed_like(self._model().inverse_transform(points, **self._computing), given)
