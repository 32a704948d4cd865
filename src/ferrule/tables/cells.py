"""Numbers and vectors that were written as text."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ferrule.errors import InputError
from ferrule.tables.buffers import Flags, Values, flags, from_numpy, literal, nulls, view
from ferrule.tables.limits import MAX_CELL, MAX_WIDTH, long_cell
from ferrule.tables.wording import quoted

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")

# These patterns are given to both Python and Arrow, and take linear time in both.
NUMBER = r"(?i:[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf|infinity))"
_SCALAR_CALL = r"(?:np|numpy)\.[a-z]+[0-9]*\(([^()]*)\)"
_ARRAY_CALL = r"^(?:np\.)?(?:[aA]rray|tensor)\((\[[^()=]*\])(?:,\s*[a-z_]+=[^\[\]]*)?\)$"

_TEXT = pa.large_string()
_WRAPPING = "[]{}() \t\r\n"
_AROUND_ITEM = " \t\r\n\"'"
# As Spark and pgvector print sparse vectors.
_SPARSE = r"(?:Sparse\w*)?\(\s*[0-9]+\s*,\s*[\[{]|\{[0-9:,.eE+-]*\}/[0-9]+"
_is_number = re.compile(NUMBER).fullmatch
has_decimal_comma = re.compile(r"\s*[+\-\u2212]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?\s*").fullmatch
_is_formatted = re.compile(
    r"[+-]?[0-9]{1,3}(?:[.,'\s][0-9]{3})+(?:[.,][0-9]+)?|\([0-9.,]+\)|[0-9.,]+-"
).fullmatch
_opens_vector = re.compile(r"(?:(?:np\.)?[aA]rray\(|tensor\()?[\[{(]").match


def is_number(cell: str, decimal: str = ".") -> bool:
    if decimal == ",":
        cell = cell.replace(".", "_").replace(",", ".")
    return _is_number(cell.strip().replace("\N{MINUS SIGN}", "-")) is not None


def is_any_number(cell: str) -> bool:
    """Also one that is not read, such as 1,234.5, so that a message can name the cell."""
    return is_number(cell) or bool(has_decimal_comma(cell) or _is_formatted(cell.strip()))


def is_value(cell: str) -> bool:
    return is_any_number(cell) or is_vector(cell)


def is_missing(cell: str | None) -> bool:
    return cell is None or cell.strip().lower() in MISSING


def is_vector(cell: str) -> bool:
    """Whether a cell begins as a vector does. Whether all of it is one shows when it is read."""
    head = cell[:200].strip()
    opening = _opens_vector(head)
    inner = re.sub(r"(np|numpy)\.\w+\(", "", head[opening.end() if opening else 0 :])
    words = re.findall(r"""[^\s,\[\]{}()"']+""", inner.partition("]")[0])
    words = words[:-1] if len(cell) > 200 else words
    numbers = sum(is_number(word) or word == "..." for word in words)
    if opening:
        closed = len(cell) > 200 or head[-1] in "]})"
        if head[0] == "(" and "," not in head:  # An accountant's negative number.
            return False
        return closed and numbers > 0 and 2 * numbers >= len(words) and ":" not in inner[:20]
    return numbers == len(words) >= 3 and head.count(".") >= 2


def mostly_vectors(cells: Iterable[str | None]) -> bool:
    votes = [is_vector(cell) for cell in cells if cell and not is_missing(cell)]
    return any(votes) and 2 * sum(votes) >= len(votes)


def mostly_numbers(cells: Iterable[str | None]) -> bool:
    votes = [is_any_number(cell) for cell in cells if cell and not is_missing(cell)]
    return any(votes) and 2 * sum(votes) >= len(votes)


