"""CSV, TSV and JSON output."""

import json
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from ferrule.tables.buffers import flags, from_strings, literal, number_dtype, plain, view
from ferrule.tables.spelling import as_json, as_text, joined
from ferrule.tables.writers.encoder import Encoder, Options

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001 - spreadsheets accept the wide forms too
_NUMBER = r"[+-]?((\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|(?i:inf|nan))"
_SIGNED_NUMBER = rf"^ *{_NUMBER}((, *| +){_NUMBER})* *$"  # Or a vector without brackets.
_ROWS_AT_ONCE = 1 << 16


def _put(file: IO[bytes], lines: pa.Array) -> None:
    """Write strings one after the other, which is how Arrow already stores them."""
    offsets = view(lines, 1, "i8", len(lines) + 1)
    rest = memoryview(lines.buffers()[2])[offsets[0] : offsets[-1]]
    while rest:  # An unbuffered stream may take only some of it.
        rest = rest[file.write(rest) :]


def _batches(table: pa.Table) -> list[pa.RecordBatch]:
    return [batch for batch in table.to_batches(_ROWS_AT_ONCE) if batch.num_rows]


class CsvEncoder(Encoder):
    separator = ","

    def __init__(self, file: IO[bytes], options: Options) -> None:
        super().__init__(file, options)
        self._defused = 0

    def begin(self, schema: pa.Schema) -> None:
        if schema.names:
            self._lines([from_strings([name]) for name in schema.names])

    def write(self, table: pa.Table) -> None:
        for batch in _batches(table):
            self._lines(batch.columns)

    def _lines(self, columns: list[pa.Array]) -> None:
        # A blank line would not count as a row.
        null = literal("" if len(columns) > 1 else '""')
        cells = [pc.coalesce(self._cells(plain(column)), null) for column in columns]
        line = pc.binary_join_element_wise(*cells, literal(self.separator))
        _put(self.file, joined(line, "\n"))

    def _cells(self, column: pa.Array) -> pa.Array:
        text = as_text(column)
        if number_dtype(column.type) is not None:
            return text
        if not self.options.raw and flags(risky := pc.match_substring_regex(text, _FORMULA)).any():
            risky = pc.and_not(risky, pc.match_substring_regex(text, _SIGNED_NUMBER))
            self._defused += int(flags(risky).sum())
            text = pc.if_else(risky, joined("'", text), text)
        # Other separators are quoted too: a spreadsheet may split at them, and find a formula.
        special = pc.match_substring_regex(text, r'[",;\t\r\n]|^$|^[ #]')
        if not flags(special).any():
            return text
        return pc.if_else(special, joined('"', pc.replace_substring(text, '"', '""'), '"'), text)

    def notices(self) -> list[str]:
        if not self._defused:
            return []
        cells = "1 cell" if self._defused == 1 else f"{self._defused:,} cells"
        return [
            f"{cells} that a spreadsheet would run as a formula got a leading apostrophe; "
            "--raw writes text unchanged."
        ]


class TsvEncoder(CsvEncoder):
    separator = "\t"


class JsonLinesEncoder(Encoder):
    def begin(self, schema: pa.Schema) -> None:
        self._keys = [json.dumps(name, ensure_ascii=False) + ":" for name in schema.names]

    def write(self, table: pa.Table) -> None:
        for batch in _batches(table):
            pieces: list[str | pa.Array] = []
            for key, column in zip(self._keys, batch.columns, strict=True):
                pieces += [("," if pieces else "{") + key, as_json(column)]
            self._objects(joined(*pieces, "}"))

    def _objects(self, objects: pa.Array) -> None:
        _put(self.file, joined(objects, "\n"))


class JsonEncoder(JsonLinesEncoder):
    """One array of objects."""

    _started = False

    def _objects(self, objects: pa.Array) -> None:
        if not self._started:
            _put(self.file, joined("[\n", objects[:1]))
            objects, self._started = objects[1:], True
        if len(objects):
            _put(self.file, joined(",\n", objects))

    def finish(self) -> None:
        self.file.write(b"\n]\n" if self._started else b"[]\n")
