"""Names for the NumPy arrays that operations and algorithms hand to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.runtime import Array, Stream

HostArray = NDArray[Any]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
RowIds = NDArray[np.int32]  # rows within one array on a device
RowNumbers = NDArray[np.int64]  # rows within a whole source


def to_host(stream: Stream, values: Array | HostArray) -> HostArray:
    return stream.download(values) if isinstance(values, Array) else values


def on_device(stream: Stream, values: Array | HostArray) -> Array:
    return values if isinstance(values, Array) else stream.upload(values)
