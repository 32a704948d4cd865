"""The type of a column whose cells are text."""

import contextlib
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ferrule.tables.buffers import flags, from_numpy, is_text, to_numpy
from ferrule.tables.cells import MISSING, only, parse_numbers
from ferrule.tables.parts import Typing

TEXT, INTEGER, FLOAT, BOOLEAN = pa.large_string(), pa.int64(), pa.float64(), pa.bool_()

# What a column may be other than text, in order of preference.
CANDIDATES: dict[Typing, Sequence[pa.DataType]] = {
    "values": (INTEGER, FLOAT, BOOLEAN),
    "faithful": (INTEGER, FLOAT, BOOLEAN),
    "id": (INTEGER,),
    "text": (),
}

_MISSING = f"(?i)^(?:{'|'.join(map(re.escape, MISSING))})$"
_WHOLE = r"^(?:0|-?[1-9][0-9]{0,18})$"
_CODE = r"^[+-]?(?:0[0-9]+|[0-9]{16,})$|^\+[0-9]+$"  # A float would lose zeros, digits or the sign.


def number_type(sample: pa.Array) -> pa.DataType:
    """What the first cells of a column of numbers suggest."""
    whole = pc.match_substring_regex(sample, r"^\s*-?[0-9]{1,18}\s*$")
    return INTEGER if flags(whole).all() else FLOAT


def fitting(
    cells: pa.Array, kinds: Sequence[pa.DataType], typing: Typing, decimal: str
) -> list[pa.DataType]:
    """Those of the types that lose nothing of these cells."""
    if not kinds:
        return []
    cells = pc.utf8_trim_whitespace(cells)
    present = ~flags(pc.match_substring_regex(cells, _MISSING if typing == "values" else "^$"))
    cells = cells.filter(from_numpy(present))
    found = []
    for kind in kinds:
        if kind == FLOAT:
            fits = not flags(pc.match_substring_regex(cells, _CODE)).any()
        else:
            pattern = _WHOLE if kind == INTEGER else "(?i)^(?:true|false)$"
            fits = bool(flags(pc.match_substring_regex(cells, pattern)).all())
        with contextlib.suppress(pa.ArrowInvalid):
            if fits and (values := converted(cells, kind, decimal)).null_count == 0:
                respelled = typing == "faithful" and kind == FLOAT and _respelled(cells, values)
                found += [] if respelled else [kind]
    return found


def _respelled(cells: pa.Array, values: pa.Array) -> bool:
    """Whether a cell, such as 1.10 or 12E3, is not what Arrow or Python print for its value."""
    cells = pc.replace_substring(cells, ",", ".")
    other = ~flags(pc.equal(cells, values.cast(TEXT)))
    printed = map(repr, to_numpy(values)[other].tolist())
    return bool(list(printed) != cells.filter(from_numpy(other)).to_pylist())


def converted(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    if pa.types.is_floating(kind):
        return parse_numbers(cells, decimal).cast(kind)
    if is_text(kind):
        return only(pc.binary_length(cells).cast(BOOLEAN), cells).cast(kind)
    cells = pc.utf8_trim_whitespace(cells)
    return only(pc.invert(pc.match_substring_regex(cells, _MISSING)), cells).cast(kind)
