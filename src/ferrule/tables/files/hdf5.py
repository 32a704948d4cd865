"""HDF5: a 2-D data set holds the vectors, and 1-D data sets of its length are further columns."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import FerruleError, InputError, UnavailableError
from ferrule.tables.buffers import from_numpy, from_strings
from ferrule.tables.files.arrays import choose_matrix
from ferrule.tables.files.binary import even_groups
from ferrule.tables.location import Location
from ferrule.tables.matrices import element_type, matrix_shape
from ferrule.tables.parts import Part
from ferrule.tables.wording import printable, quoted


class Hdf5Part(Part):
    def __init__(self, location: Location, wanted: Sequence[str] | None) -> None:
        self.name = name = location.name
        self.origin = self._location = location
        with self._open() as file:
            sets: dict[str, Any] = {}
            file.visititems(lambda key, item: sets.update({key: item} if _has_shape(item) else {}))
            shapes = {key: item.shape for key, item in sets.items()}
            self._vectors = choose_matrix(shapes, wanted, name, "data set")
            chosen = sets[self._vectors]
            place = f"{name}: data set {quoted(self._vectors)}"
            rows, width = matrix_shape(chosen.shape, place)
            dtype = element_type(chosen.dtype, place)
            _check_stored(chosen, place)
            # Named as it was asked for, with or without the leading slash.
            self._label = wanted[0] if wanted else self._vectors
            fields = [(self._label, pa.list_(pa.from_numpy_dtype(dtype), width))]
            for key, item in sets.items():
                if key != self._vectors and item.shape == (rows,) and _is_column(item):
                    fields.append((key, _array(item, slice(0, 0)).type))
        self.schema = pa.schema(fields)
        self._groups = even_groups(rows, width * dtype.itemsize)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            import h5py
        except ImportError as error:
            raise UnavailableError(
                f"Reading {self.name} needs h5py. Install it with: pip install 'ferrule[hdf5]'"
            ) from error
        try:
            with self._location.open() as handle:
                # By its path, HDF5 reads faster and finds the files that a file links to.
                place = self._location.path if self._location.is_local else handle
                with h5py.File(place, "r") as file:
                    yield file
        except FerruleError:
            raise
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise OSError(printable(str(error))) from error

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            for first in range(start, stop, step):
                rows = slice(first, min(first + step, stop))
                arrays = [self._column(file, name, rows) for name in columns]
                yield pa.RecordBatch.from_arrays(arrays, list(columns))

    def _column(self, file: Any, name: str, rows: slice) -> pa.Array:
        if name != self._label:
            return _array(file[name], rows)
        item = file[self._vectors]
        count, width = matrix_shape(item.shape, self.name)
        # Axes of length one may come before that of the rows.
        where = (*[0] * item.shape.index(count), rows) if count > 1 else ()
        values = item[where].reshape(-1, width)
        return from_numpy(np.asarray(values, element_type(values.dtype, self.name)))


def _has_shape(item: Any) -> bool:
    return bool(getattr(item, "shape", None))


def _is_text(item: Any) -> bool:
    return item.dtype.kind == "S" or (item.dtype.metadata or {}).get("vlen") in (str, bytes)


def _is_column(item: Any) -> bool:
    return _is_text(item) or (item.dtype.kind in "fiub" and item.dtype.itemsize <= 8)


def _array(item: Any, rows: slice) -> pa.Array:
    if _is_text(item):
        return from_strings(item.asstr("utf-8", "replace")[rows])
    return from_numpy(item[rows])


def _check_stored(item: Any, place: str) -> None:
    """HDF5 gives zeros for what was never written, so a tiny file can claim any size."""
    if item.is_virtual or item.size == 0:
        return
    if item.chunks is None:
        complete = item.id.get_storage_size() >= item.nbytes
    else:
        needed = math.prod(-(-size // c) for size, c in zip(item.shape, item.chunks, strict=True))
        complete = item.id.get_num_chunks() >= needed
    if not complete:
        raise InputError(
            f"{place} promises {item.shape[0]:,} rows, but not all of them were written. "
            "Write it again, or resize it to the rows it has."
        )
