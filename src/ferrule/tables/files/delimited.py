"""CSV, TSV and their kin. Cells stay text until all rows have had their say about a type."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ferrule.errors import InputError
from ferrule.tables.buffers import Flags, Values, from_numpy, from_strings, view
from ferrule.tables.files.cell_types import CANDIDATES, FLOAT, INTEGER, TEXT, converted, fitting
from ferrule.tables.files.dialect import sniff
from ferrule.tables.files.splitting import count_lines
from ferrule.tables.files.text import pieces
from ferrule.tables.files.totals import without_total
from ferrule.tables.limits import MAX_CELL, MAX_RECORD, SAMPLE_ROWS, long_cell, long_record
from ferrule.tables.location import Location
from ferrule.tables.parts import Spill, StreamPart, Typing

_SAMPLE_CELLS = 1 << 15
_MANY_COLUMNS = 4096  # From here on Arrow's cost for each column outweighs its speed.


class DelimitedPart(StreamPart):
    textual = True

    def __init__(self, file: Location, spill: Spill) -> None:
        self.name = name = file.name
        self._file = file
        head = self._head()
        self._dialect = dialect = sniff(head, name)
        self._lines_before = count_lines(head[: dialect.start])
        self.decimal = dialect.decimal
        self._types: dict[tuple[str, Typing], pa.DataType] = {}
        # Only the sample's rows are parsed now, so that many files can be open at little cost.
        rest = head[dialect.start :]
        rows = max(3, min(SAMPLE_ROWS, _SAMPLE_CELLS // len(dialect.names)))
        ends = [end for end, _ in islice(dialect.splitter.records(rest), rows)]
        self._sample = self._parse(self._lines_before + 1, rest[: ends[-1] if ends else 0])
        fields = [
            (label, self._guess(self._sample.column(label), numeric))
            for label, numeric in zip(dialect.names, dialect.numeric, strict=True)
            if label is not None
        ]
        super().__init__(self._batches(), pa.schema(fields), name, spill)

    def _head(self) -> str:
        """Enough text for some rows, even if each spans many lines."""
        text = ""
        for piece in pieces(self._file):
            text += piece
            lines = count_lines(text)
            if lines > 16 and not 0 < text.count('"') < 8 + (len(text) < 1 << 20) * 24:
                return text
            if len(text) > MAX_CELL and lines > 1:
                return text
            if len(text) > MAX_RECORD:
                raise long_record(f"{self.name}: line {lines + 1}")
        return text + "\n"

    def _guess(self, cells: pa.Array, numeric: bool) -> pa.DataType:
        if not numeric:
            return TEXT
        texts = [cell.strip() for cell in cells.to_pylist()]
        return INTEGER if all(re.fullmatch(r"-?[0-9]{1,18}", t) for t in texts) else FLOAT

    def _body(self) -> Iterator[str]:
        skip = self._dialect.start
        for piece in pieces(self._file):
            yield piece[skip:]
            skip = max(0, skip - len(piece))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        splitter = self._dialect.splitter
        blocks = splitter.blocks(self._body(), self.name, self._lines_before + 1)
        numeric = [field.name for field in self.schema if field.type != TEXT]
        yield from without_total(starmap(self._parse, blocks), numeric[-3:], self.decimal)

    def _parse(self, line: int, block: str) -> pa.RecordBatch:
        columns = self._parse_regular(block) or self._parse_any(line, block)
        kept = {}
        for index, (label, cells) in enumerate(zip(self._dialect.names, columns, strict=True)):
            if label is not None:
                kept[label] = cells
            elif not _blank(cells).all():
                raise InputError(
                    f"{self.name}: column {index + 1} has no name and is empty at first, but has "
                    f"values after line {line}. Name it in a header, or remove it."
                )
            if len(block) > MAX_CELL // 4 and _sizes(cells).max(initial=0) > MAX_CELL:
                raise long_cell(f"{self.name}: a row from line {line} on")
        return pa.RecordBatch.from_arrays(list(kept.values()), list(kept))

    def _parse_regular(self, block: str) -> list[pa.Array] | None:
        """Arrow's parser, for a block that needs no lenience. None for any other."""
        splitter, count = self._dialect.splitter, len(self._dialect.names)
        separator = splitter.separator
        loose = (
            self._dialect.spaced
            or not (1 < count < _MANY_COLUMNS and separator.isascii())
            or (separator == " " and any(gap in block for gap in ("  ", "\t", "\n ", " \n", " \r")))
            or ('"' in block and (' "' in block or '" ' in block))
            or block.startswith(("\ufeff", " "))
            or "\0" in block
        )
        if loose:
            return None
        labels = list(map(str, range(count)))
        data = block.encode(errors="replace")
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=labels, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    quote_char='"' if splitter.quoting else False,
                    newlines_in_values=True,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, TEXT)),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        blank = np.ones(table.num_rows, bool)
        for cells in columns:
            blank &= _blank(cells)
            if not blank.any():
                return columns
        return [cells.filter(from_numpy(~blank)) for cells in columns]

    def _parse_any(self, line: int, block: str) -> list[pa.Array]:
        """A short row is filled with empty cells, which makes it invalid where they are needed."""
        splitter, count = self._dialect.splitter, len(self._dialect.names)
        rows, begin = [], 0
        for end, record in splitter.records(block):
            cells = splitter.cells(record)
            comment = record.startswith(("#", "```")) and len(cells) != count
            null = count == 1 and record == '""'
            if null or (any(map(str.strip, cells)) and not comment):
                if any(map(str.strip, cells[count:])):
                    raise InputError(
                        f"{self.name}: line {line + count_lines(block[:begin])} has "
                        f"{len(cells):,} cells, where the other rows have {count:,}. Put quotes "
                        f"around a cell that holds {splitter.separator!r}."
                    )
                cells = [c.removeprefix(" ") for c in cells] if self._dialect.spaced else cells
                rows.append(cells[:count])
            begin = end
        # Filling many short rows of a wide file would take far more memory than the file.
        if len(rows) * count > 16 * len(block) + (1 << 20):
            raise InputError(
                f"{self.name}: most rows from line {line} on have far fewer than the {count:,} "
                "cells of the first rows. Give every row the same columns."
            )
        return _transposed(rows, count)

    def types(self, columns: Sequence[str], how: Sequence[Typing]) -> list[pa.DataType]:
        asked = list(zip(columns, how, strict=True))
        options = {key: CANDIDATES[key[1]] for key in asked if key not in self._types}
        if any(options.values()):
            for batch in self.read([name for name, _ in options], 0, self.groups()[-1], 1 << 30):
                for (key, kinds), cells in zip(options.items(), batch.columns, strict=True):
                    options[key] = fitting(cells, kinds, key[1], self.decimal)
        self._types |= {key: kinds[0] if kinds else TEXT for key, kinds in options.items()}
        return [self._types[key] for key in asked]

    def convert(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        return converted(array, kind, self.decimal)


def _sizes(cells: pa.Array) -> Values:
    return np.diff(view(cells, 1, np.int64, len(cells) + 1))


def _blank(cells: pa.Array) -> Flags:
    return ~_sizes(pc.utf8_trim_whitespace(cells)).astype(bool)


def _transposed(rows: list[list[str]], count: int) -> list[pa.Array]:
    cells = from_strings([cell for row in rows for cell in row] + [""])
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    starts = np.cumsum(lengths) - lengths
    index = np.arange(count)[:, None]
    across = cells.take(
        from_numpy(np.where(index < lengths, starts + index, len(cells) - 1).ravel())
    )
    return [across.slice(column * len(rows), len(rows)) for column in range(count)]
