"""How a source's columns make vectors: which ones, how wide, and of which element type."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import is_bytes, is_list, is_text, number_dtype, plain_type
from ferrule.tables.columns import (
    SAY_HOW_TO_DECODE,
    by_name,
    choose,
    list_dtype,
    matches,
    spelling_of,
)
from ferrule.tables.decoding import as_lists, decode_columns, decode_lists, extents, why_unreadable
from ferrule.tables.limits import SAMPLE_ROWS, check_width, used_width
from ferrule.tables.nested import Picked, vector_kind
from ferrule.tables.packed import as_bytes, is_byte, refuse_hexadecimal
from ferrule.tables.parts import Part
from ferrule.tables.selection import Selection, spell, spellings
from ferrule.tables.source import Batch
from ferrule.tables.spec import Vectors
from ferrule.tables.wording import printable, quoted


@dataclass(frozen=True)
class Layout:
    columns: tuple[str, ...]  # Empty if there are no rows, and nothing else tells a width.
    spelling: dict[Part, list[str]]  # The same columns, as each part with rows names them.
    wide: bool  # A column for each dimension, rather than one list column.
    length: int  # Of the stored vectors.
    width: int  # How many of their values are used.
    dtype: np.dtype[Any]
    decode: str | None = None
    listed: bool = False  # Whether the user named each column, and so chose their order.
    narrowed: np.dtype[Any] | None = None  # The type in which bytes of packed bits are stored.

    @property
    def used(self) -> tuple[str, ...]:
        return self.columns[: self.width]

    def in_order(self, columns: Sequence[str], place: str) -> "Layout":
        """With the dimensions in the order of `columns`, if those are the same names."""
        if not self.wide or len(columns) != self.width:
            return self
        order = by_name(self.columns, columns, None if self.listed else place)
        if order is None:
            return self
        spelling = {part: [labels[i] for i in order] for part, labels in self.spelling.items()}
        return replace(self, columns=tuple(self.columns[i] for i in order), spelling=spelling)

    def selection(self, part: Part) -> Selection:
        return Selection(part, self.spelling[part][: self.width], vectors=True)

    def batch(self, part: Part, picked: list[Picked], start: int, first: int) -> Batch:
        """The rows from `first` on in their part, which are those from `start` on in the source."""
        if self.narrowed is not None:
            as_stored = replace(self, dtype=self.narrowed, narrowed=None)
            return as_bytes(as_stored.batch(part, picked, start, first))
        if self.wide:
            arrays = [values for values, _, _ in picked]
            labels = self.spelling[part]
            return decode_columns(arrays, labels, self.dtype, start, part.name, part.decimal)
        cells, crowded, cause = picked[0]
        how: dict[str, Any] = {"length": self.length, "decode": self.decode}
        batch = decode_lists(cells, self.width, self.dtype, start, part.name, first, **how)
        return replace(batch, cause=cause) if crowded in batch.unreadable[:1].tolist() else batch


def has_rows(part: Part) -> bool:
    return part.groups()[-1] > 0 if part.counted else True


def lay_out(parts: Sequence[Part], spec: Vectors, id: str | None, name: str) -> Layout:
    """`parts[0]` decides which columns are used; every other part must have them too."""
    lead = parts[0]
    try:
        return _lay_out(parts, spec, id, name)
    except InputError:
        if not all(part.counted and not has_rows(part) for part in parts):
            raise
        if spec.column and lead.schema.names:
            _choose(lead, spec, id)  # A wrong name is an error even without rows.
        return Layout((), {lead: []}, False, 1, 1, np.dtype("uint8" if spec._packed else "float32"))


def _choose(lead: Part, spec: Vectors, id: str | None) -> list[str]:
    id = next(iter(spellings(id, lead)), None) if id is not None else None
    return choose(
        lead.schema, spec.column, id, spec.decode, partial(_sample, lead), lead.name, spec._packed
    )


def _lay_out(parts: Sequence[Part], spec: Vectors, id: str | None, name: str) -> Layout:
    lead, decode = parts[0], spec.decode
    columns = _choose(lead, spec, id)
    spelling = {part: spell(columns, part) for part in parts}
    kinds = {part: Selection(part, labels).declared for part, labels in spelling.items()}
    wide = len(columns) > 1 or number_dtype(kinds[lead][0]) is not None
    if not wide and is_text(plain_type(kinds[lead][0])):
        found = spelling_of(cells := _sample(lead, columns)[0])
        if spec._packed:
            refuse_hexadecimal(cells, f"{lead.name}: column {quoted(columns[0])}")
        if found == "encoded" and not decode:
            raise _encoded(lead, columns[0], "base64 text")
        decode = None if found == "text" else decode  # The commands give it to queries too.
    if spec._packed and not wide and is_bytes(vector_kind(kinds[lead][0])):
        decode = decode or "uint8"
    dtypes = {
        dtype
        for part, labels in spelling.items()
        for label, kind, before in zip(labels, kinds[part], [None, *kinds[part]], strict=False)
        if before is None or not kind.equals(before)
        if (dtype := _dtype(part, label, kind, wide, decode)) is not None
    }
    if wide and spec.column is None:
        _check_no_further_dimensions(spelling)
    length = len(columns) if wide else _declared_length(kinds)
    if length is None:
        typed = not is_text(vector_kind(kinds[lead][0]))  # text may be the wrong column
        length = _usual_length(spelling, name, decode, spec._expected_width if typed else None)
    check_width(length, name)
    width = used_width(length, spec.dims, name)
    dtype = reduce(np.promote_types, dtypes) if dtypes else np.dtype(np.float64)
    given = ",".join(spec.column or ()).casefold().replace(" ", "")
    listed = given == ",".join(columns).casefold().replace(" ", "")
    layout = Layout(tuple(columns), spelling, wide, length, width, dtype, decode, listed)
    if spec._packed and not is_byte(dtype) and _holds_bytes(layout, kinds[lead][0], lead):
        return replace(layout, dtype=np.dtype(np.uint8), narrowed=dtype)
    return layout


def _holds_bytes(layout: Layout, kind: pa.DataType, part: Part) -> bool:
    """Whether wider numbers may each stand for a byte: those of text, and integers in a table."""
    if part.textual:
        return not layout.decode
    kind = plain_type(kind) if layout.wide else vector_kind(kind)
    text = is_text(kind.value_type if is_list(kind) else kind)
    return (text or layout.dtype.kind in "iu") and not layout.decode and not part.bare


def _sample(part: Part, columns: Sequence[str]) -> list[pa.Array]:
    """The first rows, in the types that the part's schema gives them."""
    selection = Selection(part, spell(columns, part), vectors=True)
    kinds = list(map(vector_kind, selection.declared))
    batch = part.sample(selection.stored)
    if batch is None:
        return [pa.nulls(0, kind) for kind in kinds]
    picked = zip(selection.pick(batch, 0), kinds, strict=True)
    return [part.convert(one.values, kind) if part.textual else one.values for one, kind in picked]


