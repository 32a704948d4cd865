"""`PCA`."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted

from ferrule.algorithms.pca.fit import PCA as Components
from ferrule.algorithms.pca.fit import pca
from ferrule.core.context import Memory
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.sklearn.base import STORED_TYPES, DenseTransformer, typed_like


class PCA(DenseTransformer):
    """`sklearn.decomposition.PCA`. `n_components` is a count, a share of the variance, or None."""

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

    def fit(self, X: Any, y: Any = None) -> Self:
        rows, asked = self._training_rows(X), self.n_components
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

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _model(self) -> Components:
        variances = self.explained_variance_, self.explained_variance_ratio_
        return Components(self.components_, self.mean_, *variances)

    def _spread(self) -> HostArray:
        """What whitening divides by. It is never 0, even where a component has no variance."""
        spread: HostArray = np.sqrt(self.explained_variance_).clip(np.finfo(np.float64).eps)
        return spread

    def transform(self, X: Any) -> HostArray:
        """Each row's coordinates along the components."""
        rows = self._new_rows(X)
        points = self._model().transform(rows, **self._computing)
        return typed_like(points / self._spread() if self.whiten else points, rows)

    def inverse_transform(self, X: Any) -> HostArray:
        """The rows that have these coordinates."""
        check_is_fitted(self)
        given = check_array(X, dtype=STORED_TYPES)
        points = given * self._spread() if self.whiten else given
        return typed_like(self._model().inverse_transform(points, **self._computing), given)
