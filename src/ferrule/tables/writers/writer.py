"""`open_writer`: pick the format, and encode on a thread while the caller computes."""

import contextlib
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa

from ferrule.errors import ClosedError, InputError
from ferrule.tables.buffers import from_numpy
from ferrule.tables.location import Location
from ferrule.tables.source import MATRIX_COLUMN
from ferrule.tables.stores import locate
from ferrule.tables.wording import redacted
from ferrule.tables.writers.encoder import Encoder, Options
from ferrule.tables.writers.target import Inputs, Target, open_target, publish, writing

_ENCODERS = {
    ".parquet": ("columnar", "ParquetEncoder"),
    ".pq": ("columnar", "ParquetEncoder"),
    ".arrow": ("columnar", "ArrowEncoder"),
    ".feather": ("columnar", "ArrowEncoder"),
    ".ipc": ("columnar", "ArrowEncoder"),
    ".csv": ("text", "CsvEncoder"),
    ".tsv": ("text", "TsvEncoder"),
    ".jsonl": ("text", "JsonLinesEncoder"),
    ".ndjson": ("text", "JsonLinesEncoder"),
    ".json": ("text", "JsonEncoder"),
    ".ivecs": ("matrices", "IvecsEncoder"),
    ".ibin": ("matrices", "IbinEncoder"),
    ".npy": ("matrices", "NpyEncoder"),
}
_BACKLOG = 256 << 20


class Writer:
    """Takes tables of one schema. Leaving its `with` block without an error completes the file."""

    def __init__(
        self,
        encoder: type[Encoder],
        target: Target | IO[bytes],
        *,
        deferred: bool = False,
        raw: bool = False,
        queries: int | None = None,
    ) -> None:
        """A `deferred` target is left for its owner to publish."""
        self._target = target if isinstance(target, Target) else None
        self._name = target.name if isinstance(target, Target) else "the output"
        file = target.file if isinstance(target, Target) else target
        self._encoder = encoder(file, Options(self._name, raw, queries))
        self._deferred = deferred
        self._schema: pa.Schema | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ferrule-write")
        self._pending: deque[tuple[Future[None], int]] = deque()
        self._failure: BaseException | None = None
        self._closed = False

    @property
    def notices(self) -> list[str]:
        """What the user should be told about the output. Complete once the writer is closed."""
        return self._encoder.notices()

    def write(self, rows: Any, *, wait: bool = False) -> None:
        """Add a table, a record batch or a NumPy matrix, which must not change afterwards.

        With `wait`, for rows that are quicker to make than to write, no backlog builds up.
        """
        if self._closed:
            raise ClosedError(f"Cannot write to {self._name}: its writer is closed.")
        if isinstance(rows, np.ndarray):
            rows = pa.Table.from_arrays([from_numpy(rows)], [MATRIX_COLUMN])
        table = pa.Table.from_batches([rows]) if isinstance(rows, pa.RecordBatch) else rows
        if self._schema is None:
            self._run(self._encoder.begin, table.schema)
            self._schema = table.schema
        elif not table.schema.equals(self._schema):
            raise InputError(f"Cannot write {self._name}: the columns changed between batches.")
        if self._target is None:
            self._run(self._encoder.write, table)  # A pipe's reader sets the pace.
            return
        done = self._thread.submit(self._run, self._encoder.write, table)
        self._pending.append((done, table.get_total_buffer_size()))
        most = 0 if wait else _BACKLOG
        while self._pending and (self._pending[0][0].done() or self._backlog() > most):
            self._pending.popleft()[0].result()

    def _backlog(self) -> int:
        # The newest table does not count, so that even a huge one is written in the background.
        return sum(size for _, size in self._pending) - self._pending[-1][1]

    def _run(self, step: Any, *arguments: Any) -> None:
        if self._failure is not None:
            raise self._failure
        try:
            with writing(self._name):
                step(*arguments)
        except BaseException as error:
            self._failure = error
            raise

    def close(self) -> None:
        """Complete the file and give it its name."""
        if self._closed:
            if self._deferred and self._failure is not None:
                raise self._failure
            return
        try:
            if self._schema is None:
                self._run(self._encoder.begin, pa.schema([]))
            self._thread.shutdown()
            self._run(self._encoder.finish)
            if self._target is not None and self._deferred:
                self._run(self._target.complete)
            elif self._target is not None:
                with self._target:
                    publish([self._target])
        except BaseException:
            self.abort()
            raise
        self._closed = True

    def abort(self) -> None:
        """Leave no file behind, and an earlier file of that name as it was."""
        if self._closed:
            return
        self._closed = True
        try:
            self._thread.shutdown(cancel_futures=True)
            with contextlib.suppress(Exception):
                self._encoder.abandon()
        finally:
            if self._target is not None:
                self._target.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()


def open_writer(
    path: str | os.PathLike[str] | Location | IO[bytes],
    *,
    inputs: Inputs = (),
    raw: bool = False,
    queries: int | None = None,
) -> Writer:
    """A writer for the format that the extension names, or of CSV to an open binary stream.

    It refuses to replace any of `inputs`. `raw` leaves text that looks like a formula as it is.
    `queries` is the number of rows of a ground-truth file, for when the last have no neighbours.
    """
    if not isinstance(path, str | os.PathLike | Location):
        return Writer(_encoder(".csv"), path, raw=raw, queries=queries)
    location = locate(path, "write")
    return Writer(encoder_for(location), open_target(location, inputs), raw=raw, queries=queries)


def writes_cells(path: str | os.PathLike[str] | None) -> bool:
    """Whether the output is CSV or TSV, to which text needs no type. None is a pipe."""
    suffix = os.path.splitext(redacted(os.fspath(path or "")))[1].lower()
    return suffix in ("", ".csv", ".tsv")


def encoder_for(location: Location) -> type[Encoder]:
    suffix, path = location.suffix, location.path
    if not suffix and location.is_local and os.path.exists(path) and not os.path.isfile(path):
        suffix = ".csv"  # Such as /dev/stdout.
    if suffix not in _ENCODERS:
        raise InputError(
            f"Cannot write {location.name}: the extension picks the format, and must be one of "
            f"{', '.join(_ENCODERS)}."
        )
    return _encoder(suffix)


def _encoder(suffix: str) -> type[Encoder]:
    module, name = _ENCODERS[suffix]
    encoder: type[Encoder] = getattr(import_module(f"ferrule.tables.writers.{module}"), name)
    return encoder