def _encoded(part: Part, column: str, what: str) -> InputError:
    return InputError(f"{part.name}: column {quoted(column)} holds {what}: {SAY_HOW_TO_DECODE}")


def _dtype(
    part: Part, column: str, kind: pa.DataType, wide: bool, decode: str | None
) -> np.dtype[Any] | None:
    """The column's element type; None if it holds nothing but nulls."""
    kind = plain_type(kind) if wide else vector_kind(kind)
    item = kind.value_type if is_list(kind) and not wide else kind
    if pa.types.is_null(item):
        return None
    if not wide and (is_bytes(kind) or (decode and is_text(kind))):
        if not decode:
            raise _encoded(part, column, "bytes")
        return np.dtype("float32" if decode == "bfloat16" else decode)
    dtype = number_dtype(kind) if wide else list_dtype(kind)
    if (is_text(item) and (part.textual or not wide)) or (part.textual and dtype is not None):
        return np.dtype(np.float64)
    if dtype is None:
        raise InputError(
            f"{part.name}: column {quoted(column)} holds {printable(str(kind))[:80]}, where "
            f"{'numbers' if wide else 'lists of numbers'} are needed. "
            "Choose one list column, or several numeric columns."
        )
    return dtype


def _check_no_further_dimensions(spelling: dict[Part, list[str]]) -> None:
    lead, *others = spelling
    known = lead.schema.names
    for part in others:
        used = set(spelling[part])
        for field in part.schema:
            unused = field.name not in used and number_dtype(field.type) is not None
            if unused and not matches(field.name, known):
                raise InputError(
                    f"{part.name} has a numeric column {quoted(field.name)} that {lead.name} "
                    "lacks. List the dimensions with `column` (--column)."
                )


def _declared_length(kinds: dict[Part, list[pa.DataType]]) -> int | None:
    declared: dict[int, Part] = {}
    for part, (kind,) in kinds.items():
        if pa.types.is_fixed_size_list(kind := vector_kind(kind)):
            declared.setdefault(kind.list_size, part)
    if len(declared) > 1:
        (width, part), (other_width, other), *_ = declared.items()
        raise InputError(
            f"{part.name} has vectors of width {width:,}, but {other.name} of width "
            f"{other_width:,}. All files of a source need the same width."
        )
    return next(iter(declared), None)


def _usual_length(
    spelling: dict[Part, list[str]], name: str, decode: str | None, expected: int | None
) -> int:
    """The commonest length among the first rows, so that a short first row is the one blamed."""
    seen: Counter[int] = Counter()
    example, all_null = "", True
    for part, columns in spelling.items():
        first, selection = 0, Selection(part, columns, vectors=True)
        for batch in part.scan(selection.stored, SAMPLE_ROWS):
            ((cells, crowded, cause),) = selection.pick(batch, first)
            lengths = extents(as_lists(cells, part.name, first, decode))[1]
            seen.update(lengths[lengths > 0].tolist())
            all_null &= cells.null_count == len(cells) and crowded is None
            if not seen and not example and len(cells):
                cause = cause if crowded == 0 else why_unreadable(cells[:1], 0, 0, decode)
                example = f"; the first {cause}" if cause != "holds a null" else ""
            first += batch.num_rows
            if seen.total() >= SAMPLE_ROWS or (seen and first >= SAMPLE_ROWS):
                return seen.most_common(1)[0][0]
    if seen:
        return seen.most_common(1)[0][0]
    if expected is not None:
        return expected
    column = quoted(next(iter(spelling.values()))[0])
    if all_null and example:
        raise InputError(
            f"{name}: column {column} is null in every row, so it has no vectors to tell their "
            "width. Fill it, or name another column with `column` (--column)."
        )
    raise InputError(
        f"{name}: no row of column {column} holds a vector such as [1.5, -0.25]{example}. "
        "Name a column of lists of numbers with `column` (--column)."
    )
