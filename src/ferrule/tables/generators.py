"""Rows that an iterator hands out in batches."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import from_numpy
from ferrule.tables.frames import from_columns, from_pandas
from ferrule.tables.matrices import element_type, matrix_shape
from ferrule.tables.parts import NoRowsError, Spill, StreamPart, common_type
from ferrule.tables.source import MATRIX_COLUMN
from ferrule.tables.wording import names, printable


def stream_of(items: Iterator[Any], name: str) -> StreamPart:
    """The first batch with rows decides the columns and their types."""
    tables = (_as_table(item, f"{name}: batch {at}") for at, item in enumerate(items))
    first = next(filter(len, tables), None)
    if first is None:
        raise NoRowsError(f"{name.capitalize()} has no rows, or was read to its end before.")
    fitted = (_fitted(table, first.schema, name) for table in chain([first], filter(len, tables)))
    batches = (batch for table in fitted for batch in table.to_batches())
    return StreamPart(batches, first.schema, name, Spill())


def _as_table(item: Any, place: str) -> pa.Table:
    if isinstance(item, str | os.PathLike):
        raise InputError(f"{place} is a path. Pass paths as a list, such as sorted(paths).")
    if type(item).__module__.partition(".")[0] == "pandas" and item.ndim == 2:
        return _copied(from_pandas(item))
    if isinstance(item, Mapping):
        return _copied(from_columns(item))
    try:
        if hasattr(item, "__arrow_c_stream__") or hasattr(item, "__arrow_c_array__"):
            return pa.table(item)
        matrix = np.asarray(item)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{place} is neither a table nor a matrix: {printable(str(error))}"
        ) from error
    rows = matrix.astype(element_type(matrix.dtype, place)).reshape(
        matrix_shape(matrix.shape, place)
    )
    return pa.Table.from_arrays([from_numpy(rows)], [MATRIX_COLUMN])


def _copied(table: pa.Table) -> pa.Table:
    """Its columns may be views of arrays that the generator fills again."""
    columns = [
        pa.concat_arrays(column.chunks) if len(table) else column for column in table.columns
    ]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _fitted(table: pa.Table, schema: pa.Schema, name: str) -> pa.Table:
    if table.schema.equals(schema):
        return table
    if sorted(table.schema.names) != sorted(schema.names):
        raise InputError(
            f"{name}: a batch has the columns {names(table.schema.names)}, but the first has "
            f"{names(schema.names)}. Give all the same columns."
        )
    table = table.select(schema.names)
    for field, kind in zip(schema, table.schema.types, strict=True):
        if common_type(field.type, kind) != field.type:
            raise InputError(
                f"{name}: column {field.name!r} is {kind} in a batch, but {field.type} in the "
                "first. Give it one type in all."
            )
    return table.cast(schema)
