"""How a delimited file is written, told from its first rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ferrule.errors import InputError
from ferrule.tables.cells import (
    has_decimal_comma,
    is_missing,
    is_number,
    is_value,
    mostly_numbers,
    mostly_vectors,
)
from ferrule.tables.columns import SAY_HOW_TO_DECODE, named_like_id
from ferrule.tables.encoded import looks_encoded
from ferrule.tables.files.detect import vector_beside_cell
from ferrule.tables.files.quotes import Quoting, StrayQuotes
from ferrule.tables.files.splitting import Splitter
from ferrule.tables.limits import check_columns, check_width
from ferrule.tables.parts import NoRowsError
from ferrule.tables.spec import Listing, Vectors
from ferrule.tables.wording import quoted

_RECORDS, _CELLS = 200, 30_000
_MAYBE_THOUSANDS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2},[0-9]{3}\s*").fullmatch
_BARE_VECTOR = re.compile(r"[\[{][^\[\]{}]*[\]}]").fullmatch
_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,18}\s*").fullmatch


@dataclass(frozen=True)
class Dialect:
    splitter: Splitter
    decimal: str
    start: int  # Where in the text the first row of data begins.
    names: list[str | None]  # None for a column with neither a name nor values.
    numeric: list[bool]
    quotes: StrayQuotes
    titles: Sequence[int] = ()  # Where lines begin that come before the rows, and might be some.
    words: bool = False  # Whether it holds word vectors: a word, and then numbers.
    promised: int | None = None  # The number of rows, if the first line gives it.


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]
    after_gap: bool


class _Reading:
    """The first rows as one separator splits them, and how well that fits."""

    def __init__(self, text: str, splitter: Splitter, encoded: bool) -> None:
        self.splitter = splitter
        self.rows: list[_Row] = []
        start, gap, total = 0, False, 0
        for end, record in splitter.records(text):
            cells = splitter.cells(record)
            if encoded:  # Such cells then count as the vectors that they are.
                cells = ["[0.5]" if looks_encoded(cell) else cell for cell in cells]
            if filled := any(map(str.strip, cells)):
                self.rows.append(_Row(start, end, cells, gap))
                total += len(cells)
            start, gap = end, not filled
            if len(self.rows) >= _RECORDS or (total > _CELLS and len(self.rows) > 3):
                break
        counts = Counter(len(row.cells) for row in self.rows if any(map(is_value, row.cells)))
        self.count = max(counts, key=lambda count: (counts[count], count), default=0)
        regular = [row.cells for row in self.rows if len(row.cells) == self.count]
        self.fit = len(regular) / len(self.rows) if regular else 0.0
        # Titles and headers have no say in what the columns hold.
        body = regular[len(regular) // 2 :]
        self.decimal = _decimal(splitter.separator, [cell for row in regular for cell in row])
        columns = list(zip(*body, strict=True))
        self.numeric = [mostly_numbers(column) for column in columns]
        self.valued = [
            index
            for index, column in enumerate(columns)
            if self.numeric[index] or mostly_vectors(column)
        ]

    @property
    def quotes(self) -> StrayQuotes:
        return StrayQuotes(self.splitter.separator, self.count, self.valued)

    @property
    def labelled(self) -> bool:
        """Whether a row is one cell and then numbers, with blanks between, as word vectors are."""
        return self.splitter.separator == " " and self.count > 1 and all(self.numeric[1:])

    @property
    def promised(self) -> int | None:
        """The number of rows, from word2vec's first line of rows and width."""
        sizes = self.rows[0].cells
        fits = self.splitter.separator == " " and len(sizes) == 2 < self.count
        return (
            int(sizes[0])
            if fits and _INTEGER(sizes[0]) and sizes[1] == str(self.count - 1)
            else None
        )

    def values(self, row: _Row) -> list[str]:
        return [row.cells[index] for index in self.valued if index < len(row.cells)]


def _decimal(separator: str, cells: list[str]) -> str:
    commas = [cell for cell in cells if "," in cell and has_decimal_comma(cell)]
    points = sum("." in cell and is_number(cell) for cell in cells)
    if separator == ";":
        return "," if len(commas) >= points else "."
    # Elsewhere 1,234 may be over a thousand. Unless other cells settle that, it is no number.
    return "," if len(commas) > points and not all(map(_MAYBE_THOUSANDS, commas)) else "."


