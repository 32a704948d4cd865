"""`--ids FILE`: a table that has the id column, a text file with an id a line, or a .npy vector."""

from typing import Any

import pyarrow as pa

from ferrule.tables import Vectors
from ferrule.tables.columns import find
from ferrule.tables.files.lists import read_array, read_columns
from ferrule.tables.files.text import Text
from ferrule.tables.stores import locate
from ferrule.tables.wording import reading


def read_ids(spec: Vectors, column: str) -> Any:
    path, encoding = spec.source, spec.encoding
    file = locate(path)
    with reading(file.name):
        if file.suffix == ".npy":
            return read_array(file).ravel()
        if file.suffix in (".txt", ""):
            lines = "".join(Text(file, encoding).pieces()).replace("\r", "\n").split("\n")
            return [line for line in map(str.strip, lines) if line]
    tables = read_columns(
        path, lambda part: [find(column, part.schema.names, part.name)], encoding, spec.separator
    )
    return pa.concat_tables(tables, promote_options="permissive").column(0) if tables else []
