"""Text cells read as the numbers or dates that a filter compares them with."""

import bisect
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ferrule.tables.buffers import is_text, literal, plain, plain_type


class Reading(NamedTuple):
    """What cells may be meant as, and the types to try for that."""

    noun: str
    types: tuple[pa.DataType, ...]


NUMBERS = Reading("a number", (pa.int64(), pa.uint64(), pa.float64()))
DATES = Reading(
    "a date such as 2024-06-01 or 2024-06-01 09:00",
    (pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))),
)
# Dates and numbers in a local spelling, which has several readings and does not sort as text.
LOCAL = Reading("a date or a number", ())
TRUTHS = Reading("true or false", (pa.bool_(),))

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d[\d:.+Z-]*)?", re.ASCII)
_LOCAL = re.compile(
    r"\d\d?([/.-])\d\d?\1\d{2,4}([ ,T].*)?"
    r"|[-+]?([$€£¥] ?\d[\d.,]*|\d[\d.]*,[\d.,]+|\d[\d.,]* ?[€%])"
)


class OddCell(Exception):
    """The row and the text of the first cell that cannot be read as those before it."""


def holds_text(column: pa.ChunkedArray) -> bool:
    return is_text(plain_type(column.type))


def reading_of(text: str) -> Reading | None:
    """What a value looks like."""
    forms = (_NUMBER, NUMBERS), (_DATE, DATES), (_LOCAL, LOCAL)
    return next((reading for form, reading in forms if form.fullmatch(text)), None)


def reading_for(kind: pa.DataType) -> Reading | None:
    """How to read text that is compared with values of this type."""
    kind, types = plain_type(kind), pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return NUMBERS
    if types.is_date(kind) or types.is_timestamp(kind):
        return DATES
    return TRUTHS if types.is_boolean(kind) else None


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the spaces that people type around a cell."""
    chunks = [plain(chunk).cast(pa.large_string()) for chunk in column.chunks]
    return pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.large_string()))


def read_as(column: pa.ChunkedArray, reading: Reading) -> pa.ChunkedArray:
    """Empty cells become nulls."""
    cells = trimmed(column)
    cells = pc.if_else(pc.equal(cells, literal("")), pa.nulls(1, cells.type)[0], cells)
    if (values := _cast(cells, reading)) is not None:
        return values
    counts = range(1, len(cells) + 1)
    row = bisect.bisect_left(counts, True, key=lambda n: _cast(cells[:n], reading) is None)
    raise OddCell(row, cells[row].as_py())


def _cast(cells: pa.ChunkedArray, reading: Reading) -> pa.ChunkedArray | None:
    for kind in reading.types:
        try:
            cells[:64].cast(kind)  # a cast that fails is slow, for it words an error at every cell
            return cells.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None
