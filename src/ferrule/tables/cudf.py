"""cuDF frames and series, and pylibcudf tables and columns, as tables whose vectors stay put."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from ferrule.errors import InputError
from ferrule.protocols.cudf import DeviceColumns, lists_of, numbers_of, type_name
from ferrule.tables.buffers import from_numpy, is_list
from ferrule.tables.matrices import ResidentSource
from ferrule.tables.nested import paths
from ferrule.tables.parts import Part, Typing
from ferrule.tables.source import MATRIX_COLUMN, Source
from ferrule.tables.spec import Vectors
from ferrule.tables.table import TableSource

_PLAIN = {
    **{f"INT{bits}": pa.type_for_alias(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": pa.type_for_alias(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{"FLOAT32": pa.float32(), "FLOAT64": pa.float64(), "BOOL8": pa.bool_()},
}


class _Column(NamedTuple):
    name: str
    kind: pa.DataType
    fetch: Callable[[int, int], pa.Array]  # Copies the rows from one number to another to the host.
    stored: Any = None  # The pylibcudf column, unless its numbers stand for something else.


def open_cudf(data: Any, spec: Vectors, name: str) -> Source:
    if isinstance(data, plc.io.TableWithMetadata):
        labels = data.column_names(include_children=False)
        part = _CudfPart(list(map(_column, labels, data.tbl.columns())), data.tbl.num_rows(), name)
    elif isinstance(data, plc.Table):  # It has no names, so its columns go by their positions.
        columns = [_column(str(place), stored) for place, stored in enumerate(data.columns())]
        part = _CudfPart(columns, data.num_rows(), name)
    elif getattr(data, "ndim", 1) == 2:
        part = _of_frame(data, name)
    elif isinstance(data, plc.Column) or hasattr(data, "to_pylibcudf"):
        return _open_column(data, spec, name)
    else:
        raise InputError(f"Cannot read vectors from {name}. Pass a frame or one of its columns.")
    return CudfSource(part, spec, name)


def _open_column(data: Any, spec: Vectors, name: str) -> Source:
    bare = isinstance(data, plc.Column)
    stored = data if bare else data.to_pylibcudf()[0]
    if not bare and type_name(stored) == "STRUCT":  # Its fields are the columns, as in Arrow.
        return CudfSource(_of_frame(data.struct.explode(), name), spec, name)
    label = spec.column[0] if spec.column else MATRIX_COLUMN
    column = _column(label, stored, None if bare else lambda: data)
    if column.stored is None or (numbers := numbers_of(stored)) is None:
        return CudfSource(_CudfPart([column], stored.size(), name), spec, name)
    if spec.column or spec.id is not None or spec.keep or numbers.bitmap:
        problem = "holds a null" if numbers.bitmap else "has no columns to name"
        raise InputError(f"{name} is one vector, and {problem}. Pass a frame, or fill its nulls.")
    return ResidentSource(numbers, name)


def _of_frame(frame: Any, name: str) -> "_CudfPart":
    """As for pandas, the index is a column that is never a dimension."""
    table, about = frame.to_pylibcudf()
    columns = [
        _column(str(label), stored, partial(frame.__getitem__, label))
        for label, stored in zip(about["columns"], table.columns(), strict=True)
    ]
    index, taken, levels = frame.index, {column.name for column in columns}, []
    for level, label in enumerate(index.names):
        label = ("index" if level == 0 else f"level_{level}") if label is None else str(label)
        if label in taken:
            continue
        if type(index).__name__ == "RangeIndex":
            fetch = partial(_fetch_range, range(index.start, index.stop, index.step))
            levels.append(_Column(label, pa.int64(), fetch))
        else:
            levels.append(_through_cudf(label, index.get_level_values(level)))
    return _CudfPart(columns + levels, len(frame), name, [level.name for level in levels])


def _column(name: str, stored: Any, series: Callable[[], Any] | None = None) -> _Column:
    """Only the `series` knows of categories, time zones and the names of a struct's fields."""
    form, fetch = type_name(stored), partial(_fetch, stored)
    if form == "LIST" and stored.num_children() == 2:
        kind = _PLAIN.get(type_name(stored.child(1)))
        kind = None if kind is None else pa.list_(kind)
    elif form == "STRING":
        large = stored.num_children() and type_name(stored.child(0)) == "INT64"
        kind = pa.large_string() if large else pa.string()
    elif series is not None and "INT" in form and series().dtype.name == "category":
        kind = None
    else:
        kind = _PLAIN.get(form)
    if kind is not None:
        return _Column(name, kind, fetch, stored)
    if series is None:
        return _Column(name, fetch(0, 0).type, fetch)
    return _through_cudf(name, series())._replace(stored=stored if form == "STRUCT" else None)


