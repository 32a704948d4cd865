"""Matrix files: .npy, .fvecs and its kin, .fbin and its kin."""

import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import Values, from_numpy
from ferrule.tables.limits import BATCH_BYTES, check_width
from ferrule.tables.location import Location
from ferrule.tables.matrices import element_type, matrix_shape
from ferrule.tables.parts import Part, RawRows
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
        file: Location,
        shape: tuple[int, int],
        stored: np.dtype[Any],
        offset: int,
        *,
        prefix: int = 0,
        by_column: bool = False,
        sequential: bool = False,
    ) -> None:
        self.name = name = file.name
        self.origin = self._file = file
        self._shape, self._stored = shape, stored
        self._offset, self._prefix, self._by_column = offset, prefix, by_column
        # Arrow has no bfloat16; float32 holds every one of its values.
        self._dtype = np.dtype("f4") if stored.name == "bfloat16" else element_type(stored, name)
        self._at_once = sequential and by_column
        rows, width = shape
        check_width(width, name)
        self._row_bytes = prefix + width * stored.itemsize
        held = (file.size - offset) // self._row_bytes
        if not 0 <= rows <= held:
            raise InputError(
                f"{name} is cut off or damaged: its header promises {rows:,} rows of {width:,} "
                f"values, but the file holds {held:,}. Copy or write it again."
            )
        self._groups = sorted({0, rows}) if sequential else even_groups(rows, self._row_bytes)
        if file.is_local and stored == self._dtype and not (prefix or by_column or sequential):
            self.raw = RawRows(file, offset)
        kind = pa.list_(pa.from_numpy_dtype(self._dtype), width)
        self.schema = pa.schema([(MATRIX_COLUMN, kind)])

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        fetch = self._columns if self._by_column else self._rows
        with self._file.open() as handle:
            whole = fetch(handle, 0, self._shape[0]) if self._at_once and start < stop else None
            for first in range(start, stop, step):
                count = min(step, stop - first)
                rows = fetch(handle, first, count) if whole is None else whole[first:][:count]
                values = from_numpy(np.require(rows, self._dtype, ["C", "A"]))
                yield pa.RecordBatch.from_arrays([values], schema=self.schema)

    def _bytes(self, handle: pa.NativeFile, offset: int, size: int) -> Values:
        # Arrow's allocator reuses memory, which spares most page faults.
        handle.seek(self._offset + offset)
        data = np.frombuffer(handle.read_buffer(size), np.uint8)
        if len(data) < size:
            raise InputError(f"{self.name} became shorter while it was read. Try again.")
        return data

    def _columns(self, handle: pa.NativeFile, first: int, count: int) -> Values:
        (rows, width), size = self._shape, self._stored.itemsize
        if count == rows:
            return (
                self._bytes(handle, 0, rows * width * size).view(self._stored).reshape(-1, rows).T
            )
        offsets = ((column * rows + first) * size for column in range(width))
        return (
            np.stack([self._bytes(handle, at, count * size) for at in offsets]).view(self._stored).T
        )

    def _rows(self, handle: pa.NativeFile, first: int, count: int) -> Values:
        data = self._bytes(handle, first * self._row_bytes, count * self._row_bytes)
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


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    offset: int


def npy_header(file: Location) -> NpyHeader:
    name = file.name
    npy = np.lib.format
    # A damaged length must not make NumPy allocate gigabytes for the header.
    head = io.BytesIO(file.read(1 << 16))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            major, _ = npy.read_magic(head)
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, by_column, stored = read(head)
        except Exception as error:  # NumPy lets through whatever Python's parser raises.
            raise InputError(
                f"{name} has no readable .npy header. If it is damaged or cut off, copy or write "
                "it again."
            ) from error
    return NpyHeader(shape, by_column, stored, head.tell())


def open_npy(file: Location, sequential: bool = False) -> Part:
    """A `sequential` file is slow to enter anywhere but at its start."""
    name = file.name
    shape, by_column, stored, offset = npy_header(file)
    if stored.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which could run code when read. "
            "Save numpy.stack(rows) instead."
        )
    rows, width = matrix_shape(shape, name)
    return MatrixPart(
        file, (int(rows), int(width)), stored, offset, by_column=by_column, sequential=sequential
    )


def _header(file: Location, count: int) -> list[int]:
    data = file.read(4 * count)
    if len(data) < 4 * count:
        raise InputError(f"{file.name} is cut off within its header. Copy or write it again.")
    return [int(number) for number in np.frombuffer(data, "<u4")]


def open_vecs(file: Location) -> Part:
    name = file.name
    (width,) = _header(file, 1)
    check_width(width, name)
    stored = np.dtype(_ELEMENTS[file.suffix])
    rows, rest = divmod(file.size, 4 + width * stored.itemsize)
    if rest:
        raise InputError(
            f"{name} is cut off, or its rows differ in length: {rest:,} bytes are left after "
            f"{rows:,} rows of {width:,} {stored.name} values. Copy or write it again."
        )
    return MatrixPart(file, (rows, width), stored, 0, prefix=4)


def open_bin(file: Location) -> Part:
    name = file.name
    rows, width = _header(file, 2)
    stored = np.dtype(_ELEMENTS[file.suffix])
    part = MatrixPart(file, (rows, width), stored, 8)
    size, needed = file.size - 8, rows * width * stored.itemsize
    # Ground truth may carry a matrix of distances after the neighbours.
    if size != needed and not (stored.name == "int32" and size == 2 * needed):
        raise InputError(
            f"{name} holds {size:,} bytes, but its header's {rows:,} rows of {width:,} "
            f"{stored.name} values take {needed:,}. Check that the extension is the right one."
        )
    return part
