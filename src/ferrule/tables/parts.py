"""A part is one file, or one table in memory. A source's rows run through its parts."""

import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import IO, Literal, NamedTuple

import pyarrow as pa

from ferrule.errors import ClosedError, FerruleError, InputError
from ferrule.tables.buffers import Values, is_text, plain_type, without_views
from ferrule.tables.limits import SAMPLE_ROWS, SPILL_AFTER
from ferrule.tables.location import Location
from ferrule.tables.wording import reading

KeptBatch = Callable[[], pa.RecordBatch]
# How a text file's column is typed: by its values; only if that loses none of the spelling;
# as an id, which is an integer or text; or not at all.
Typing = Literal["values", "faithful", "id", "text"]


class NoRowsError(InputError):
    """An input is empty, and does not say how wide its vectors would be."""


class RawRows(NamedTuple):
    """A local file that holds the rows as they lie in memory, from byte `offset` on."""

    file: Location
    offset: int

    def read(self, offset: int, into: Values) -> None:
        with reading(self.file.name), self.file.open() as handle:
            handle.seek(self.offset + offset)
            if handle.readinto(into) < len(into):
                raise EOFError("it ends early")


class Part(ABC):
    """Rows in groups, each of which can be read without those before it."""

    name: str
    schema: pa.Schema  # For a text file, what its first rows suggest.
    origin: Location | None = None  # The file, if `read` goes back to it.
    raw: RawRows | None = None
    owner: Location | None = None  # The file or data set that it came from.
    bare = False  # A matrix file, shown as a table with one column.
    counted = True  # Whether `groups` is known without a full pass.
    borrowed = False  # Whether `read` gives views of a table in memory, at no cost.
    reads_fields = False  # Whether `read` takes "a.b", and gives the struct `a` with that field.
    textual = False  # Whether types are guessed from text, so that numbers are read as float64.
    decimal = "."
    label: str | None = None  # The column that identifies rows, if the format says so.
    _groups: list[int]
    _sample: pa.RecordBatch = None  # A text file parses its first rows when it is opened.

    def groups(self) -> list[int]:
        """The row number at which each group begins, and then the number of rows."""
        return self._groups

    @abstractmethod
    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        """The columns as stored, for rows `start` to `stop`, at most `step` rows at a time."""

    def scan(self, columns: Sequence[str], step: int) -> Iterator[pa.RecordBatch]:
        """Every row from the first on, for a reader that may soon stop."""
        return self.read(columns, 0, self.groups()[-1], step)

    def sample(self, columns: Sequence[str]) -> pa.RecordBatch | None:
        """The first few rows."""
        if self._sample is not None:
            return self._sample.select(columns)
        return next(self.scan(columns, SAMPLE_ROWS), None)

    def types(self, columns: Sequence[str], how: Sequence[Typing]) -> list[pa.DataType]:
        """Types that hold all rows."""
        return [self.schema.field(name).type for name in columns]

    def convert(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        return array if array.type == kind else array.cast(kind)


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A type for a column that has one type in some rows and another in the rest."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    kinds = [without_views(plain_type(kind)) for kind in (first, second)]
    try:
        schemas = [pa.schema([("column", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        if any(map(is_text, kinds)) and not any(map(pa.types.is_nested, kinds)):
            return pa.large_string()
        return None


def window(
    batch: pa.RecordBatch, first: int, start: int, stop: int, step: int
) -> Iterator[pa.RecordBatch]:
    """Rows `start` to `stop`, as far as they lie in a batch that begins at row `first`."""
    end = min(stop - first, batch.num_rows)
    for offset in range(max(start - first, 0), end, step):
        yield batch.slice(offset, min(step, end - offset))


def overlapping(groups: Sequence[int], start: int, stop: int) -> list[int]:
    """The groups that hold any of the rows `start` to `stop`."""
    found = range(bisect_right(groups, start) - 1, min(bisect_left(groups, stop), len(groups) - 1))
    return [index for index in found if groups[index + 1] > groups[index]]


class MemoryPart(Part):
    borrowed = True

    def __init__(self, table: pa.Table, name: str) -> None:
        self.name = name
        self.schema = table.schema
        self._batches = [batch for batch in table.to_batches() if batch.num_rows]
        self._groups = list(accumulate((batch.num_rows for batch in self._batches), initial=0))

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        for index in overlapping(self._groups, start, stop):
            batch = self._batches[index].select(columns)
            yield from window(batch, self._groups[index], start, stop, step)


class Spill:
    """Keeps batches: the first few in memory, and the rest in a nameless temporary file."""

    def __init__(self) -> None:
        self._room = SPILL_AFTER
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def keep(self, batch: pa.RecordBatch) -> KeptBatch:
        with self._lock:
            self._room -= batch.nbytes
            if self._room >= 0:
                return lambda: batch
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="ferrule-")  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                offset = self._file.seek(0, 2)
                size = self._file.write(sink.getvalue())
                self._file.flush()
            except OSError as error:
                raise FerruleError(
                    f"Cannot keep rows in a temporary file: {error.strerror}. "
                    "Set TMPDIR to a folder with more room."
                ) from error
            return partial(self._load, offset, size)

    def _load(self, offset: int, size: int) -> pa.RecordBatch:
        with self._lock:
            if self._file is None or self._file.closed:
                raise ClosedError("The source was closed; open it again to read its rows.")
            self._file.seek(offset)
            data = self._file.read(size)
        return pa.ipc.open_stream(data).read_next_batch()

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()


class StreamPart(Part):
    """Rows that arrive once and in order. They are kept as they pass, to be read again."""

    counted = False

    def __init__(
        self, batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str, spill: Spill
    ) -> None:
        self.name = name
        self.schema = schema
        self._pending = iter(batches)
        self._spill = spill
        self._chunks: list[KeptBatch] = []
        self._groups = [0]
        self._failure: BaseException | None = None
        self._lock = threading.Lock()

    def _keep(self, batch: pa.RecordBatch) -> KeptBatch:
        return self._spill.keep(batch)

    def _advance(self) -> None:
        with self._lock:
            # A stream that failed looks finished afterwards, and would pass for a shorter one.
            if self._failure is not None:
                raise InputError(
                    f"Reading {self.name} failed earlier: {self._failure}"
                ) from self._failure
            try:
                with reading(self.name):
                    batch = next(self._pending, None)
                    if batch is None:
                        self.counted = True
                    elif batch.num_rows:
                        self._chunks.append(self._keep(batch))
                        self._groups.append(self._groups[-1] + batch.num_rows)
            except BaseException as error:
                self._failure = error
                raise

    def groups(self) -> list[int]:
        while not self.counted:
            self._advance()
        return self._groups

    def _select(self, index: int, columns: Sequence[str]) -> pa.RecordBatch:
        return self._chunks[index]().select(columns)

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        for index in overlapping(self.groups(), start, stop):
            yield from window(self._select(index, columns), self._groups[index], start, stop, step)

    def scan(self, columns: Sequence[str], step: int) -> Iterator[pa.RecordBatch]:
        index = 0
        while index < len(self._chunks) or not self.counted:
            if index == len(self._chunks):
                self._advance()
                continue
            batch = self._select(index, columns)
            yield from window(batch, 0, 0, batch.num_rows, step)
            index += 1
