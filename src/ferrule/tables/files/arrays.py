"""Files of named arrays, .npz and .safetensors: a matrix, and 1-D arrays as further columns."""

import contextlib
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.runtime.layout import matrix_axes
from ferrule.tables.buffers import Values, from_numpy, from_strings
from ferrule.tables.columns import find
from ferrule.tables.encoded import stored_dtype
from ferrule.tables.files.binary import MatrixPart, npy_header, open_npy
from ferrule.tables.location import Location
from ferrule.tables.matrices import matrix_shape
from ferrule.tables.parts import Part
from ferrule.tables.wording import listing, printable, quoted

Shape = tuple[int, ...]

_TENSOR_TYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
_LONGEST_HEADER = 100_000_000  # The limit that the safetensors format sets.


def choose_matrix(
    shapes: Mapping[str, Shape], wanted: Sequence[str] | None, name: str, noun: str = "array"
) -> str:
    if wanted is not None and len(wanted) == 1:
        return find(wanted[0].lstrip("/"), list(shapes), name)
    matrices = [key for key, shape in shapes.items() if len(shape) == 2]
    matrices = matrices or [key for key, shape in shapes.items() if len(matrix_axes(shape)) == 2]
    if wanted is None and len(matrices) == 1:
        return matrices[0]
    found = listing(f"{quoted(key)} {shape}" for key, shape in shapes.items())
    raise InputError(f"{name}: name one 2-D {noun} with `column` (--column). Its {noun}s: {found}.")


class ArraysPart(Part):
    """A matrix called `label`. Each of the `others` is an element type and a way to load it."""

    def __init__(
        self,
        matrix: Part,
        label: str,
        others: Mapping[str, tuple[np.dtype[Any], Callable[[], Values]]],
    ) -> None:
        self.name, self.origin, self._groups = matrix.name, matrix.origin, matrix.groups()
        self._matrix, self._label = matrix, label
        self._others = {key: cache(load) for key, (_, load) in others.items()}
        fields = [(key, _column(np.empty(0, dtype)).type) for key, (dtype, _) in others.items()]
        self.schema = pa.schema([(label, matrix.schema.types[0]), *fields])

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        vectors = self._matrix.read(self._matrix.schema.names, start, stop, step)
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            arrays = [
                next(vectors).column(0)
                if key == self._label
                else _column(self._others[key]()[rows])
                for key in columns
            ]
            yield pa.RecordBatch.from_arrays(arrays, list(columns))


def _column(values: Values) -> pa.Array:
    if values.dtype.kind == "M":
        return pa.array(values)
    if values.dtype.kind == "S":
        values = np.strings.decode(values, errors="replace")
    return from_strings(values.tolist()) if values.dtype.kind == "U" else from_numpy(values)


@contextlib.contextmanager
def _archive(file: Location) -> Iterator[zipfile.ZipFile]:
    try:
        with file.open() as handle, zipfile.ZipFile(handle) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise InputError(
            f"{file.name} is a damaged zip archive: {printable(str(error))}. "
            "If it was cut off, copy or write it again."
        ) from error


class _Member(Location):
    """A file in a zip archive."""

    def __init__(self, archive: Location, entry: zipfile.ZipInfo) -> None:
        super().__init__(archive.path, archive.name, archive.filesystem)
        self._archive, self._entry = archive, entry

    @property
    def size(self) -> int:
        return self._entry.file_size

    @contextlib.contextmanager
    def open(self, shared: bool = False) -> Iterator[pa.NativeFile]:
        with _archive(self._archive) as archive, archive.open(self._entry) as member:
            yield pa.PythonFile(member, "r")

    def read(self, count: int, offset: int = 0) -> bytes:
        with self.open() as file:
            return bytes(file.read_at(count, offset))

    def verify(self) -> None:
        self._archive.verify()


def _values(file: Location, offset: int, dtype: np.dtype[Any], count: int) -> Values:
    data = file.read(min(count * dtype.itemsize, file.size), offset)
    if len(data) < count * dtype.itemsize:
        raise InputError(f"{file.name} is cut off or damaged. Copy or write it again.")
    return np.frombuffer(data, dtype)


def open_npz(file: Location, wanted: Sequence[str] | None) -> Part:
    with _archive(file) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
    members = {entry.filename[:-4]: _Member(file, entry) for entry in entries}
    headers = {key: npy_header(member) for key, member in members.items()}
    label = choose_matrix({key: header.shape for key, header in headers.items()}, wanted, file.name)
    matrix = open_npy(members[label], sequential=True)
    rows = matrix.groups()[-1]
    others = {
        key: (dtype, partial(_values, members[key], offset, dtype, rows))
        for key, (shape, _, dtype, offset) in headers.items()
        if key != label and shape == (rows,) and _is_column(dtype)
    }
    return ArraysPart(matrix, wanted[0] if wanted else label, others)


def _is_column(dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "M":
        return np.datetime_data(dtype)[0] in ("D", "s", "ms", "us", "ns")
    return dtype.itemsize > 0 if dtype.kind in "SU" else dtype.char in "?bBhHiIlLqQefd"


def open_safetensors(file: Location, wanted: Sequence[str] | None) -> Part:
    length = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(min(length, _LONGEST_HEADER), 8))
        header.pop("__metadata__", None)
        shapes = {key: tuple(map(_size, entry["shape"])) for key, entry in header.items()}
        spans = {key: list(map(_size, entry["data_offsets"])) for key, entry in header.items()}
        types = {key: _TENSOR_TYPES.get(entry["dtype"]) for key, entry in header.items()}
        dtypes = {key: stored_dtype(name) for key, name in types.items() if name}
        for key, dtype in dtypes.items():
            if spans[key][1] - spans[key][0] != math.prod(shapes[key]) * dtype.itemsize:
                raise ValueError(key)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"{file.name} has no readable safetensors header. If it is damaged or cut off, copy "
            "or write it again."
        ) from error
    label = choose_matrix(shapes, wanted, file.name)
    if label not in dtypes:
        raise InputError(
            f"{file.name}: {quoted(label)} holds {quoted(str(header[label]['dtype']))} values. "
            "Convert them to float16 or a wider type first."
        )
    starts = {key: 8 + length + spans[key][0] for key in dtypes}
    rows, width = matrix_shape(shapes[label], f"{file.name}: {quoted(label)}")
    others = {
        key: (dtype, partial(_values, file, starts[key], dtype, rows))
        for key, dtype in dtypes.items()
        if key != label and shapes[key] == (rows,)
    }
    matrix = MatrixPart(file, (rows, width), dtypes[label], starts[label])
    return ArraysPart(matrix, wanted[0] if wanted else label, others)


def _size(number: Any) -> int:
    if not isinstance(number, int) or number < 0:
        raise ValueError(number)
    return number
