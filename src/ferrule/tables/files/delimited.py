"""CSV, TSV and their kin. Cells stay text until all rows have had their say about a type."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ferrule.errors import InputError
from ferrule.tables.buffers import Flags, Values, from_numpy, from_strings, view
from ferrule.tables.cells import is_number
from ferrule.tables.files.cell_types import CANDIDATES, TEXT, converted, fitting, number_type
from ferrule.tables.files.dialect import sniff
from ferrule.tables.files.omissions import Omissions, without_total
from ferrule.tables.files.quotes import Quoting
from ferrule.tables.files.splitting import Splitter, count_lines
from ferrule.tables.files.text import Text
from ferrule.tables.limits import MAX_CELL, MAX_RECORD, SAMPLE_ROWS, long_cell, long_record
from ferrule.tables.location import Location
from ferrule.tables.notices import warn
from ferrule.tables.parts import Spill, StreamPart, Typing
from ferrule.tables.spec import Vectors

_SAMPLE_CELLS = 1 << 15
_MANY_COLUMNS = 4096  # From here on Arrow's cost for each column outweighs its speed.


class DelimitedPart(StreamPart):
    textual = True

    def __init__(self, file: Location, spec: Vectors, spill: Spill) -> None:
        self.name = name = file.name
        self._text = Text(file, spec.encoding)
        head, complete = self._head()
        self._dialect = dialect = sniff(head, name, spec, complete)
        self._splitter, self._omitted = dialect.splitter, Omissions()
        self._last_line = 0  # Of the latest row.
        self._gaps: deque[int] = deque()  # Blank lines since then.
        self._joined = 0  # The first line whose quotes swallow what looks like a row.
        self._lines_before = count_lines(head[: dialect.start])
        self.decimal = dialect.decimal
        self._types: dict[tuple[str, Typing], pa.DataType] = {}
        # Only the sample's rows are parsed now, so that many files can be open at little cost.
        rest = head[dialect.start :]
        rows = max(3, min(SAMPLE_ROWS, _SAMPLE_CELLS // len(dialect.names)))
        ends = [end for end, _ in islice(dialect.splitter.records(rest), rows)]
        self._sample = self._parse(self._lines_before + 1, rest[: ends[-1] if ends else 0])
        fields = [
            (label, number_type(self._sample.column(label)) if numeric else TEXT)
            for label, numeric in zip(dialect.names, dialect.numeric, strict=True)
            if label is not None
        ]
        self.label = fields[0][0] if dialect.words else None
        self._omitted, self._gaps = Omissions(), deque()  # The sample is read again.
        for start in dialect.titles:
            self._omitted.add(count_lines(head[:start]) + 1, "taken for a title")
        super().__init__(self._batches(), pa.schema(fields), name, spill)
        if not self._sample.num_rows:
            self.groups()  # It may have none, and then has no say in what the columns hold.

    def _head(self) -> tuple[str, bool]:
        """Enough text for some rows, even if each spans many lines, and whether that is all."""
        text = ""
        for piece in self._text.pieces():
            text += piece
            lines = count_lines(text)
            if lines > 16 and not 0 < text.count('"') < 8 + (len(text) < 1 << 20) * 24:
                return text, False
            if len(text) > MAX_CELL and lines > 1:
                return text, False
            if len(text) > MAX_RECORD:
                raise long_record(f"{self.name}: line {lines + 1}")
        return text + "\n", True

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Runs of whole records, each with the number of its first line."""
        skip, line, rest = self._dialect.start, self._lines_before + 1, ""
        for piece in chain(self._text.pieces(), [None]):
            text = rest + ("\n" if piece is None else piece[skip:])
            skip = max(0, skip - len(piece or ""))
            # A carriage return may be half of a line break.
            end = self._whole(text.removesuffix("\r"), line)
            block, rest = text[:end], text[end:]
            if block:
                yield line, block
                line += count_lines(block)
            if len(rest) > MAX_CELL and self._splitter.separator not in rest[-MAX_CELL:]:
                raise long_cell(f"{self.name}: line {line}")
            if len(rest) > MAX_RECORD:
                raise long_record(f"{self.name}: line {line}")
        if rest:
            raise InputError(
                f"{self.name}: the row on line {line} opens a quote that is never closed. If the "
                'file was cut off, write it again; within a quoted cell, a quote is written "".'
            )

    def _whole(self, text: str, line: int) -> int:
        """Where the text's last whole record ends."""
        splitter = self._splitter
        if splitter.quoting and '"' in text:
            if self._quoting is Quoting.ANY:
                end, joined = self._dialect.quotes.scan(text)
                if joined is not None and not self._joined:
                    self._joined = line + count_lines(text[:joined])
                return end
            if self._quoting is Quoting.NEVER:
                self._splitter = Splitter("\t", quoting=False, padded=splitter.padded)
        return max(text.rfind("\n"), text.rfind("\r")) + 1

    @cached_property
    def _quoting(self) -> Quoting:
        """Only TSV is commonly written without quoting, which may show in its last line."""
        tabs = self._splitter.separator == "\t"
        return self._dialect.quotes.quoting(self._text.pieces()) if tabs else Quoting.ANY

    def _batches(self) -> Iterator[pa.RecordBatch]:
        def total() -> None:
            self._omitted.add(self._last_line, "it holds the sums of the rows above")

        numeric = [field.name for field in self.schema if field.type != TEXT]
        batches = starmap(self._parse, self._blocks())
        yield from without_total(batches, numeric[-3:], self.decimal, total)
        self._omitted.warn(self.name)
        if self._joined:
            warn(
                f"{self.name}: a quote on line {self._joined} makes one cell of several lines that "
                "look like rows. If they are rows, put that cell in quotes and double its own.",
                UserWarning,
            )
        if (promised := self._dialect.promised) not in (None, rows := self._groups[-1]):
            warn(
                f"{self.name} holds {rows:,} rows, but its first line promises {promised:,}. "
                "If it was cut off, copy or write it again.",
                UserWarning,
            )

    def _parse(self, line: int, block: str) -> pa.RecordBatch:
        columns = self._parse_regular(line, block) or self._parse_any(line, block)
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

    def _parse_regular(self, line: int, block: str) -> list[pa.Array] | None:
        """Arrow's parser, for a block in which each line is a row. None for any other."""
        splitter, count = self._splitter, len(self._dialect.names)
        separator = splitter.separator
        if separator == " " and not splitter.quoting:
            block = block.replace(" \n", "\n")  # As fastText ends its lines.
        loose = (
            splitter.padded
            or not (1 < count < _MANY_COLUMNS and separator.isascii())
            or (separator == " " and any(gap in block for gap in ("  ", "\t", "\n ", " \n", " \r")))
            or (splitter.quoting and '"' in block and (' "' in block or '" ' in block))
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
                self._last_line = line + count_lines(block.rstrip()) if table else self._last_line
                return columns
        return None

    def _parse_any(self, line: int, block: str) -> list[pa.Array]:
        """A short row is filled with empty cells, which makes it invalid where they are needed."""
        splitter, count = self._splitter, len(self._dialect.names)
        rows, begin, first = [], 0, line
        for end, record in splitter.records(block):
            here, line, begin = line, line + count_lines(block[begin:end]), end
            cells = splitter.cells(record)
            if self._dialect.words and not any(map(is_number, cells[1 : 1 - count])):
                surplus = max(len(cells) - count, 0) + 1  # GloVe has words such as ". . .".
                cells[:surplus] = [" ".join(cells[:surplus])]
            if not any(map(str.strip, cells)) and not (count == 1 and record == '""'):
                if len(cells) > 1 or record.strip():
                    self._omitted.add(here, "all its cells are empty")
                elif count == 1:
                    self._gaps.append(here)
            elif record.startswith(("#", "```")) and len(cells) != count:
                self._omitted.add(here, "taken for a comment")
            elif any(map(str.strip, cells[count:])):
                raise InputError(
                    f"{self.name}: line {here} has {len(cells):,} cells, where the other rows "
                    f"have {count:,}. Put quotes around a cell that holds {splitter.separator!r}."
                )
            else:
                while self._gaps:  # Between rows of one cell, a blank line may be a missing value.
                    self._omitted.add(self._gaps.popleft(), "it is blank")
                rows.append(cells[:count])
                self._last_line = here
        # Filling many short rows of a wide file would take far more memory than the file.
        if len(rows) * count > 16 * len(block) + (1 << 20):
            raise InputError(
                f"{self.name}: most rows from line {first} on have far fewer than the {count:,} "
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
