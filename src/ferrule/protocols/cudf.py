"""Where the numbers of cuDF's columns are, read from its objects without importing it."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import InputError
from ferrule.protocols import cuda_array
from ferrule.protocols.arrow import Node
from ferrule.protocols.dlpack import LEGACY_STREAM
from ferrule.protocols.view import StridedView

_NUMBERS: dict[str, np.dtype[Any]] = {
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{"FLOAT32": np.dtype("float32"), "FLOAT64": np.dtype("float64"), "BOOL8": np.dtype("uint8")},
}


@dataclass(slots=True)
class Numbers:
    """`length` numbers from `address`. Bit `first_bit + i` of `bitmap`, if any, says i is valid."""

    address: int
    length: int
    dtype: np.dtype[Any]
    bitmap: int = 0
    first_bit: int = 0
    owner: object = None

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        view = StridedView(self.address, (self.length,), (self.dtype.itemsize,), self.dtype, True)
        # cuDF works on the legacy or the per-thread default stream. The first waits for both.
        return cuda_array.export(view, LEGACY_STREAM)


class DeviceColumns(NamedTuple):
    """`rows` vectors on a card: a column for each dimension, or lists that `offsets` delimit.

    A list must have `length` values, of which the first `width` count. The bitmap of `offsets`
    tells which lists are null.
    """

    rows: int
    width: int
    dtype: np.dtype[Any]
    columns: list[Numbers]
    offsets: Numbers | None = None
    length: int = 0


def is_cudf(thing: object) -> bool:
    return any(
        kind.__module__.partition(".")[0] in ("cudf", "pylibcudf") for kind in type(thing).__mro__
    )


def type_name(column: Any) -> str:
    """Of a pylibcudf column, such as FLOAT32 or LIST."""
    return _name_of(column.type().id())


@functools.cache
def _name_of(member: Any) -> str:
    return str(
        member.name
    )  # An enum's property is slow, and a frame may have thousands of columns.


def numbers_of(column: Any) -> Numbers | None:
    """A pylibcudf column, if it holds plain numbers."""
    dtype = _NUMBERS.get(type_name(column))
    if dtype is None or (data := column.data()) is None:
        return None
    address = data.ptr + column.offset() * dtype.itemsize
    return Numbers(address, column.size(), dtype, _bitmap(column), column.offset(), column)


def lists_of(column: Any) -> tuple[Numbers, Numbers] | None:
    """The offsets and the values of a pylibcudf column, if it holds lists of plain numbers."""
    if type_name(column) != "LIST" or column.num_children() != 2:
        return None
    offsets, values = map(numbers_of, column.children())
    if offsets is None or values is None or offsets.dtype != np.int32:
        return None
    # A slice moves only the column's own offset. Its children stay whole.
    address = offsets.address + column.offset() * offsets.dtype.itemsize
    rows = column.size()
    return Numbers(address, rows + 1, offsets.dtype, _bitmap(column), column.offset()), values


def _bitmap(column: Any) -> int:
    return int(column.null_mask().ptr) if column.null_count() else 0


def with_offsets(node: Node, source: Any) -> Node:
    """The Arrow export of a pylibcudf table or column, which in 26.10 forgets where a slice starts.

    Its lists begin at row 0 of the whole column, and so do all its bitmaps.
    """
    if hasattr(source, "columns"):
        return node._replace(children=tuple(map(with_offsets, node.children, source.columns())))
    if not source.size():
        return node
    children = source.children()
    if node.format == "+s":
        data: tuple[int, ...] = ()
    elif node.format == "+l" and (offsets := numbers_of(children[0])):
        data, children = (offsets.address,), children[1:]
    elif node.dtype is not None:
        data = (source.data().ptr,)
    else:
        return node
    return node._replace(
        length=source.size(),
        offset=source.offset(),
        null_count=source.null_count(),
        buffers=(_bitmap(source), *data),
        children=tuple(map(with_offsets, node.children, children)),
    )


def without_copy(source: Any) -> Any:
    """A cuDF frame or series as pylibcudf's, whose Arrow export stays on the card."""
    if not hasattr(type(source), "to_pylibcudf") or not is_cudf(source):
        return source
    parts = source.items() if source.ndim == 2 else [(source.name, source)]
    for name, series in parts:
        if series.dtype.name == "category":  # Its codes would pass for numbers.
            raise InputError(f"found categories in column {name!r}, expected numbers; cast them")
    return source.to_pylibcudf()[0]