def only(keep: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(keep, values, pa.nulls(len(values), values.type))


def parse_numbers(text: pa.Array, decimal: str = ".") -> pa.Array:
    """float64, with a null for each cell that is not a number."""
    if decimal == ",":
        # A point beside decimal commas may group digits, so it makes a cell unreadable.
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")
        return only(pc.match_substring_regex(text, f"^{NUMBER}$"), text).cast(pa.float64())


def parse_vectors(cells: pa.Array, place: str, first: int) -> pa.Array:
    """Lists of float64. A cell that is no list is null, and so is an item that is no number."""
    text = cells.cast(_TEXT)
    sizes = np.diff(view(text, 1, np.int64, len(text) + 1))
    if (sizes > MAX_CELL).any():
        raise long_cell(f"{place}: row {first + int(sizes.argmax())}")
    text = pc.utf8_trim_whitespace(text)
    if flags(pc.match_substring_regex(text, r"\(")).any():
        text = pc.replace_substring_regex(text, _SCALAR_CALL, r"\1")
        text = pc.replace_substring_regex(text, _ARRAY_CALL, r"\1")
    opened = flags(pc.match_substring_regex(text, r"^[\[{(]"))
    closed = flags(pc.match_substring_regex(text, r"[\]})]$"))
    shortened = flags(pc.match_substring_regex(text, r"\.\.\.|…")) & opened
    if shortened.any():
        raise InputError(
            f"{place}: row {first + int(shortened.argmax())} was shortened with '...' when it was "
            "printed, as NumPy does with long arrays, so its values are lost. Save the data "
            "again as Parquet, or call .tolist() on each vector before writing text."
        )
    text = pc.utf8_trim(text, _WRAPPING)
    commas = pc.match_substring(text, ",")
    if not flags(commas).all():
        spaced = pc.ascii_split_whitespace(text, max_splits=MAX_WIDTH)
        spaced = pc.binary_join(spaced.cast(pa.large_list(_TEXT)), literal(","))
        text = pc.if_else(commas, text, spaced)
    words = pc.split_pattern(text, ",", max_splits=MAX_WIDTH)
    offsets = view(words, 1, np.int32, len(words) + 1)
    numbers = parse_numbers(pc.ascii_trim(words.values, _AROUND_ITEM))
    usable = (opened == closed) & (opened | (np.diff(offsets) > 1)) & ~nulls(text)
    return lists_of(numbers, offsets, usable)


def lists_of(numbers: pa.Array, offsets: Values, usable: Flags) -> pa.Array:
    if numbers.null_count:
        # Text without any number is not a vector with holes, and must not decide the width.
        seen = np.concatenate([[0], np.cumsum(~nulls(numbers))])
        usable = usable & ((np.diff(seen[offsets]) > 0) | (np.diff(offsets) > MAX_WIDTH))
    ends = from_numpy(offsets.astype(np.int64))
    return pa.LargeListArray.from_arrays(ends, numbers, mask=from_numpy(~usable))


def vector_fault(cell: str) -> str | None:
    """What keeps a cell from being a list of numbers, completing "row N ..."; None if nothing."""
    cell = cell.strip()
    if is_missing(cell):
        return "is null"
    if re.match(_SPARSE, cell):
        return "holds a sparse vector, where a dense one is needed"
    inner = re.sub(_ARRAY_CALL, r"\1", re.sub(_SCALAR_CALL, r"\1", cell))
    opened, closed = inner[:1] in "[{(", inner[-1:] in "]})"
    if opened and not closed:
        return "holds a vector that is cut off before its closing bracket"
    inner = inner.strip(_WRAPPING)
    words = inner.split("," if "," in inner else None, MAX_WIDTH)[:MAX_WIDTH]
    if opened != closed or (not opened and len(words) < 2):
        return f"holds {quoted(cell)}, which is not a vector"
    for word in words:
        if not is_number(word.strip(_AROUND_ITEM)):
            found = f"{quoted(word.strip(_AROUND_ITEM))}, which is not a number"
            return f"holds {'a null' if is_missing(word) else found}"
    return None
