"""A column as the text that names rows."""

import pyarrow as pa
import pyarrow.compute as pc

from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.tables import Source, take
from ferrule.tables.wording import printable, quoted

_MOST_CHARACTERS = 1000


def label_column(source: Source, name: str) -> pa.ChunkedArray:
    if not isinstance(name, str):
        raise InputError(f"label is a {type(name).__name__}, but must be the name of a column.")
    column = source.verbatim(name, as_text=True)
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        raise InputError(
            f"`label` (--label): column {quoted(name)} holds {printable(str(column.type))}. "
            "Choose a column of text, numbers or dates."
        ) from None


def lines_at(column: pa.ChunkedArray, rows: HostArray) -> list[str]:
    """The beginning of each of these cells, on one line. A null is empty."""
    cells = take(column, rows)
    if pa.types.is_large_string(cells.type):
        cells = pc.utf8_slice_codeunits(pc.utf8_ltrim_whitespace(cells), 0, _MOST_CHARACTERS)
    return ["" if cell is None else " ".join(str(cell).split()) for cell in cells.to_pylist()]
