"""pandas frames and Python objects as Arrow columns."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import from_numpy, from_strings
from ferrule.tables.wording import listing, quoted

_NOT_CONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, ValueError)
_STRUCT_KEYS = 256


def from_objects(values: Any) -> pa.Array | pa.ChunkedArray:
    """A column. One that Arrow has no type for becomes text, so it is no obstacle if unused."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and values.ndim in (1, 2):
        return from_numpy(values)
    try:
        return pa.array(values)
    except _NOT_CONVERTIBLE:
        cells = [_builtin(value) for value in values]
    try:
        return pa.array(cells)
    except _NOT_CONVERTIBLE:
        return pa.array([None if cell is None else str(cell) for cell in cells])


def from_json(cells: list[Any], depth: int = 16) -> pa.Array:
    """A column of JSON values. Only the innermost field whose values differ in kind is text."""
    objects = [cell for cell in cells if isinstance(cell, dict)]
    keys = dict.fromkeys(key for cell in objects for key in cell)
    # Objects that use keys as data would make a struct with a field for each, in every row.
    if len(keys) <= _STRUCT_KEYS:
        with contextlib.suppress(*_NOT_CONVERTIBLE):
            return pa.array(cells)
        missing = from_numpy(np.array([cell is None for cell in cells]))
        kinds = {type(cell) for cell in cells if cell is not None} if depth else set()
        if kinds == {dict}:
            fields = [from_json([(c or {}).get(key) for c in cells], depth - 1) for key in keys]
            with contextlib.suppress(*_NOT_CONVERTIBLE):
                return pa.StructArray.from_arrays(fields, list(keys), mask=missing)
        if kinds == {list}:
            offsets = np.cumsum([0, *(len(cell or ()) for cell in cells)], dtype=np.int32)
            items = from_json([item for cell in cells for item in cell or ()], depth - 1)
            return pa.ListArray.from_arrays(from_numpy(offsets), items, mask=missing)
    texts = [c if isinstance(c, str) else json.dumps(c, ensure_ascii=False) for c in cells]
    rows = from_numpy(np.arange(len(cells)), missing=np.array([cell is None for cell in cells]))
    return from_strings(texts).take(rows).cast(pa.string())


def _builtin(value: Any) -> Any:
    """Arrays and tensors of any element type as lists, and pandas' NaN for "missing" as None."""
    if isinstance(value, float) and value != value:
        return None
    if isinstance(value, list | tuple):
        return [item.tolist() if hasattr(item, "tolist") else item for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def from_columns(columns: Mapping[Any, Any]) -> pa.Table:
    try:
        arrays = {str(name): from_objects(values) for name, values in columns.items()}
    except TypeError as error:
        raise InputError(f"Each entry of a dict must be a column of values: {error}.") from error
    if len(set(map(len, arrays.values()))) > 1:
        lengths = listing(f"{quoted(name)} has {len(array):,}" for name, array in arrays.items())
        raise InputError(f"The columns need the same number of rows, but {lengths}.")
    return pa.table(arrays)


def from_pandas(data: Any) -> pa.Table | pa.Array | pa.ChunkedArray:
    """A frame as a table, in which the index is a column that is never a dimension."""
    if data.ndim == 1:
        return from_objects(data)
    labels = [str(name) for name in data.columns]
    arrays = [from_objects(series) for _, series in data.items()]
    index = []
    for level, name in enumerate(data.index.names):
        label = ("index" if level == 0 else f"level_{level}") if name is None else str(name)
        if label not in labels:
            index.append(label)
            arrays.append(from_objects(data.index.get_level_values(level)))
    metadata = {"pandas": json.dumps({"index_columns": index, "columns": []})}
    return pa.Table.from_arrays(arrays, [*labels, *index], metadata=metadata)
