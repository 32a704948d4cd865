"""What the adapters share: checked input, and the arguments of ferrule's calls."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ferrule.core.context import Memory
from ferrule.ops.common.arrays import HostArray

# These are used as they are stored. Any other type becomes the first.
STORED_TYPES = [np.float64, np.float32, np.float16, np.int32, np.int8, np.uint8]


class Adapter(BaseEstimator):
    device: str
    memory: Memory

    @property
    def _computing(self) -> dict[str, Any]:
        return {"device": self.device, "memory": self.memory}

    def _training_rows(self, X: Any, copy: bool = False) -> HostArray:
        rows: HostArray = validate_data(self, X, dtype=STORED_TYPES, copy=copy)
        return rows

    def _new_rows(self, X: Any) -> HostArray:
        check_is_fitted(self)
        rows: HostArray = validate_data(self, X, dtype=STORED_TYPES, reset=False)
        return rows


class DenseTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Adapter):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def typed_like(result: HostArray, given: HostArray) -> HostArray:
    """ferrule computes in float64, but a float32 pipeline should stay one."""
    return result.astype(np.float32) if given.dtype == np.float32 else result
