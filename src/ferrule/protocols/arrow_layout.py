"""Where the numbers of an Arrow column are: arithmetic on offsets, without reading any buffer."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ferrule.errors import InputError
from ferrule.protocols.arrow import Node
from ferrule.protocols.view import StridedView, row_major

_OFFSET_TYPES = {"+l": "int32", "+L": "int64", "+vl": "int32", "+vL": "int64"}
_ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|idx|index|key|row)|__index_level_\d+__|unnamed.*)|.*Id")


class Window(NamedTuple):
    """`length` slots of an array from `start`, which does not include the array's own offset."""

    node: Node
    start: int
    length: int

    @property
    def first(self) -> int:
        """The position of the first slot in the array's buffers."""
        return self.node.offset + self.start


def whole(node: Node) -> Window:
    return Window(node, 0, node.length)


def is_list(node: Node) -> bool:
    return node.format in _OFFSET_TYPES or node.format.startswith("+w:")


def fixed_width(node: Node) -> int | None:
    """The length of every row, if the type is a fixed-size list."""
    if not node.format.startswith("+w:"):
        return None
    if not node.format[3:].isdecimal():
        raise InputError(
            f"found the Arrow format {node.format!r}, expected a list size after '+w:'"
        )
    return int(node.format[3:])


def child(parent: Node, start: int, count: int, index: int = 0) -> Window:
    if index >= len(parent.children):
        raise InputError(f"found a {parent.type_name} without a child, expected its values")
    node = parent.children[index]
    if not count:
        return Window(node, 0, 0)
    if start < 0 or start + count > node.length:
        raise InputError(
            f"found rows that need values {start} to {start + count}, expected them within the "
            f"declared length of {node.length}; the producer's array is damaged"
        )
    return Window(node, start, count)


def validity(window: Window) -> StridedView | None:
    """The bytes of the bitmap that cover the window, unless it cannot hold a null."""
    node = window.node
    if node.null_count == 0 or not window.length:
        return None
    if not (node.buffers and node.buffers[0]):
        if node.null_count < 0:
            return None
        raise InputError(f"found {node.null_count} nulls and no validity buffer, expected no nulls")
    start, stop = window.first // 8, (window.first + window.length + 7) // 8
    return StridedView(node.buffers[0] + start, (stop - start,), (1,), np.dtype("uint8"), True)


def values(window: Window, shape: tuple[int, ...], where: str) -> StridedView:
    dtype = window.node.dtype
    if dtype is None:
        raise InputError(
            f"found {window.node.type_name} as the type{where}, expected fixed-width integers or "
            "floats; cast the values"
        )
    pointer = _buffer(window, 1, "data") + window.first * dtype.itemsize if window.length else 0
    return StridedView(pointer, shape, row_major(shape, dtype.itemsize), dtype, True)


def row_bounds(window: Window) -> tuple[StridedView, StridedView | None]:
    """A list's offsets (one more than its rows), or a list view's offsets and sizes."""
    dtype = np.dtype(_OFFSET_TYPES[window.node.format])

    def entries(index: int, name: str, count: int) -> StridedView:
        pointer = _buffer(window, index, name) + window.first * dtype.itemsize
        return StridedView(pointer, (count,), (dtype.itemsize,), dtype, True)

    if window.node.format.startswith("+v"):
        return entries(1, "offsets", window.length), entries(2, "sizes", window.length)
    return entries(1, "offsets", window.length + 1), None


def choose_columns(table: Node, column: str | Sequence[str] | None) -> list[int]:
    """Which children of a struct hold the vectors: one list column, or columns of numbers."""
    names = [node.name for node in table.children]
    if column is None:
        chosen = list(range(len(names)))
    else:
        wanted = [column] if isinstance(column, str) else list(column)
        for name in wanted:
            if names.count(name) != 1:
                raise InputError(
                    f"found {names.count(name)} columns named {name!r}, expected one; "
                    f"the columns are {_listed(table)}"
                )
        chosen = [names.index(name) for name in wanted]
    if not chosen or (len(chosen) > 1 and any(table.children[i].dtype is None for i in chosen)):
        raise InputError(
            f"found the columns {_listed(table)}, expected one list column or only columns "
            "of numbers; select those that hold the vectors"
        )
    return chosen


def steps_to(table: Node, name: str) -> list[int]:
    """The children that lead to the field of a dotted path through structs; none if it is not."""
    for index, node in enumerate(table.children):
        if node.name == name:
            return [index]
    for index, node in enumerate(table.children):
        if node.format == "+s" and name.startswith(f"{node.name}."):
            inner = name.removeprefix(f"{node.name}.")
            indices = [c for c in node.children if c.name == "indices" and inner == "values"]
            if any(c.null_count != c.length for c in indices):
                raise InputError(f"found sparse vectors in {node.name!r}, expected dense ones")
            if rest := steps_to(node, inner):
                return [index, *rest]
    return []


def guess_columns(table: Node) -> str | None:
    """The only list column of a struct; None for all columns, if none of them looks like an id."""
    lists = [node.name for node in table.children if is_list(node)]
    if len(lists) == 1:
        return lists[0]
    if lists or any(_ID_NAME.fullmatch(node.name) for node in table.children):
        raise InputError(
            f"found the columns {_listed(table)}, expected one list column, or numbers without an "
            "id among them; name the vectors with ferrule.vectors(..., column=...)"
        )
    return None


def _listed(table: Node) -> str:
    shown = [f"{node.name!r} ({node.type_name})" for node in table.children[:20]]
    return ", ".join(shown + ["..."] * (len(table.children) > len(shown))) or "(none)"


def _buffer(window: Window, index: int, name: str) -> int:
    buffers = window.node.buffers
    if index >= len(buffers) or not buffers[index]:
        raise InputError(
            f"found no {name} buffer in an Arrow {window.node.type_name} array of length "
            f"{window.node.length}, expected one; the producer's array is damaged"
        )
    return buffers[index]
