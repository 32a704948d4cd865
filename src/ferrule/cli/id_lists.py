"""`--ids FILE`: a table that has the id column, a text file with an id a line, or a .npy vector."""

import io
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.columns import find
from ferrule.tables.files import _open_part
from ferrule.tables.parts import NoRowsError, Spill
from ferrule.tables.spec import Vectors
from ferrule.tables.stores import locate
from ferrule.tables.wording import reading


def read_ids(path: str, column: str, encoding: str | None) -> Any:
    file = locate(path)
    with reading(file.name):
        if file.suffix == ".npy":
            return np.load(io.BytesIO(file.read(file.size))).ravel()
        if file.suffix in (".txt", ""):
            try:
                lines = io.TextIOWrapper(io.BytesIO(file.read(file.size)), encoding or "utf-8-sig")
                return [line for line in map(str.strip, lines) if line]
            except UnicodeError:
                raise InputError(
                    f"{file.name} is not {encoding or 'UTF-8'} text. Give its --encoding."
                ) from None
        spill = Spill()
        try:
            part = _open_part(file, Vectors(path, encoding=encoding), spill)
            rows = part.groups()[-1]
            name = find(column, part.schema.names, file.name)
            (kind,) = part.types([name], ["id"])
            cells = [batch.column(0) for batch in part.read([name], 0, rows, max(rows, 1))]
            return pa.chunked_array(
                [pa.concat_arrays([part.convert(c, kind)]) for c in cells], kind
            )
        except NoRowsError:
            return []
        finally:
            spill.close()