def sniff(text: str, name: str, spec: Vectors, complete: bool) -> Dialect:
    """`text` is the beginning of the file. If it is `complete`, it ends with a line break."""
    declared = re.match(r'"?sep=([^\w\r\n"])"?[,;\t]*(?:\r\n|\r|\n)', text)
    offset = declared.end() if declared else 0
    text = text[offset:]
    given, listing = spec.separator or (declared and declared[1]), isinstance(spec, Listing)
    if listing and not given:  # Its cells may be any text, so only the header tells.
        given = max(",;\t|", key=text.lstrip().partition("\n")[0].count)
    reading = _best_reading(text, given, bool(spec.decode), complete)
    rows = reading.rows
    if not rows:
        error = InputError if text.strip() else NoRowsError
        raise error(f"{name} has no complete row: it is empty, or a quote is never closed.")
    check_columns(max(len(row.cells) for row in rows), name)
    check_width(max(sum(reading.numeric), 1), name)
    if not reading.valued:
        encoded = not spec.decode and any(map(looks_encoded, rows[-1].cells))
        more = len(rows) > 1 or len(text) >= 1 << 16 or encoded or '"' in text[rows[0].end :]
        if more and not listing:
            raise InputError(
                f"{name} has no numbers or vectors; it begins with "
                f"{quoted(text[rows[0].start : rows[0].end].strip())}. A column of vectors such as "
                '"[1.5, -0.25]", or several numeric columns, is needed'
                + (f", at the separator {spec.separator!r}." if spec.separator else ".")
                + f" If it holds base64, {SAY_HOW_TO_DECODE}" * encoded
            )
        names = _names([cell.strip() for cell in rows[0].cells], [], 0)
        end = offset + rows[0].end
        padded = _is_padded(text, rows[0], rows[1:], reading.splitter.separator)
        splitter = Splitter(reading.splitter.separator, reading.splitter.quoting, padded=padded)
        return Dialect(splitter, ".", end, names, [False] * len(names), reading.quotes)
    header, first = _header(reading, name)
    body = [row.cells for row in rows[first:]]
    _check_brackets(body, name)
    start = rows[first].start if header is None else header.end
    names = _names(_header_cells(header, reading) if header else None, body, reading.count)
    numeric = reading.numeric + [False] * (len(names) - reading.count)
    promised = reading.promised
    if words := header is None and reading.labelled and (promised is not None or not numeric[0]):
        numeric[0] = False
    splitter = reading.splitter
    if _is_padded(text, header, rows[first:], splitter.separator):
        splitter = Splitter(splitter.separator, splitter.quoting, padded=True)
    titles = [offset + at for at in _titles(text[: (header or rows[first]).start], header, reading)]
    return Dialect(
        splitter, reading.decimal, offset + start, names, numeric, reading.quotes,
        titles if promised is None else (), words, promised,
    )  # fmt: skip


def _best_reading(text: str, given: str | None, encoded: bool, complete: bool) -> _Reading:
    def read(separator: str) -> _Reading:
        if separator == " ":  # Word vectors have words such as " in their first column.
            quoting = re.match(r'"\w[^"\n]*" ', text) is not None
            return _Reading(text, Splitter(" ", quoting), encoded)
        usual = _Reading(text, Splitter(separator), encoded)
        if separator == "\t" and '"' in text:
            plain = _Reading(text, Splitter("\t", quoting=False), encoded)
            judge = max(plain, usual, key=lambda reading: (reading.fit, reading.count))
            if plain.count > 1 and judge.quotes.quoting([text], complete) is Quoting.NEVER:
                return plain
        return usual

    if given:
        return read(given)
    readings = [read(separator) for separator in "\t;|," if separator in text or separator == ","]
    lines = [text[row.start : row.end].strip() for row in readings[-1].rows]
    if lines and _BARE_VECTOR(lines[-1]) and not any(map(vector_beside_cell, lines)):
        return read("\x1f")  # One vector on each line, without quotes.
    # The first of equals wins, and the comma is last: it may be inside numbers and vectors.
    best = max(readings, key=lambda r: (bool(r.valued), r.fit >= 0.5 and r.count > 1, r.fit))
    first = best.rows[-1].cells[0].strip() if best.rows else ""
    settled = best.valued and (best.count > 1 or first.startswith(("[", "{", "(")))
    if settled and best.fit == 1:
        return best
    blanks = read(" ")
    if settled:  # A few of the words may be commas or bars.
        return blanks if blanks.labelled and best.fit < blanks.fit > 0.5 else best
    return blanks if blanks.valued and (blanks.count > 1 or not best.valued) else best


def _is_padded(text: str, header: _Row | None, body: list[_Row], separator: str) -> bool:
    """Whether the header, or most rows, have a space beside each separator."""
    sep = re.escape(separator)

    def padded(row: _Row) -> bool:
        line = re.sub(r'"[^"]*"', '""', text[row.start : row.end])
        return separator in line and not re.search(rf"(?<! ){sep}(?![ {sep}\r\n])", line)

    most = 2 * sum(map(padded, body)) > len(body)
    return separator != " " and (most or (header is not None and padded(header)))


def _titles(text: str, header: _Row | None, reading: _Reading) -> Iterator[int]:
    """Where the lines of a preamble begin. Above a header, only those that hold a value count."""
    start = 0
    for end, record in reading.splitter.records(text):
        valued = header is None or any(map(is_value, reading.splitter.cells(record)))
        if valued and record.strip() and not record.startswith(("#", "```")):
            yield start
        start = end


