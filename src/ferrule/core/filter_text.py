"""Filters written as text, such as `--where year>=2020`. Nothing is evaluated as code.

A value is read as its column's type, so `zip=007` finds the text "007" and `n=007` the number 7.
The value `query.NAME` stands for that column of each query.
"""

import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ferrule.core.filter_cells import (
    DATES,
    LOCAL,
    NUMBERS,
    OddCell,
    Reading,
    holds_text,
    read_as,
    reading_for,
    reading_of,
    trimmed,
)
from ferrule.core.filter_keys import Incomparable, encoded, key_test, present
from ferrule.core.filters import Filter
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.pair_filter import KeyTest
from ferrule.tables import Source
from ferrule.tables.buffers import (
    flags,
    from_strings,
    nulls,
    number_dtype,
    plain,
    plain_type,
    take,
    to_numpy,
    without_views,
)
from ferrule.tables.columns import matches
from ferrule.tables.notices import warn
from ferrule.tables.wording import names, quoted

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_TEST = re.compile(
    rf"""(?P<column>{_QUOTED}|[^<>=!]+?)
    (?: \s*(?P<sign>==|!=|<>|<=|>=|=|<|>)\s*(?P<value>.+)
      | \s+(?P<member>in|not\s+in)(?:\s+|(?=[(\[]))(?P<values>.+)
      | \s+is\s+(?P<null>null|not\s+null) )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ITEM = re.compile(rf"\s*({_QUOTED}|[^,]*?)\s*(?:,|$)")
# Unquoted, these mean that a second test was intended, not a value that happens to hold them.
_MORE_THAN_A_VALUE = re.compile(r"""^['"`]|[<>=]|&&|\|\||\s(and|or)\s""", re.IGNORECASE)
_SIGNS = {
    "=": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
_ORDERS = ("<", "<=", ">", ">=")
_QUERY = re.compile(r"query\.(.+)", re.DOTALL)
_SAMPLE_CELLS = 64
_TRUTH = {"true": 1, "false": 0, "1": 1, "0": 0}


def parse_filter(texts: Sequence[str]) -> Filter:
    """The rows that pass every test. A null passes only `is null`."""
    return Filter(*map(_parse, texts))


class _Side(NamedTuple):
    """A column, with what a message says of it."""

    source: Source
    name: str
    values: pa.ChunkedArray

    @classmethod
    def of(cls, source: Source, name: str) -> "_Side":
        return cls(source, name, source.column(name))

    def read_as(self, reading: Reading, test: str, way_out: str = "") -> "_Side":
        """Text as numbers or dates. Any other column stays as it is."""
        try:
            typed = read_as(self.values, reading) if holds_text(self.values) else self.values
        except OddCell as odd:
            row, cell = odd.args
            raise InputError(
                f"where {test!r}: row {row} of {self.source.name} has {quoted(cell)} in column "
                f"{self.name!r}, but the other cells or the test need {reading.noun}. "
                f"Correct or empty such cells{way_out}."
            ) from None
        return self._replace(values=typed)

    def as_written(self) -> "_Side":
        if holds_text(self.values):
            return self
        return self._replace(values=self.source.verbatim(self.name, as_text=True))

    def readings(self) -> list[Reading | None]:
        """What some of the text cells look like."""
        step = max(1, len(self.values) // _SAMPLE_CELLS)
        cells = take(self.values, np.arange(0, len(self.values), step)).to_pylist()
        return [reading_of(cell.strip()) for cell in cells if cell]


class _Comparison(NamedTuple):
    text: str
    column: str
    relation: str  # A sign, "in", "not in", "null" or "not null".
    words: tuple[str, ...]  # The values, with their quotes.

    @property
    def values(self) -> list[str]:
        return [_unquoted(word) for word in self.words]

    @property
    def names_query(self) -> bool:
        return any(map(_QUERY.fullmatch, self.words))

    def query_column(self, queries: Source) -> str | None:
        """The column of the queries that the value names, if they have it."""
        if self.relation not in _SIGNS or not (named := _QUERY.fullmatch(self.words[0])):
            return None
        name, known = _unquoted(named[1]), _columns_of(queries)
        return name if matches(name, known) or matches(name.partition(".")[0], known) else None

    def warn_of_lookalikes(self, source: Source, queries: Source | None) -> None:
        """For a constant that was probably meant as a column."""
        for word in self.words:
            if doubt := _doubt(word, source, queries):
                warn(
                    f"where {self.text!r}: {word!r} is taken as a constant, {doubt}. "
                    "Put quotes around it if it is one.",
                    UserWarning,
                )

    def passing(self, source: Source, rows: int) -> Mask:
        column = source.column(self.column)
        if holds_text(column) and self.words:
            column = self._as_meant(source, column)
        kind = column.type
        if holds_text(column):
            column = encoded(column, source.filter_memo(self.column))
        try:
            values = [_typed(value, plain_type(kind)) for value in self.values]
            parts = [_apply(self.relation, chunk, values) for chunk in column.chunks]
        except (KeyError, ValueError, OverflowError, pa.ArrowException):
            raise InputError(
                f"where {self.text!r}: column {self.column!r} holds {kind}, which cannot "
                f"be compared with {', '.join(map(repr, self.values))}. Give a value of that type."
            ) from None
        return np.concatenate([np.empty(0, bool), *parts])

    def _as_meant(self, source: Source, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Text cells as dates if the values are dates, or as numbers if they are ordered by one."""
        values, in_quotes = self.values, self.values != list(self.words)
        side, ordered = _Side.of(source, self.column), self.relation in _ORDERS
        reading = reading_of(values[0]) if len(set(map(reading_of, values))) == 1 else None
        if reading is None or (reading is not DATES and (in_quotes or not ordered)):
            return column
        if reading is LOCAL:
            raise self._unordered(f"{values[0]!r} is", ", or put quotes around it to compare text")
        try:
            way_out = "" if in_quotes else ", or put quotes around the value to compare text"
            typed = side.read_as(reading, self.text, way_out).values
        except InputError as error:
            if not ordered and pc.any(pc.is_in(trimmed(column), from_strings(values))).as_py():
                return column  # labels, of which some look like dates
            readings = side.readings()
            mostly = 2 * readings.count(reading) > len(readings)
            if not in_quotes and (source.textual or mostly or (ordered and reading is DATES)):
                raise
            warn(f"{error} They are compared as text.", UserWarning)
            return column
        if reading is DATES and typed.type == pa.date32():
            return typed.cast(pa.timestamp("us"))  # the value may have a time of day
        return typed

    def _unordered(self, subject: str, way_out: str = "") -> InputError:
        return InputError(
            f"where {self.text!r}: column {self.column!r} is text, and {subject} spelled in a way "
            f"that text does not order. Write dates as 2024-06-01 and numbers as 1234.5{way_out}."
        )

    def against(self, source: Source, queries: Source, name: str) -> tuple[KeyTest, Mask | None]:
        """The test against the queries' column `name`, and the rows that are not null."""
        own, asked = _Side.of(source, self.column), _Side.of(queries, name)
        stored = own.values
        texts = [side for side in (own, asked) if holds_text(side.values)]
        reading = None
        if len(texts) == 2 and self.relation in _ORDERS:
            guessed = [found for side in texts if side.source.textual for found in side.readings()]
            common = (r for r in (LOCAL, NUMBERS, DATES) if 3 * guessed.count(r) > len(guessed))
            if (reading := next(common, None)) is LOCAL:
                raise self._unordered("its cells are")
        elif len(texts) == 1:
            other = asked if texts[0] is own else own
            reading = reading_for(other.values.type)
            if other.source.textual and self.relation not in _ORDERS:
                # Labels such as 007 were only taken for numbers because no other was among them.
                own, asked, reading = own.as_written(), asked.as_written(), None
            elif not texts[0].source.textual and reading is not DATES:
                reading = None
        if reading is not None:
            own, asked = own.read_as(reading, self.text), asked.read_as(reading, self.text)
        memo = source.filter_memo(self.column) if own.values is stored else None
        try:
            return key_test(own.values, self.relation, asked.values, memo), present(own.values)
        except Incomparable as reason:
            raise InputError(
                f"where {self.text!r}: column {self.column!r} holds {own.values.type}, which "
                f"cannot be compared with the queries' {name!r}, which holds {asked.values.type}. "
                f"{str(reason) or 'Give both the same type.'}"
            ) from None


def _columns_of(source: Source | None) -> list[str]:
    try:
        return [] if source is None else source.filter_columns()
    except InputError:  # a bare matrix
        return []


def _doubt(word: str, source: Source, queries: Source | None) -> str | None:
    if named := _QUERY.fullmatch(word):
        if queries is None:
            return "because there are no queries here"
        if matches(name := _unquoted(named[1]), asked := _columns_of(queries)):
            return "because only = != < <= > >= compare with a query"
        return f"because the queries have no column {name!r} (they have {names(asked)})"
    known = {*_columns_of(source), *_columns_of(queries)}
    name = word if word in known else word.removeprefix("query_")
    if name not in known or reading_of(word):
        return None
    return f"although a column is named {name!r}. For each query's own value, write query.{name}"


def _parse(text: str) -> _Comparison:
    match = _TEST.fullmatch(text.strip())
    if match is None:
        raise InputError(
            f"where {text!r} is not a test. Write COLUMN=VALUE (or != < <= > >=), "
            "'COLUMN in A,B' or 'COLUMN is null', in quotes so that the shell leaves < and > alone."
        )
    words = [match["value"]] if match["sign"] else []
    if match["member"]:
        listed = re.sub(r"^\((.*)\)$|^\[(.*)\]$", r"\1\2", match["values"])
        words = [word for word in _ITEM.findall(listed) if word]
    if any(_MORE_THAN_A_VALUE.search(w) and not re.fullmatch(_QUOTED, w) for w in words):
        raise InputError(
            f"where {text!r} is not one test. Repeat --where for 'and', write 'COLUMN in A,B' "
            "for 'or', or put quotes around a value that holds such words or signs."
        )
    relation = " ".join((match["sign"] or match["member"] or match["null"]).lower().split())
    relation = {"==": "=", "<>": "!="}.get(relation, relation)
    return _Comparison(text, _unquoted(match["column"]), relation, tuple(words))


def _unquoted(word: str) -> str:
    return word[1:-1] if re.fullmatch(_QUOTED, word) else word


def _typed(text: str, kind: pa.DataType) -> Any:
    if pa.types.is_boolean(kind):
        return _TRUTH[text.lower()]
    if number_dtype(kind) is not None:
        # NumPy compares a Python integer exactly, and rounds a float as the column was rounded.
        whole = pa.types.is_integer(kind) and re.fullmatch(r"[+-]?\d+", text)
        return int(text) if whole else float(text)
    value = from_strings([text])
    if pa.types.is_timestamp(kind) and kind.tz and not re.search(r":\d\d.*[Z+-]", text):
        return pc.assume_timezone(value.cast(pa.timestamp(kind.unit)), kind.tz)[0]
    return None if pa.types.is_null(kind) else value.cast(without_views(kind))[0]


def _apply(relation: str, array: pa.Array, values: list[Any]) -> Mask:
    if isinstance(array, pa.DictionaryArray) and 0 < len(array.dictionary) < len(array):
        entries, indices = _apply(relation, array.dictionary, values), to_numpy(array.indices)
        one = np.count_nonzero(entries) == 1
        passed = indices == int(entries.argmax()) if one else entries.take(indices, mode="clip")
        return np.where(nulls(array), relation == "null", passed) if array.null_count else passed
    array = plain(array)
    filled = ~nulls(array)
    if relation in ("null", "not null"):
        return ~filled if relation == "null" else filled
    if not filled.any():
        return filled
    if relation not in ("in", "not in"):
        return filled & _compare(array, relation, values[0])
    member = np.zeros(len(array), bool)
    for value in values:
        member |= _compare(array, "=", value)
    return filled & (member if relation == "in" else ~member)


def _compare(array: pa.Array, sign: str, value: Any) -> Mask:
    in_numpy, in_arrow = _SIGNS[sign]
    if isinstance(value, pa.Scalar):
        return flags(pc.call_function(in_arrow, [array.cast(value.type), value]))
    with np.errstate(over="ignore"):
        return np.asarray(in_numpy(to_numpy(array), value))
