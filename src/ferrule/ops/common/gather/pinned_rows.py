"""Rows in host memory that a GPU can gather by itself, several times as fast as the host can."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.runtime import Array, Stream


class _Owner:
    """The base of a NumPy view, which keeps the pinned array alive."""

    def __init__(self, array: Array) -> None:
        self.array = array
        with array.map() as view:
            self.__array_interface__ = dict(view.reshape(-1).view(np.uint8).__array_interface__)


def pinned_rows(stream: Stream, shape: tuple[int, int], dtype: np.dtype[Any]) -> HostArray:
    """An ordinary matrix. The runtime does not order its writes: fill it before it is gathered."""
    return np.asarray(_Owner(stream.device.pinned(shape, dtype))).view(dtype).reshape(shape)


def pinned_array_of(values: HostArray) -> Array | None:
    """The pinned array of which `values` are the first rows, if `pinned_rows` made them."""
    owner = getattr(values.base, "base", None)
    if isinstance(owner, _Owner) and values.ctypes.data == owner.__array_interface__["data"][0]:
        return owner.array
    return None