def _header(reading: _Reading, name: str) -> tuple[_Row | None, int]:
    """The header if there is one, and the index of the first row of data."""
    rows = reading.rows
    if reading.promised is not None:
        return None, 1
    first = next((index for index, row in enumerate(rows) if _is_data(row, reading)), len(rows) - 1)
    # The header is the first full row after the last gap; a title or notes come before it.
    full = [index for index in range(first) if _is_full(rows[index], reading)]
    if full:
        gap = max((i for i in range(full[-1] + 1) if rows[i].after_gap), default=0)
        index = next(index for index in full if index >= gap)
        return rows[index], index + 1
    if _is_numbered_header(first, reading, name):
        return rows[first], first + 1
    # Without a header, a row is data unless it is clearly a title: an invalid row must be named.
    while first and not rows[first].after_gap and not _is_title(rows[first - 1], reading):
        first -= 1
    return None, first


def _is_data(row: _Row, reading: _Reading) -> bool:
    found = sum(map(is_value, reading.values(row)))
    return 2 * found > len(reading.valued) and not _is_comment(row)


def _is_comment(row: _Row) -> bool:
    return row.cells[0].startswith("#") and not any(map(is_value, row.cells[1:]))


def _is_title(row: _Row, reading: _Reading) -> bool:
    numbers = sum(map(is_value, row.cells))
    return len(row.cells) != reading.count and (2 * numbers <= len(row.cells) or _is_comment(row))


def _header_cells(row: _Row, reading: _Reading) -> list[str]:
    cells = [cell.strip() for cell in row.cells]
    if cells[0] == "#" and reading.splitter.separator == " ":  # As numpy.savetxt writes it.
        cells = cells[1:]
    cells[:1] = [cell.removeprefix("# ") for cell in cells[:1]]
    # R gives its row names no header cell.
    short = len(cells) == reading.count - 1 and reading.valued[-1] == len(cells) > 1
    return ["", *cells] if short and not is_value(cells[-1]) else cells


def _is_full(row: _Row, reading: _Reading) -> bool:
    cells = _header_cells(row, reading)
    if len(cells) <= reading.valued[-1] or (len(cells) > reading.count and row.cells[0][:1] == "#"):
        return False
    # An index may be unnamed, and a header of numbers has at least one word where numbers belong.
    labels = [cells[index] for index in reading.valued if index or cells[0]]
    words = [label for label in labels if not is_value(label) and not is_missing(label)]
    numbers = [label for label in labels if is_value(label) and not _INTEGER(label)]
    surplus = any(cells[reading.count :]) and reading.splitter.separator == " "
    return all(labels) and bool(words) and not numbers and not surplus


def _is_numbered_header(index: int, reading: _Reading, name: str) -> bool:
    """Whether a row of whole numbers is a header, such as the 0,1,2 that pandas writes."""
    row = reading.rows[index]
    others = [cell.strip() for cell in row.cells if not is_value(cell)]
    labels = [cell for cell in row.cells if is_value(cell)]
    if not all(map(_INTEGER, labels)):
        return False
    numbers = list(map(int, labels))
    if numbers != sorted(set(numbers)):
        return False
    if any(map(named_like_id, others)) or (numbers[:1] == [0] and not row.cells[0].strip()):
        return True
    places = [place for place, cell in enumerate(row.cells) if is_value(cell)]
    body = [r.cells for r in reading.rows[index + 1 :] if len(r.cells) == len(row.cells)]
    below = [cells[place] for cells in body for place in places]
    counts = numbers == list(range(len(numbers)))
    fractions = len(below) >= 6 and not any(map(_INTEGER, below))
    if len(numbers) < 2 or not (counts or (fractions and len(numbers) > 3)):
        return False
    if counts and (fractions or len(numbers) > 16) and body:
        return True
    shown = quoted(reading.splitter.separator.join(row.cells))
    raise InputError(
        f"{name}: the first row, {shown}, could be a header or a vector. "
        "Give the file a header with names such as x0, x1, x2."
    )


def _check_brackets(body: list[list[str]], name: str) -> None:
    for cells in islice(body, 3):
        opens = any(c.strip()[:1] in ("[", "{") and is_number(c.strip()[1:]) for c in cells)
        if opens and any(c.strip()[-1:] in ("]", "}") and is_number(c.strip()[:-1]) for c in cells):
            raise InputError(
                f"{name}: a vector in brackets is split over several columns. "
                'Put it in quotes, as in "[1.5, -0.25]", or separate the columns with tabs.'
            )


def _names(header: list[str] | None, body: list[list[str]], count: int) -> list[str | None]:
    given = [*(header or ()), *[""] * (count - len(header or ()))]
    names: list[str | None] = []
    taken: Counter[str] = Counter()
    for index, label in enumerate(given):
        if not label and not any(index < len(row) and row[index].strip() for row in body):
            names.append(None)
            continue
        label = label or (f"Unnamed: {index}" if header else f"column{index}")
        taken[label] += 1
        while taken[label] > 1:  # Repeated names are numbered, as pandas does it.
            label = f"{label}.{taken[label] - 1}"
            taken[label] += 1
        names.append(label)
    return names
