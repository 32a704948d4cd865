"""What the colours of a map stand for: a column's values."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.tables.wording import printable, quoted

MOST_NAMED = 12
_MOST_CHARACTERS = 32


def shortened(text: str, most: int = _MOST_CHARACTERS) -> str:
    # Persian, Indic scripts and emoji are spelled with the two invisible joiners.
    pieces = re.split("([\u200c\u200d])", text[: most + 1])
    text = "".join(piece if at % 2 else printable(piece) for at, piece in enumerate(pieces))
    return text if len(text) <= most else text[: most - 3] + "..."


@dataclass(frozen=True)
class Colors:
    """A value for each row. `kind` says what it is:

    - "scale": a number, NaN where there is none. "dates" are numbers of days since 1970.
    - "names": an index into `names`, or -1 for the rows that `rest` names.
    """

    kind: str
    values: HostArray
    title: str = ""
    names: tuple[str, ...] = ()
    rest: str = ""

    @classmethod
    def of_column(cls, name: str, column: pa.ChunkedArray) -> "Colors":
        """Dates, and numbers with many values, get a scale. The rest are named, commonest first."""
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        kind, title = column.type, shortened(name)
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            times = column.to_numpy()
            return cls("dates", (times - np.datetime64(0, "D")) / np.timedelta64(1, "D"), title)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_integer(kind):
            numbers = column.cast(pa.float64(), safe=False)
            if pc.count_distinct(numbers).as_py() > MOST_NAMED:
                return cls("scale", numbers.to_numpy(), title)
        try:
            return cls._of_names(title, column.cast(pa.large_string()))
        except pa.ArrowException:
            raise InputError(
                f"--color: column {quoted(name)} holds {printable(str(kind))}. "
                "Choose a column of text, numbers, dates or flags."
            ) from None

    @classmethod
    def _of_names(cls, title: str, text: pa.ChunkedArray) -> "Colors":
        counts = pc.value_counts(text.drop_null())
        order = np.argsort(-counts.field("counts").to_numpy(), kind="stable")[:MOST_NAMED]
        named = counts.field("values").take(order)
        values = pc.index_in(text, value_set=named).fill_null(-1).to_numpy()
        others = [f"{len(counts) - len(named):,} more"] * (len(counts) > len(named))
        rest = " or ".join(others + ["missing"] * (text.null_count > 0))
        names = tuple(shortened(name) or '""' for name in named.to_pylist())
        return cls("names", values, title, names, rest and f"({rest})")
