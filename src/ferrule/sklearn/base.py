"""What the estimators share: checked input, and falling back on the class that they extend."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.validation import check_is_fitted, validate_data

from ferrule.core.context import Memory
from ferrule.core.devices import default_device
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray

Method = TypeVar("Method", bound=Callable[..., Any])

# These are used as they are stored. Any other type becomes the first.
STORED_TYPES = [np.float64, np.float32, np.float16, np.int32, np.int8, np.uint8]

_log = logging.getLogger("ferrule.sklearn")


class ParameterError(InvalidParameterError, InputError):
    """Caught by programs that were written for either library."""


class UnsupportedError(InputError):
    """Work that scikit-learn does and ferrule does not."""


class Adapter:
    """Stands before a scikit-learn estimator among a class's bases."""

    device: str
    memory: Memory
    fallback_reason_: str | None = None
    _fitted_by_base = False

    @property
    def _computing(self) -> dict[str, Any]:
        return {"device": self.device, "memory": self.memory}

    @property
    def _gpu_by_name(self) -> bool:
        return self.device != "auto" and default_device(self.device).kind == "cuda"

    def _training_rows(self, X: Any, copy: bool = False) -> HostArray:
        rows: HostArray = validate_data(self, dense(X), dtype=STORED_TYPES, copy=copy)
        return rows

    def _new_rows(self, X: Any) -> HostArray:
        check_is_fitted(self)
        rows: HostArray = validate_data(self, dense(X), dtype=STORED_TYPES, reset=False)
        return rows

    def _begin_fit(self) -> None:
        self.fallback_reason_, self._fitted_by_base = None, False
        try:
            cast(Any, super())._validate_params()
        except InvalidParameterError as error:
            raise ParameterError(*error.args) from None

    def _fall_back(self, reason: str) -> None:
        if self.fallback_reason_ is None:
            _log.warning("%s is computed by scikit-learn: %s", type(self).__name__, reason)
            self.fallback_reason_ = reason

    def _share_fit(self) -> None:
        """Sets what scikit-learn's own methods need of a fit that ferrule made."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        cast(Any, super()).__setstate__(state)
        if "n_features_in_" in state and not self._fitted_by_base:
            self._share_fit()  # the first release's pickles lack it


def or_scikit_learn(method: Method) -> Method:
    """Where ferrule refuses, the base's method does the work, or raises its own error."""
    fits = method.__name__.startswith("fit")

    @wraps(method)
    def call(self: Adapter, *arguments: Any, **keywords: Any) -> Any:
        if fits:
            self._begin_fit()
        reason = self.fallback_reason_
        if not self._fitted_by_base:
            try:
                return method(self, *arguments, **keywords)
            except InputError as refusal:
                if self._gpu_by_name and isinstance(refusal, UnsupportedError):
                    raise InputError(
                        f"{refusal} is not supported with device={self.device!r}. With "
                        'device="auto", scikit-learn does that work on the CPU.'
                    ) from None
                # scikit-learn would keep to neither.
                bound = self._gpu_by_name or self.memory is not None
                if bound and not isinstance(refusal, UnsupportedError):
                    raise
                reason = str(refusal)
        try:
            result = getattr(super(Adapter, self), method.__name__)(*arguments, **keywords)
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            raise InputError(*error.args) from error
        self._fitted_by_base |= fits
        self._fall_back(str(reason))
        return result

    return cast(Method, call)


def dense(X: Any) -> Any:
    if sparse.issparse(X):
        raise UnsupportedError("sparse input")
    foreign = hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)
    if foreign and get_config()["array_api_dispatch"]:
        raise UnsupportedError("array_api_dispatch")
    return X


def typed_like(result: HostArray, given: HostArray) -> HostArray:
    """ferrule computes in float64, but a float32 pipeline should stay one."""
    return result.astype(np.float32) if given.dtype == np.float32 else result
