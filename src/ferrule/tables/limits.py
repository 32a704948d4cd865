"""The largest input that is accepted, and how much memory reading may hold."""

from ferrule.errors import InputError

MAX_WIDTH = 65_536
MAX_COLUMNS = MAX_WIDTH + 1024  # Of a text file: the dimensions, and room for others.
MAX_CELL = 16 << 20
MAX_RECORD = 64 << 20  # One row of a text file, all cells together.

SAMPLE_ROWS = 64  # Enough to tell a column's usual length, or that it counts upwards.
BATCH_BYTES = 8 << 20  # Larger batches decode more slowly: their memory has to be faulted in.
READ_AHEAD = 512 << 20
SPILL_AFTER = 64 << 20


def check_width(width: int, name: str) -> None:
    if width < 1:
        raise InputError(f"{name}: the vectors are empty; each needs at least one value.")
    if width > MAX_WIDTH:
        raise InputError(
            f"{name}: the vectors have {width:,} values, and the limit is {MAX_WIDTH:,}. "
            "Each row must be one vector: transpose the data if each column is one."
        )


def used_width(width: int, dims: int | None, name: str) -> int:
    if dims is not None and dims > width:
        raise InputError(
            f"`dims` (--dims) is {dims:,}, but the vectors of {name} have only {width:,} values."
        )
    return dims or width


def long_cell(place: str) -> InputError:
    return InputError(
        f"{place} has a cell of more than {MAX_CELL >> 20} MiB, which is the limit for text. "
        "Look for a quote that is never closed, or save the data as Parquet."
    )


def long_record(place: str) -> InputError:
    return InputError(
        f"{place} begins a row of more than {MAX_RECORD >> 20} MiB, which is the limit for text "
        f"({MAX_CELL >> 20} MiB for a cell). Look for a quote or bracket that is never closed, or "
        "save the data as Parquet or with one row on each line."
    )


def check_columns(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {count:,} columns or more, and the limit for a vector's width is "
            f"{MAX_WIDTH:,}. Each row must be one vector: transpose the data if each column is one."
        )