def _through_cudf(name: str, values: Any) -> _Column:
    def rows(start: int, stop: int) -> Any:
        return getattr(values, "iloc", values)[start:stop]

    def fetch(start: int, stop: int) -> pa.Array:
        return rows(start, stop).to_arrow()

    def fetch_categories(start: int, stop: int) -> pa.Array:
        """cuDF's own conversion fails unless they were declared ordered or unordered."""
        part = rows(start, stop)
        codes = getattr(part, "cat", part).codes.to_arrow()
        return dtype.categories.to_arrow().take(codes)

    dtype = values.dtype
    if dtype.name == "category":
        return _Column(name, dtype.categories[:1].to_arrow().type, fetch_categories)
    # cuDF gives an empty nested column the null type, so those are asked for theirs.
    kind = dtype.to_arrow() if dtype.name in ("list", "struct") else fetch(0, 1).type
    return _Column(name, kind, fetch)


def _fetch(stored: Any, start: int, stop: int) -> pa.Array:
    return plc.copying.slice(stored, [start, stop])[0].to_arrow()


def _fetch_range(labels: range, start: int, stop: int) -> pa.Array:
    part = labels[start:stop]
    return from_numpy(np.arange(part.start, part.stop, part.step, dtype=np.int64))


def _lengths_only(stored: Any, stop: int) -> pa.Array:
    """Lists of zeros that are as long as the first lists of a column."""
    first = stored.offset()
    offsets = _fetch(stored.child(0), first, first + stop + 1).to_numpy()
    zeros = np.zeros(offsets[-1] - offsets[0], np.uint8)
    return pa.ListArray.from_arrays(from_numpy(offsets - offsets[0]), from_numpy(zeros))


class _CudfPart(Part):
    def __init__(
        self, columns: list[_Column], rows: int, name: str, index: Sequence[str] = ()
    ) -> None:
        self.name, self._groups = name, [0, rows]
        self.columns = {column.name: column for column in columns}
        metadata = {"pandas": json.dumps({"index_columns": list(index), "columns": []})}
        fields = [(column.name, column.kind) for column in columns]
        self.schema = pa.schema(fields, metadata if index else None)

    def stored_as(self, name: str) -> Any:
        """The pylibcudf column of a name, or of a dotted path through structs."""
        if name in self.columns:
            return self.columns[name].stored
        path = paths(self.schema)[name]
        stored, kind = self.columns[path.column].stored, self.columns[path.column].kind
        for step in path.steps:
            if stored is None or path.through_list or "indices" in kind.names:  # It may be sparse.
                return None
            field = kind.get_field_index(step)
            stored, kind = stored.struct_view().get_sliced_child(field), kind.field(field).type
        return None if pa.types.is_dictionary(kind) else stored

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        chosen = [self.columns[name] for name in columns]
        for first in range(start, stop, step):
            last = min(first + step, stop)
            arrays = [self.convert(one.fetch(first, last), one.kind) for one in chosen]
            yield pa.RecordBatch.from_arrays(arrays, list(columns))

    def scan(self, columns: Sequence[str], step: int) -> Iterator[pa.RecordBatch]:
        """A list column is scanned only to learn its width, for which its values need not move."""
        column, rows = self.columns[columns[0]], self._groups[-1]
        if len(columns) == 1 and column.stored is not None and is_list(column.kind) and rows:
            lists = _lengths_only(column.stored, min(step, rows))
            yield pa.RecordBatch.from_arrays([lists], list(columns))
            yield from self.read(columns, len(lists), rows, step)
        else:
            yield from super().scan(columns, step)


class CudfSource(TableSource):
    """Any other column comes to the host when it is asked for, as do the vectors for the CPU."""

    on_card = True

    def __init__(self, part: _CudfPart, spec: Vectors, name: str) -> None:
        super().__init__([part], spec, name)
        self._part = part
        self._located: dict[tuple[str, ...], DeviceColumns | None] = {}

    def _column(self, name: str, typing: Typing) -> pa.ChunkedArray:
        """In one piece, which needs no second copy on the host."""
        name, rows = self._find(name), self.count_rows()
        if rows and name in self._part.columns and (name, typing) not in self._loaded:
            (batch,) = self._part.read([name], 0, rows, rows)
            self._loaded[name, typing] = pa.chunked_array(batch.columns)
        return super()._column(name, typing)

    def device_columns(self) -> DeviceColumns | None:
        names = tuple(self._layout.spelling[self._part][: self.width])  # `align` may reorder them.
        if names not in self._located:
            self._located[names] = self._locate(names)
        return self._located[names]

    def _locate(self, names: Sequence[str]) -> DeviceColumns | None:
        layout, rows = self._layout, self.count_rows()
        stored = list(map(self._part.stored_as, names))
        if not rows or any(column is None for column in stored):
            return None
        if layout.wide:
            numbers = [found for column in stored if (found := numbers_of(column))]
            whole = len(numbers) == len(stored)
            return DeviceColumns(rows, self.width, self.dtype, numbers) if whole else None
        if (lists := lists_of(stored[0])) is None:
            return None
        return DeviceColumns(rows, self.width, self.dtype, [lists[1]], lists[0], layout.length)
