"""Filters written as text, such as `--where year>=2020`. Nothing is evaluated as code.

A value is read as its column's type, so `zip=007` finds the text "007" and `n=007` the number 7.
"""

import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ferrule.core.filters import Filter
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask
from ferrule.tables import Source
from ferrule.tables.buffers import (
    flags,
    from_strings,
    nulls,
    number_dtype,
    plain,
    plain_type,
    to_numpy,
    without_views,
)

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
_TRUTH = {"true": 1, "false": 0, "1": 1, "0": 0}


def parse_filter(texts: Sequence[str]) -> Filter:
    """The rows that pass every test. A null passes only `is null`."""
    return Filter(*map(_parse, texts))


class _Comparison(NamedTuple):
    text: str
    column: str
    relation: str  # A sign, "in", "not in", "null" or "not null".
    values: tuple[str, ...]

    def passing(self, source: Source, rows: int) -> Mask:
        column = source.column(self.column)
        try:
            values = [_typed(value, plain_type(column.type)) for value in self.values]
            parts = [_apply(self.relation, plain(chunk), values) for chunk in column.chunks]
        except (KeyError, ValueError, OverflowError, pa.ArrowException):
            raise InputError(
                f"--where {self.text!r}: column {self.column!r} holds {column.type}, which cannot "
                f"be compared with {', '.join(map(repr, self.values))}. Give a value of that type."
            ) from None
        return np.concatenate([np.empty(0, bool), *parts])


def _parse(text: str) -> _Comparison:
    match = _TEST.fullmatch(text.strip())
    if match is None:
        raise InputError(
            f"--where {text!r} is not a test. Write COLUMN=VALUE (or != < <= > >=), "
            "'COLUMN in A,B' or 'COLUMN is null', in quotes so that the shell leaves < and > alone."
        )
    words = [match["value"]] if match["sign"] else []
    if match["member"]:
        listed = re.sub(r"^\((.*)\)$|^\[(.*)\]$", r"\1\2", match["values"])
        words = [word for word in _ITEM.findall(listed) if word]
    if any(_MORE_THAN_A_VALUE.search(w) and not re.fullmatch(_QUOTED, w) for w in words):
        raise InputError(
            f"--where {text!r} is not one test. Repeat --where for 'and', write 'COLUMN in A,B' "
            "for 'or', or put quotes around a value that holds such words or signs."
        )
    relation = " ".join((match["sign"] or match["member"] or match["null"]).lower().split())
    relation = {"==": "=", "<>": "!="}.get(relation, relation)
    return _Comparison(text, _unquoted(match["column"]), relation, tuple(map(_unquoted, words)))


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
    present = ~nulls(array)
    if relation in ("null", "not null"):
        return ~present if relation == "null" else present
    if not present.any():
        return present
    if relation not in ("in", "not in"):
        return present & _compare(array, relation, values[0])
    member = np.zeros(len(array), bool)
    for value in values:
        member |= _compare(array, "=", value)
    return present & (member if relation == "in" else ~member)


def _compare(array: pa.Array, sign: str, value: Any) -> Mask:
    in_numpy, in_arrow = _SIGNS[sign]
    if isinstance(value, pa.Scalar):
        return flags(pc.call_function(in_arrow, [array.cast(value.type), value]))
    with np.errstate(over="ignore"):
        return np.asarray(in_numpy(to_numpy(array), value))
