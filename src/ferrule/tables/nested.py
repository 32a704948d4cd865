"""Dotted paths: they reach into structs, and step through lists of one element."""

import json
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import from_numpy, is_list, is_text, nulls, plain, plain_type, take
from ferrule.tables.decoding import extents
from ferrule.tables.wording import quoted

_DEEPEST = 16


class Path(NamedTuple):
    column: str
    steps: tuple[str, ...]
    kind: pa.DataType
    through_list: bool = False

    def is_within(self, outer: "Path") -> bool:
        depth = len(outer.steps)
        inside = self.column == outer.column and self.steps[:depth] == outer.steps
        return inside and len(self.steps) > depth


def paths(schema: pa.Schema) -> dict[str, Path]:
    """Every nested field by its dotted name. Of two with one name, the outer wins."""
    found: dict[str, Path] = {}
    waiting = deque(Path(field.name, (), field.type) for field in schema if _holder(field.type))
    taken = set(schema.names) if waiting else set()
    while waiting:
        outer = waiting.popleft()
        listed = outer.through_list or is_list(plain_type(outer.kind))
        for field in _holder(outer.kind) if len(outer.steps) < _DEEPEST else ():
            path = Path(outer.column, (*outer.steps, field.name), field.type, listed)
            if (name := ".".join([path.column, *path.steps])) not in taken:
                found.setdefault(name, path)
            waiting.append(path)
    return found


def _holder(kind: pa.DataType) -> Sequence[pa.Field]:
    """The fields of a struct, or of the structs in a list."""
    if pa.types.is_primitive(kind):  # a table may have thousands of such columns
        return ()
    while is_list(kind := plain_type(kind)):
        kind = kind.value_type
    return list(kind) if pa.types.is_struct(kind) else ()


def kind_within(kind: pa.DataType, path: Path) -> pa.DataType:
    """The path's type in a column of another type than the schema's."""
    for step in path.steps:
        kind = next((field.type for field in _holder(kind) if field.name == step), path.kind)
    return kind


def is_list_of_lists(kind: pa.DataType) -> bool:
    return is_list(kind := plain_type(kind)) and is_list(plain_type(kind.value_type))


def vector_kind(kind: pa.DataType) -> pa.DataType:
    """Without the lists around a vector, as a model's output for a batch of one has them."""
    while is_list_of_lists(kind):
        kind = plain_type(kind).value_type
    return plain_type(kind)


class Picked(NamedTuple):
    """A path's values. They are null in rows with a list of several, of which `row` is first."""

    values: pa.Array
    row: int | None = None
    cause: str = ""


def pick(batch: pa.RecordBatch, path: Path, place: str, first: int, vectors: bool) -> Picked:
    """`first` is the number of the batch's first row in `place`."""
    array, name = batch.column(path.column), path.column
    crowded: list[tuple[int, str]] = []

    def only_element(lists: pa.Array) -> pa.Array:
        starts, lengths = extents(lists)
        for row in np.flatnonzero(lengths > 1)[:1]:
            found = f"holds {lengths[row]:,} elements in {quoted(name)}, where one is needed"
            crowded.append((int(row), found))
        return take(lists.values, from_numpy(starts, missing=lengths != 1))

    for step in path.steps:
        array = _parsed(plain(array))
        while is_list(array.type):
            array = plain(only_element(array))
        fields = {}
        if pa.types.is_struct(array.type):
            fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        if vectors and step == "values" and "indices" in fields:
            _refuse_sparse(fields["indices"], name, place, first)
        array, name = fields.get(step, pa.nulls(len(array))), f"{name}.{step}"
    while vectors and is_list_of_lists(array.type):
        array = only_element(plain(array))
    return Picked(array, *min(crowded)) if crowded else Picked(array)


def _parsed(array: pa.Array) -> pa.Array:
    """A JSON file keeps objects as text where they share a column with other values."""
    if not is_text(array.type):
        return array
    from ferrule.tables.frames import from_json

    return from_json([_object(cell) for cell in array.to_pylist()])


def _object(cell: str | None) -> Any:
    try:
        value = json.loads(cell or "")
    except (RecursionError, ValueError):
        return None
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return value if isinstance(value, dict) else None


def _refuse_sparse(indices: pa.Array, name: str, place: str, first: int) -> None:
    for row in np.flatnonzero(~nulls(plain(indices)))[:1]:
        raise InputError(
            f"{place}: row {first + row} holds a sparse vector in {quoted(name)}: its `values` "
            "leave out the zeros. Make the vectors dense first; in Spark, vector_to_array does."
        )
