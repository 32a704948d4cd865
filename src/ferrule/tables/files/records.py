"""JSON Lines and JSON, read one record at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import is_text, number_dtype
from ferrule.tables.cells import is_number, is_vector, mostly_numbers
from ferrule.tables.columns import list_dtype
from ferrule.tables.encoded import looks_encoded
from ferrule.tables.files.cell_types import converted, number_type
from ferrule.tables.files.detect import COMMENTS, extension
from ferrule.tables.files.text import Text
from ferrule.tables.frames import from_json
from ferrule.tables.limits import (
    MAX_CELL,
    MAX_RECORD,
    SAMPLE_ROWS,
    check_columns,
    long_cell,
    long_record,
)
from ferrule.tables.location import Location
from ferrule.tables.parts import KeptBatch, Spill, StreamPart, Typing, common_type
from ferrule.tables.source import MATRIX_COLUMN
from ferrule.tables.spec import Vectors
from ferrule.tables.spelling import as_text
from ferrule.tables.wording import quoted

_GAP = re.compile(COMMENTS)
_ARRAY_OF_ROWS = re.compile(r"\[\s*(?:null\s*,\s*)*+[\[{\]/]")
_BATCH_CHARACTERS, _BATCH_CELLS = 4 << 20, 1 << 20

_decode = json.JSONDecoder().raw_decode


class _Scanner:
    """JSON values from text that arrives in pieces."""

    def __init__(self, file: Text) -> None:
        self._pieces = file.pieces()
        self._name = file.name
        self._lines = 1
        self.text = ""
        self.position = 0

    def place(self, position: int | None = None) -> str:
        before = self.text.count("\n", 0, self.position if position is None else position)
        return f"{self._name}: line {self._lines + before}"

    def _more(self) -> bool:
        if len(self.text) - self.position > MAX_RECORD:
            raise long_record(self.place())
        # Doubling keeps the attempts to parse one long value linear in its size.
        parts = [self.text[self.position :]]
        for piece in self._pieces:
            parts.append(piece)
            if sum(map(len, parts)) > min(2 * len(parts[0]), MAX_RECORD):
                break
        if not any(parts[1:]):
            return False
        self._lines += self.text.count("\n", 0, self.position)
        self.text, self.position = "".join(parts), 0
        return True

    def peek(self) -> str:
        """The next character that means something; empty at the end."""
        while True:
            gap = _GAP.match(self.text, self.position)
            end = gap.end() if gap else self.position
            if end + 2 < len(self.text) or not self._more():
                self.position = end
                return self.text[end : end + 1]

    def skip_comma(self) -> None:
        if self.peek() == ",":
            self.position += 1

    def value(self) -> tuple[Any, int]:
        """The next value, and its size in characters."""
        while True:
            try:
                value, end = _decode(self.text, self.position)
            except json.JSONDecodeError as error:
                # Only a fault in the last line can be for want of the next piece.
                if "\n" not in self.text[error.pos :] and self._more():
                    continue
                raise InputError(
                    f"{self.place(error.pos)} is not valid JSON: {error.msg.removesuffix(' at')}. "
                    "If the file was cut off, copy or write it again."
                ) from None
            except (RecursionError, ValueError):
                raise InputError(
                    f"{self.place()} is nested too deeply, or holds a number with thousands of "
                    "digits. Each row must be an object or a list of numbers."
                ) from None
            size, self.position = end - self.position, end
            return value, size


def _values(scanner: _Scanner, by_line: bool) -> Iterator[tuple[Any, int]]:
    """The rows: the items of an array, the values that follow one another, or a whole table's."""
    first = True
    while scanner.peek():
        if first and _ARRAY_OF_ROWS.match(scanner.text, scanner.position):
            scanner.position += 1
            while (mark := scanner.peek()) != "]":
                if not mark:
                    raise InputError(
                        f"{scanner.place()}: the file ends before its closing bracket, so it was "
                        "cut off. Copy or write it again."
                    )
                yield scanner.value()
                scanner.skip_comma()
            scanner.position += 1
            if scanner.peek():
                raise InputError(
                    f"{scanner.place()}: more follows the array of rows. Write one array, or one "
                    "row on each line, where a row is an object or a flat list of numbers."
                )
        else:
            value, size = scanner.value()
            rows = _unwrapped(value, by_line) if first and not scanner.peek() else [value]
            yield from ((row, size // len(rows)) for row in rows)
            scanner.skip_comma()
        first = False


def _holds_vector(value: Any) -> bool:
    """Outside of any list of objects."""
    if isinstance(value, dict):
        return any(map(_holds_vector, value.values()))
    if isinstance(value, list):
        return bool(value) and all(is_number(str(item)) for item in value[:8])
    return isinstance(value, str) and is_vector(value)


def _unwrapped(document: Any, by_line: bool) -> list[Any]:
    """The rows of a file that is one object: as pandas and web services lay tables out.

    In a file that is named as JSON Lines, that takes better evidence than the object's shape.
    """
    if not isinstance(document, dict) or not document:
        return [document]
    lists = {key: item for key, item in document.items() if isinstance(item, list) and item}
    labels, data = lists.get("columns"), lists.get("data")
    if labels and data and all(isinstance(r, list) and len(r) == len(labels) for r in data):
        return [dict(zip(map(str, labels), row, strict=True)) for row in data]
    tables = [item for item in lists.values() if all(isinstance(row, dict) for row in item)]
    if len(tables) == 1 and all(isinstance(item[0], dict | str) for item in lists.values()):
        encoded = any(isinstance(item, str) and looks_encoded(item) for item in document.values())
        wraps = not by_line or "data" in lists or len(document) == 1
        wraps = wraps or (_holds_vector(tables[0][0]) and not encoded)
        return tables[0] if wraps and not _holds_vector(document) else [document]
    columns = list(document.values())
    alike = all(isinstance(item, dict) and item.keys() == columns[0].keys() for item in columns)
    if alike and (not by_line or all(map(str.isdecimal, columns[0]))):
        return [{name: cells[key] for name, cells in document.items()} for key in columns[0]]
    nested = any(isinstance(item[0], list) for item in lists.values())
    fractions = by_line and any(isinstance(item[0], float) for item in lists.values())
    if (
        nested
        and not fractions
        and len(lists) == len(document)
        and len(set(map(len, columns))) == 1
    ):
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return [document]


class JsonPart(StreamPart):
    """A column's type is that of its first rows. Rows that depart from it are kept as text."""

    textual = True

    def __init__(self, file: Location, spec: Vectors, spill: Spill) -> None:
        self._text, self.name = Text(file, spec.encoding), file.name
        self._kinds: dict[str, pa.DataType] = {}
        # The file is read from its start again later, so that many can be open at little cost.
        self._sample = sample = next(self._batches(), None)
        if sample is not None and not sample.num_columns:
            raise InputError(f"{self.name} has no values: every row is null or an empty object.")
        fields = [(n, _suggested(sample[n])) for n in sample.schema.names] if sample else []
        super().__init__(self._batches(), pa.schema(fields), self.name, spill)
        if sample is None:
            self.groups()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        by_line = extension(self._text.location) in (".jsonl", ".ndjson")
        rows: list[dict[str, Any]] = []
        keys: dict[str, Any] = {}
        characters, most = 0, SAMPLE_ROWS
        for number, (value, size) in enumerate(_values(_Scanner(self._text), by_line)):
            if value is not None and not isinstance(value, dict | list):
                raise InputError(
                    f"{self.name}: row {number} holds {quoted(str(value))}, but each row must be "
                    "an object or a list of numbers."
                )
            row = {MATRIX_COLUMN: value} if isinstance(value, list) else value or {}
            if size > MAX_CELL and any(
                len(json.dumps(cell, ensure_ascii=False)) > MAX_CELL + 2 for cell in row.values()
            ):
                raise long_cell(f"{self.name}: row {number}")
            rows.append(row)
            keys.update(row)
            check_columns(len(keys), self.name)
            characters += size
            full = characters > _BATCH_CHARACTERS or len(rows) * len(keys) > _BATCH_CELLS
            if keys and (full or len(rows) >= most):
                yield self._batch(rows, list(keys))
                rows, characters, most = [], 0, _BATCH_CELLS
        if rows:
            yield self._batch(rows, list(keys))

    def _batch(self, rows: list[dict[str, Any]], keys: list[str]) -> pa.RecordBatch:
        columns = [from_json([row.get(key) for row in rows]) for key in keys]
        return pa.RecordBatch.from_arrays(columns, keys)

    def _keep(self, batch: pa.RecordBatch) -> KeptBatch:
        for field in batch.schema:
            known = self._kinds.get(field.name, pa.null())
            common = common_type(known, field.type)
            self._kinds[field.name] = pa.large_string() if common is None else common
        fields = [*self.schema, *list(batch.schema)[len(self.schema) :]]
        # Objects gain the fields that later rows have, for dotted paths to find.
        grown = {name: kind for name, kind in self._kinds.items() if _sort(kind) == "other"}
        self.schema = pa.schema(f.with_type(grown.get(f.name, f.type)) for f in fields)
        return super()._keep(batch)

    def _select(self, index: int, columns: Sequence[str]) -> pa.RecordBatch:
        batch = self._chunks[index]()
        arrays = []
        for name in columns:
            position = batch.schema.get_field_index(name)
            array = batch.column(position) if position >= 0 else pa.nulls(batch.num_rows)
            usual = _sort(self.schema.field(name).type)
            departs = usual is not None and _sort(array.type) not in (None, usual)
            arrays.append(as_text(array) if departs else array)
        return pa.RecordBatch.from_arrays(arrays, list(columns))

    def types(self, columns: Sequence[str], how: Sequence[Typing]) -> list[pa.DataType]:
        self.groups()
        return [self._kinds[name] for name in columns]

    def convert(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        if is_text(array.type) and number_dtype(kind) is not None:
            return converted(array, kind, ".")
        return super().convert(as_text(array) if is_text(kind) else array, kind)


def _suggested(sample: pa.Array) -> pa.DataType:
    """Numbers that were written as strings are numbers, as in CSV."""
    numbers = is_text(sample.type) and mostly_numbers(sample.to_pylist())
    return number_type(sample) if numbers else sample.type


def _sort(kind: pa.DataType) -> str | None:
    """What sort of values a type holds; None if there are none to tell by."""
    if kind in (pa.null(), pa.list_(pa.null())):
        return None
    if number_dtype(kind) is not None:
        return "numbers"
    if list_dtype(kind) is not None:
        return "vectors"
    return "text" if is_text(kind) else "other"
