"""What the algorithms see of any input."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.protocols.cudf import DeviceColumns
from ferrule.tables.buffers import Values, from_numpy
from ferrule.tables.limits import BATCH_BYTES
from ferrule.tables.location import Location
from ferrule.tables.parts import RawRows
from ferrule.tables.wording import quoted

MATRIX_COLUMN = "vector"  # What the rows of a bare matrix are called where a table is needed.


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows, from row number `start`, as a C-contiguous matrix that may be read-only.

    `unreadable` holds the sorted offsets of rows that could not be read; their values are zeros.
    `cause` completes the sentence "row N ..." for the first of them.
    """

    start: int
    values: Values
    unreadable: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    cause: str | None = None


def evened(batches: Iterable[Batch], least_bytes: int) -> Iterator[Batch]:
    """The same rows, with each batch under `least_bytes` joined to those that follow it."""
    run, size = [], 0
    for batch in batches:
        run.append(batch)
        if (size := size + batch.values.nbytes) >= least_bytes:
            batch, run, size = _joined(run), [], 0
            yield batch
    if size:
        yield _joined(run)


def _joined(run: Sequence[Batch]) -> Batch:
    if len(run) == 1:
        return run[0]
    start, values = run[0].start, np.concatenate([batch.values for batch in run])
    unreadable = np.concatenate([batch.unreadable + (batch.start - start) for batch in run])
    cause = next((batch.cause for batch in run if len(batch.unreadable)), None)
    return Batch(start, values, unreadable, cause)


class Source(ABC):
    """An open input. The defaults are those of a bare matrix, which has no columns."""

    name: str
    width: int
    dtype: np.dtype[Any]
    skip_invalid: bool = False
    packed = False  # Whether the vectors are bits, eight to a value.
    textual: bool = False  # Whether the columns' types are only guessed from text.
    columns_used: tuple[str, ...] = ()
    files: tuple[Location, ...] = ()
    first_row = 0  # Of a block of another source: the number that its row 0 has there.
    partition_columns: tuple[str, ...] = ()  # Those that only the names of folders give.
    remote = False  # Whether rows are fetched from an object store.
    keep: tuple[str, ...] = ()  # The columns that travel into results.
    id_name: str | None = None
    resident: Any = None  # What to give `stream.borrow`, if the vectors are on a device.
    dims: int | None = None  # How many of the `resident` values of each row are used.
    any_width = False  # There are no rows to tell the width, so `width` is a stand-in.
    on_card = False  # Whether it is a table in device memory, which `batches` copies to the host.
    _holders = 1

    @property
    def rows(self) -> int | None:
        """All rows, invalid ones included; None if only a full pass can tell."""
        return self.count_rows()

    @abstractmethod
    def count_rows(self) -> int: ...

    @abstractmethod
    def batches(self, max_bytes: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """Rows `start` to `stop` in order, in batches of one row or more, up to `max_bytes`."""

    def unordered_batches(self, max_bytes: int) -> Iterator[Batch]:
        """Every row once, in batches as they become ready: the fastest way to fill a matrix."""
        return self.batches(max_bytes)

    @property
    def matrix(self) -> Values | None:
        """All rows as one C-contiguous matrix, if that needs no copy and no row is unreadable."""
        return None

    @property
    def raw(self) -> RawRows | None:
        """Where all rows lie in one file, if they need no decoding."""
        return None

    @property
    def schema(self) -> pa.Schema | None:
        return None

    def device_columns(self) -> DeviceColumns | None:
        """Where the vectors of a table on a card are, if kernels can read them as they are."""
        return None

    def require_width(self) -> None:
        """For a call whose result has a width even without rows."""
        if self.any_width:
            raise InputError(f"{self.name} has no rows, so the width of its vectors is unknown.")

    def boundaries(self) -> list[int]:
        """The row numbers at which files and row groups begin: the cheap places to start."""
        return [0]

    def rows_by_file(self) -> list[tuple[Location, int]]:
        """The files that hold the rows, in order, each with its count."""
        return []

    def align(self, columns: Sequence[str]) -> None:  # noqa: B027 - a matrix has no names
        """If the dimensions are these columns in another order, read them in this one."""

    def ids(self) -> pa.ChunkedArray | None:
        return None

    def column(self, name: str) -> pa.ChunkedArray:
        raise InputError(
            f"{self.name} is a bare matrix and has no column {quoted(name)}. "
            "Put the vectors in a table to use other columns with them."
        )

    def verbatim(self, name: str, as_text: bool = False) -> pa.ChunkedArray:
        """A column for an output, in a type that keeps its cells as they were written.

        `as_text` says that the output is CSV or the like, so that a CSV file's cells need no type.
        """
        return self.column(name)

    def kept(
        self, names: Sequence[str] | None = None, as_text: bool = False
    ) -> dict[str, pa.ChunkedArray]:
        """These columns, or else those of `keep`, ready for taking rows from."""
        columns = {}
        for name in self.keep if names is None else names:
            # A result has the id already, under this very name.
            if name != "id" or self.column(name) is not self.ids():
                # Taking from many chunks would join them again for every batch.
                table = pa.Table.from_arrays([self.verbatim(name, as_text)], [name])
                if table.get_total_buffer_size() >= 1 << 31:  # Too much for one chunk's offsets.
                    kind = table.schema.types[0]
                    large = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
                    table = table.cast(pa.schema([(name, large.get(kind, kind))]))
                columns[name] = table.combine_chunks().column(0)
        return columns

    def filter_columns(self) -> list[str]:
        """The columns that a filter's expression may test."""
        raise InputError(
            f"where: {self.name} is a bare matrix, so an expression has no columns to test. "
            "Pass a boolean mask."
        )

    def filter_memo(self, name: str) -> dict[str, Any] | None:
        """Where filters may keep what they derive from a column, if it outlasts a call."""
        return None

    def table_batches(self, as_text: bool = False) -> Iterator[pa.RecordBatch]:
        """Every row with all its columns, typed as by `verbatim`; at least one batch."""
        empty = [Batch(0, np.empty((0, self.width), self.dtype))]
        for batch in self.batches(BATCH_BYTES) if self.count_rows() else empty:
            yield pa.RecordBatch.from_arrays([from_numpy(batch.values)], [MATRIX_COLUMN])

    def invalid_row(self, row: int, cause: str) -> InputError:
        """The error for a row. `cause` completes "row N ...", as in "holds NaN"."""
        return InputError(
            f"{self._place(row)} {cause}. Fix it, or leave such rows out with "
            'vectors(..., invalid="skip") or --skip-invalid.'
        )

    def _place(self, row: int) -> str:
        return f"{self.name}: row {row}"

    def _span(self, start: int, stop: int | None) -> tuple[int, int]:
        rows = self.count_rows()
        return max(start, 0), rows if stop is None else min(stop, rows)

    def _step(self, max_bytes: int) -> int:
        return max(1, max_bytes // (self.width * self.dtype.itemsize))

    def hold(self) -> Self:
        """Add an owner. The source stays open until each owner has closed it."""
        self._holders += 1
        return self

    def close(self) -> None:
        self._holders -= 1
        if self._holders == 0:
            self._release()

    def _release(self) -> None:  # noqa: B027 - most sources hold nothing
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
