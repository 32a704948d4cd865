"""Arrow columns as a dense matrix, with the rows that cannot be part of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import (
    Flags,
    Values,
    is_bytes,
    is_list,
    is_text,
    nulls,
    number_dtype,
    plain,
    to_numpy,
    view,
)
from ferrule.tables.source import Batch
from ferrule.tables.wording import printable, quoted


def extents(array: pa.Array) -> tuple[Values, Values]:
    """Where each row of a list array starts in `array.values`, and its length (0 if null).

    `.values` ignores a slice and `flatten()` drops null rows, so neither can be used alone.
    """
    count, kind = len(array), array.type
    if count == 0 or pa.types.is_null(kind):
        return np.zeros(count, np.int64), np.zeros(count, np.int64)
    if pa.types.is_fixed_size_list(kind):
        starts = np.arange(array.offset, array.offset + count, dtype=np.int64) * kind.list_size
        lengths = np.full(count, kind.list_size, np.int64)
    elif isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        index = np.int32 if isinstance(kind, pa.ListViewType) else np.int64
        starts, lengths = (view(array, i, index, count).astype(np.int64) for i in (1, 2))
    else:
        index = np.int64 if pa.types.is_large_list(kind) else np.int32
        offsets = view(array, 1, index, count + 1).astype(np.int64)
        starts, lengths = offsets[:-1], np.diff(offsets)
    if array.null_count:
        lengths[nulls(array)] = 0
    return starts, lengths


def as_lists(array: pa.Array, place: str, first: int, decode: str | None = None) -> pa.Array:
    """A column of vectors as a list array. `first` is the number of its first row in `place`."""
    array = plain(array)
    if decode and (is_text(array.type) or is_bytes(array.type)):
        from ferrule.tables.encoded import decode_cells

        return decode_cells(array, decode)
    if is_text(array.type):
        from ferrule.tables.cells import parse_vectors

        return parse_vectors(array, place, first)
    item = array.type.value_type if is_list(array.type) else None
    if item is not None and is_text(item):
        from ferrule.tables.cells import lists_of, parse_numbers

        offsets = np.concatenate([[0], extents(array)[1].cumsum()])
        numbers = parse_numbers(array.flatten().cast(pa.large_string()))
        return lists_of(numbers, offsets, np.ones(len(array), bool))
    if pa.null() not in (array.type, item) and (item is None or number_dtype(item) is None):
        raise InputError(
            f"{place}: from row {first} on, the vector column holds "
            f"{printable(str(array.type))[:80]}, where lists of numbers are needed."
        )
    return array


def decode_lists(
    stored: pa.Array,
    width: int,
    dtype: np.dtype[Any],
    start: int,
    place: str,
    first: int,
    *,
    length: int | None = None,
    decode: str | None = None,
) -> Batch:
    """`length` is that of the stored vectors, if only their first `width` values are used."""
    lists, length = as_lists(stored, place, first, decode), length or width
    values, unreadable = _gathered(lists, length, width, dtype, place)
    if not len(unreadable):
        return Batch(start, values)
    row = int(unreadable[0])
    cause = why_unreadable(stored.slice(row, 1), extents(lists)[1][row], length, decode)
    return Batch(start, values, unreadable, cause)


def _gathered(
    array: pa.Array, length: int, width: int, dtype: np.dtype[Any], place: str
) -> tuple[Values, Values]:
    """The first `width` values of lists of this `length`, and the offsets of unreadable rows."""
    starts, lengths = extents(array)
    unreadable = lengths != length
    good = np.flatnonzero(~unreadable)
    if len(good) == 0:
        return np.zeros((len(array), width), dtype), np.flatnonzero(unreadable)
    low = int(starts[good].min())
    child = plain(array.values.slice(low, int(starts[good].max()) + length - low))
    starts = starts - low
    if child.null_count:
        holes = np.flatnonzero(nulls(child))
        unreadable |= np.searchsorted(holes, starts) < np.searchsorted(holes, starts + width)
        good = np.flatnonzero(~unreadable)
    flat = to_numpy(child)
    if len(good) == len(array) and (np.diff(starts) == length).all():
        values = widen(flat.reshape(-1, length)[:, :width], dtype, place)
    else:
        values = np.zeros((len(array), width), dtype)
        rows = np.lib.stride_tricks.sliding_window_view(flat, width)
        values[good] = widen(rows[starts[good]], dtype, place)
    return values, np.flatnonzero(unreadable)


def why_unreadable(cell: pa.Array, length: int, usual: int, decode: str | None) -> str:
    """For an array's one cell, which was read as a list of `length` values."""
    cell, fault = plain(cell), None
    if cell.null_count:
        return "is null"
    if decode and (is_text(cell.type) or is_bytes(cell.type)):
        from ferrule.tables.encoded import encoded_fault

        fault = encoded_fault(cell, decode)
    elif is_text(cell.type) or is_text(cell.type.value_type):
        from ferrule.tables.cells import vector_fault

        fault = vector_fault(str(cell[0].as_py()))
    if fault or length == usual:
        return fault or "holds a null"
    return f"has length {length:,}, where the other rows have {usual:,}"


def decode_columns(
    columns: Sequence[pa.Array],
    labels: Sequence[str],
    dtype: np.dtype[Any],
    start: int,
    place: str,
    decimal: str,
) -> Batch:
    count = len(columns[0])
    arrays = [plain(column) for column in columns]
    across = np.empty((len(arrays), count), dtype)
    missing: Flags = np.zeros(across.shape, bool)
    texts = [index for index, array in enumerate(arrays) if is_text(array.type)]
    if texts:
        from ferrule.tables.cells import parse_numbers

        # One call for all columns: a wide table's batch has few rows.
        joined = pa.concat_arrays([arrays[index].cast(pa.large_string()) for index in texts])
        parsed = parse_numbers(joined, decimal)
        across[texts] = to_numpy(parsed).reshape(-1, count)
        missing[texts] = nulls(parsed).reshape(-1, count)
    for index in set(range(len(arrays))) - set(texts):
        numbers = to_numpy(arrays[index])
        if arrays[index].null_count:
            missing[index] = nulls(arrays[index])
            numbers = np.where(missing[index], numbers.dtype.type(0), numbers)
        across[index] = widen(numbers, dtype, place)
    values = np.ascontiguousarray(across.T)
    unreadable = np.flatnonzero(missing.any(axis=0))
    if len(unreadable) == 0:
        return Batch(start, values)
    values[unreadable] = 0
    index = int(missing[:, unreadable[0]].argmax())
    cell = (arrays[index][int(unreadable[0])].as_py() or "").strip()
    found = f"{quoted(cell)}, which is not a plain number," if cell else "a null"
    return Batch(start, values, unreadable, f"holds {found} in column {quoted(labels[index])}")


def widen(values: Values, dtype: np.dtype[Any], place: str) -> Values:
    """The same numbers in the common type, aligned. Only 64-bit integers can fail to fit."""
    wide: Values = np.require(values, dtype, ["C", "A"])
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and dtype.kind == "f":
        large = np.abs(wide) >= 2.0**53
        for exact, rounded in zip(values[large].tolist(), wide[large].tolist(), strict=True):
            if exact != rounded:
                raise InputError(
                    f"{place}: the integer {exact} would be rounded, because other columns or "
                    "files make the vectors float64. If it is an id, name its column with `id`; "
                    "otherwise convert it to float64 first."
                )
    return wide
