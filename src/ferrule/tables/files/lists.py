"""Files that list ids or row numbers, and hold no vectors."""

import contextlib
import io
import os
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import Values
from ferrule.tables.files import open_item
from ferrule.tables.files.paths import Expansion
from ferrule.tables.location import Location
from ferrule.tables.parts import Part, Spill
from ferrule.tables.spec import Listing
from ferrule.tables.stores import locate
from ferrule.tables.wording import reading

Chooser = Callable[[Part], Sequence[str]]


def read_array(file: Location) -> Values:
    with reading(file.name):
        try:
            return np.asarray(np.load(io.BytesIO(file.read(file.size))))
        except ValueError:
            raise InputError(f"{file.name} is not a .npy file of numbers or text.") from None


def read_columns(
    path: str | os.PathLike[str],
    choose: Chooser,
    encoding: str | None = None,
    separator: str | None = None,
) -> list[pa.Table]:
    """The columns that `choose` names, spelled as ids are: a table for each file that has rows."""
    spec, tables = Listing(path, encoding=encoding, separator=separator), []
    with contextlib.closing(Spill()) as spill:
        for item in Expansion([locate(path)]).items:
            parts = open_item(item, spec, spill)
            tables += [_read(part, choose) for part in parts] if isinstance(parts, list) else []
    return [table for table in tables if table.num_rows]


def _read(part: Part, choose: Chooser) -> pa.Table:
    with reading(part.name):
        if not (rows := part.groups()[-1]):
            return pa.table({})
        names = list(choose(part))
        schema = pa.schema(zip(names, part.types(names, ["id"] * len(names)), strict=True))
        batches = []
        for batch in part.read(names, 0, rows, rows):
            columns = zip(batch.columns, schema.types, strict=True)
            copies = [pa.concat_arrays([part.convert(*column)]) for column in columns]
            batches.append(pa.RecordBatch.from_arrays(copies, schema=schema))
        return pa.Table.from_batches(batches, schema)
