"""`--ids FILE`: a table that has the id column, a text file with an id a line, or a .npy vector."""

import io
from typing import Any

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.columns import find
from ferrule.tables.files.lists import read_array, read_columns
from ferrule.tables.stores import locate
from ferrule.tables.wording import reading


def read_ids(path: str, column: str, encoding: str | None) -> Any:
    file = locate(path)
    with reading(file.name):
        if file.suffix == ".npy":
            return read_array(file).ravel()
        if file.suffix in (".txt", ""):
            try:
                lines = io.TextIOWrapper(io.BytesIO(file.read(file.size)), encoding or "utf-8-sig")
                return [line for line in map(str.strip, lines) if line]
            except UnicodeError:
                raise InputError(
                    f"{file.name} is not {encoding or 'UTF-8'} text. Give its --encoding."
                ) from None
    tables = read_columns(path, lambda part: [find(column, part.schema.names, part.name)], encoding)
    return pa.concat_tables(tables, promote_options="permissive").column(0) if tables else []
