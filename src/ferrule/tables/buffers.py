"""Arrow arrays as NumPy arrays and back, by their buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas where it is installed, which takes longer than
reading most files. Nothing here does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Values = NDArray[Any]
Flags = NDArray[np.bool_]


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    varying = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return varying or pa.types.is_fixed_size_binary(kind)


def is_list(kind: pa.DataType) -> bool:
    kinds = (pa.FixedSizeListType, pa.ListType, pa.LargeListType)
    return isinstance(kind, (*kinds, pa.ListViewType, pa.LargeListViewType)) and not (
        pa.types.is_map(kind)
    )


def number_dtype(kind: pa.DataType) -> np.dtype[Any] | None:
    """The element type in which a column of numbers is read; None for any other column."""
    kind = plain_type(kind)
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_integer(kind):
        return np.dtype(f"{'i' if pa.types.is_signed_integer(kind) else 'u'}{kind.byte_width}")
    if pa.types.is_boolean(kind):
        return np.dtype(np.uint8)
    return np.dtype(np.float64) if pa.types.is_decimal(kind) else None


def plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return plain_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def plain(array: pa.Array) -> pa.Array:
    """The values behind an extension type or a dictionary."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return plain(take(array.dictionary, array.indices))
    return array


def view(array: pa.Array, buffer: int, dtype: Any, count: int) -> Values:
    """`count` items of one of the array's own buffers, from the array's offset, read-only."""
    if count == 0:
        return np.empty(0, dtype)
    start = array.offset * np.dtype(dtype).itemsize
    values: Values = np.frombuffer(array.buffers()[buffer], dtype, count, start)
    values.flags.writeable = False
    return values


def _bits(array: pa.Array, buffer: int) -> Flags:
    if len(array) == 0:
        return np.empty(0, bool)
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def nulls(array: pa.Array) -> Flags:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count > 0)
    return ~_bits(array, 0)


def flags(array: pa.Array) -> Flags:
    """A boolean array, in which null counts as false."""
    return _bits(array, 1) & ~nulls(array)


def to_numpy(array: pa.Array) -> Values:
    """The numbers of a plain array. What stands in the place of a null is undefined."""
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.uint8)
    if pa.types.is_boolean(array.type):
        return _bits(array, 1).view(np.uint8)
    if pa.types.is_decimal(array.type):
        # Only the way through text gives the nearest float64.
        array = array.cast(pa.large_string()).cast(pa.float64())
    return view(array, 1, number_dtype(array.type), len(array))


def from_numpy(values: Values, missing: Flags | None = None) -> pa.Array:
    """A vector as an Arrow array or a matrix as a fixed-size list, with no copy if possible.

    A vector of numbers is null where it is `missing`.
    """
    if values.ndim == 2:
        child = from_numpy(values.reshape(-1))
        kind = pa.list_(child.type, values.shape[1])
        return pa.Array.from_buffers(kind, len(values), [None], children=[child])
    if values.dtype.kind == "b":
        packed = pa.py_buffer(np.packbits(values, bitorder="little"))
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, packed])
    # Arrow has no bfloat16; float32 holds every one of its values.
    dtype = np.dtype("f4") if values.dtype.name == "bfloat16" else values.dtype.newbyteorder("=")
    data = pa.py_buffer(np.ascontiguousarray(values, dtype))
    present = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), len(values), [present, data])


def from_bytes(cells: Sequence[bytes]) -> pa.Array:
    offsets = np.zeros(len(cells) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, cells), np.int64, len(cells)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(cells))]
    return pa.Array.from_buffers(pa.large_binary(), len(cells), buffers)


def from_strings(texts: Sequence[str]) -> pa.Array:
    return from_bytes([text.encode(errors="replace") for text in texts]).view(pa.large_string())


def literal(text: str) -> pa.Scalar:
    return from_strings([text])[0]


def without_views(kind: pa.DataType) -> pa.DataType:
    """The type to cast to for the many Arrow kernels that do not take string views."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_views(field.type)) for field in kind])
    if type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType):
        item = kind.value_field.with_type(without_views(kind.value_type))
        if pa.types.is_large_list(kind):
            return pa.large_list(item)
        return pa.list_(item, getattr(kind, "list_size", -1))
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def take(column: Any, rows: Any) -> Any:
    """`column.take(rows)` that accepts string views too, and keeps the column's type."""
    if isinstance(rows, np.ndarray):
        rows = from_numpy(rows)
    if getattr(column, "num_chunks", 1) > 1 and 0 < 8 * len(rows) < len(column):
        return _take_by_chunk(column, rows)
    kind = without_views(column.type)
    if kind == column.type or pa.types.is_dictionary(kind):
        return column.take(rows)
    return column.cast(kind).take(rows).cast(column.type)


def _take_by_chunk(column: pa.ChunkedArray, rows: Any) -> pa.ChunkedArray:
    """Arrow would join all chunks first, however few rows are taken."""
    numbers = to_numpy(rows.combine_chunks() if isinstance(rows, pa.ChunkedArray) else rows)
    order, starts = np.argsort(numbers), np.cumsum([0, *map(len, column.chunks)])
    parts = np.split(numbers[order].astype(np.int64), numbers[order].searchsorted(starts[1:-1]))
    found = [take(column.chunk(n), own - starts[n]) for n, own in enumerate(parts) if len(own)]
    return take(pa.chunked_array(found, column.type), np.argsort(order))
