"""Rows in host memory that a GPU can gather by itself, several times as fast as the host can."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.runtime import Array, Device, Stream
from ferrule.runtime.device import unwritten_pinned


class _Owner:
    """The base of a NumPy view, which keeps the pinned array alive."""

    def __init__(self, array: Array) -> None:
        self.array = array
        with array.map() as view:
            self.__array_interface__ = dict(view.reshape(-1).view(np.uint8).__array_interface__)


def pinned_rows(stream: Stream, shape: tuple[int, int], dtype: np.dtype[Any]) -> HostArray:
    """An ordinary matrix. The runtime does not order its writes: fill it before it is gathered."""
    owner = _Owner(unwritten_pinned(stream.device, shape, dtype))
    return np.asarray(owner).view(dtype).reshape(shape)


def pinned_array_of(values: HostArray, device: Device) -> Array | None:
    """The pinned array of which `values` are the first rows, if `pinned_rows` made it there."""
    owner = getattr(values.base, "base", None)
    if isinstance(owner, _Owner) and values.ctypes.data == owner.__array_interface__["data"][0]:
        return owner.array if owner.array.device is device else None
    return None
