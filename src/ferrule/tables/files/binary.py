"""Matrix files: .npy, .fvecs and its kin, .fbin and its kin."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import Values, from_numpy
from ferrule.tables.limits import BATCH_BYTES, check_width
from ferrule.tables.matrices import element_type, matrix_shape
from ferrule.tables.parts import Part
from ferrule.tables.source import MATRIX_COLUMN

_ELEMENTS = {
    ".fvecs": "<f4",
    ".ivecs": "<i4",
    ".bvecs": "u1",
    ".fbin": "<f4",
    ".f16bin": "<f2",
    ".ibin": "<i4",
    ".u8bin": "u1",
    ".i8bin": "i1",
}


def even_groups(rows: int, row_bytes: int) -> list[int]:
    """Groups for a format that can be read from any row."""
    return [*range(0, rows, max(1, 4 * BATCH_BYTES // row_bytes, rows >> 16)), rows]


class MatrixPart(Part):
    """Rows of `stored` values from byte `offset` on, each after `prefix` bytes with its width."""

    bare = True

    def __init__(
        self,
        path: Path,
        name: str,
        shape: tuple[int, int],
        stored: np.dtype[Any],
        offset: int,
        *,
        prefix: int = 0,
        by_column: bool = False,
    ) -> None:
        self.name = name
        self._path, self._shape, self._stored = path.absolute(), shape, stored
        self._offset, self._prefix, self._by_column = offset, prefix, by_column
        self._dtype = element_type(stored, name)
        rows, width = shape
        check_width(width, name)
        self._row_bytes = prefix + width * stored.itemsize
        held = (path.stat().st_size - offset) // self._row_bytes
        if not 0 <= rows <= held:
            raise InputError(
                f"{name} is cut off or damaged: its header promises {rows:,} rows of {width:,} "
                f"values, but the file holds {held:,}. Copy or write it again."
            )
        self._groups = even_groups(rows, self._row_bytes)
        kind = pa.list_(pa.from_numpy_dtype(self._dtype), width)
        self.schema = pa.schema([(MATRIX_COLUMN, kind)])

    def _mapped(self) -> Values:
        order: Any = "F" if self._by_column else "C"
        return np.asarray(
            np.memmap(self._path, self._stored, "r", self._offset, self._shape, order)
        )

    def matrix(self) -> Values | None:
        if self._prefix or self._by_column or self._stored != self._dtype or not self._shape[0]:
            return None
        mapped = self._mapped()
        return mapped if mapped.flags.aligned else None

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        for first in range(start, stop, step):
            count = min(step, stop - first)
            rows = self._mapped()[first:][:count] if self._by_column else self._rows(first, count)
            values = from_numpy(np.require(rows, self._dtype, ["C", "A"]))
            yield pa.RecordBatch.from_arrays([values], schema=self.schema)

    def _rows(self, first: int, count: int) -> Values:
        # Arrow's allocator reuses memory, which spares most page faults.
        with pa.OSFile(os.fsencode(self._path)) as file:
            file.seek(self._offset + first * self._row_bytes)
            data = np.frombuffer(file.read_buffer(count * self._row_bytes), np.uint8)
        if len(data) < count * self._row_bytes:
            raise InputError(f"{self.name} became shorter while it was read. Try again.")
        data = data.reshape(count, self._row_bytes)
        if self._prefix:
            widths = data[:, : self._prefix].copy().view("<i4").ravel()
            for row in np.flatnonzero(widths != self._shape[1])[:1]:
                raise InputError(
                    f"{self.name}: row {first + row} gives its length as {widths[row]:,}, where "
                    f"the first has {self._shape[1]:,}, so the rows after it cannot be found. "
                    "Check that the extension is the right one, or write the file again."
                )
        return data[:, self._prefix :].view(self._stored)


def open_npy(path: Path, name: str) -> Part:
    npy = np.lib.format
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            major, _ = npy.read_magic(file)
            # A damaged length must not make NumPy allocate gigabytes for the header.
            head = io.BytesIO(file.read(1 << 16))
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, by_column, stored = read(head)
        except Exception as error:  # NumPy lets through whatever Python's parser raises.
            raise InputError(
                f"{name} has no readable .npy header. If it is damaged or cut off, copy or write "
                "it again."
            ) from error
    if stored.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which could run code when read. "
            "Save numpy.stack(rows) instead."
        )
    rows, width = matrix_shape(shape, name)
    offset = npy.MAGIC_LEN + head.tell()
    return MatrixPart(path, name, (int(rows), int(width)), stored, offset, by_column=by_column)


def _header(path: Path, name: str, count: int) -> list[int]:
    numbers = np.fromfile(path, "<u4", count)
    if len(numbers) < count:
        raise InputError(f"{name} is cut off within its header. Copy or write it again.")
    return [int(number) for number in numbers]


def open_vecs(path: Path, name: str) -> Part:
    (width,) = _header(path, name, 1)
    check_width(width, name)
    stored = np.dtype(_ELEMENTS[path.suffix.lower()])
    rows, rest = divmod(path.stat().st_size, 4 + width * stored.itemsize)
    if rest:
        raise InputError(
            f"{name} is cut off, or its rows differ in length: {rest:,} bytes are left after "
            f"{rows:,} rows of {width:,} {stored.name} values. Copy or write it again."
        )
    return MatrixPart(path, name, (rows, width), stored, 0, prefix=4)


def open_bin(path: Path, name: str) -> Part:
    rows, width = _header(path, name, 2)
    stored = np.dtype(_ELEMENTS[path.suffix.lower()])
    part = MatrixPart(path, name, (rows, width), stored, 8)
    size, needed = path.stat().st_size - 8, rows * width * stored.itemsize
    # Ground truth may carry a matrix of distances after the neighbours.
    if size != needed and not (stored.name == "int32" and size == 2 * needed):
        raise InputError(
            f"{name} holds {size:,} bytes, but its header's {rows:,} rows of {width:,} "
            f"{stored.name} values take {needed:,}. Check that the extension is the right one."
        )
    return part
