"""Sources that are a bare matrix: in host memory, or already on a device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.runtime.layout import matrix_axes
from ferrule.tables.buffers import Values
from ferrule.tables.limits import check_width, used_width
from ferrule.tables.source import Batch, Source


def element_type(stored: np.dtype[Any], name: str) -> np.dtype[Any]:
    """The runtime's element type that holds `stored` exactly."""
    if stored.kind in "fiu" and stored.itemsize <= 8 and stored.type.__module__ == "numpy":
        return stored if stored.isnative else stored.newbyteorder("=")
    if stored.kind == "b":
        return np.dtype(np.uint8)
    if stored.name == "bfloat16":
        return stored
    raise InputError(
        f"{name} holds {stored} values. Vectors must be integers, float16, bfloat16, float32 or "
        "float64: convert them first."
    )


def matrix_shape(shape: tuple[int, ...], name: str, any_width: bool = False) -> tuple[int, int]:
    """Rows and width, where a 1-D array is one row. Surplus axes of length one are dropped."""
    given = shape
    if len(shape) > 2:
        shape = tuple(shape[axis] for axis in matrix_axes(shape))
    if len(shape) not in (1, 2):
        raise InputError(
            f"{name} has shape {given}, but a matrix with one vector in each row is needed. "
            "Reshape it to (rows, width)."
        )
    check_width(min(shape[-1], 1) if any_width else shape[-1], name)
    return (shape[0] if len(shape) == 2 else 1), shape[-1]


class MatrixSource(Source):
    """A NumPy matrix with any strides and byte order. A masked value counts as a null."""

    def __init__(self, array: Values, name: str, dims: int | None = None) -> None:
        self.name = name
        shape = matrix_shape(array.shape, name, any_width=True)  # `open_source` has the limit.
        self.width = used_width(shape[1], dims, name)
        self.dtype = element_type(array.dtype, name)
        self._uncut = array if self.width < shape[1] else None
        self._array = np.asarray(array).reshape(shape)[:, : self.width]
        self._array.flags.writeable = False
        self._masked = None
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            self._masked = np.ma.getmaskarray(array).reshape(shape)[:, : self.width]

    def count_rows(self) -> int:
        return len(self._array)

    @property
    def matrix(self) -> Values | None:
        array = self._array
        usable = array.flags.c_contiguous and array.flags.aligned and array.dtype == self.dtype
        return array if usable and self._masked is None else None

    def batches(self, max_bytes: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        start, stop = self._span(start, stop)
        step = self._step(max_bytes)
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            values = np.require(self._array[rows], self.dtype, ["C", "A"])
            if self._masked is None or not self._masked[rows].any():
                yield Batch(first, values)
                continue
            unreadable = np.flatnonzero(self._masked[rows].any(axis=1))
            values = values.copy()
            values[unreadable] = 0
            yield Batch(first, values, unreadable, "holds a masked value")

    def table_batches(self, as_text: bool = False) -> Iterator[pa.RecordBatch]:
        if self._uncut is None:
            return super().table_batches(as_text)
        return MatrixSource(self._uncut, self.name).table_batches(as_text)


class ResidentSource(Source):
    """Vectors that the runtime borrows where they are. Only the lease knows width and type."""

    def __init__(self, resident: Any, name: str, columns: tuple[str, ...] = ()) -> None:
        self.name = name
        self.columns_used = columns  # Of an Arrow table. If there are none, the runtime chooses.
        self.resident = resident
        self.width = self.dtype = None  # type: ignore[assignment]

    @property
    def rows(self) -> int | None:
        # A column on the device may be a list column, whose 1-D shape is not one vector.
        shape: Any = getattr(self.resident, "shape", ())
        return int(shape[0]) if len(shape) == 2 else None

    def count_rows(self) -> int:
        if (rows := self.rows) is None:
            raise self._on_device()
        return rows

    def batches(self, max_bytes: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        raise self._on_device()

    def _on_device(self) -> InputError:
        return InputError(
            f"{self.name} is in device memory, and this call reads its rows on the host. "
            "Copy it to a NumPy array first."
        )
