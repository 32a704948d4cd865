"""Brings a source's rows to the device, whole or in chunks, and deals with its invalid rows."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.core.context import CallContext
from ferrule.core.notices import warn_of_skipped
from ferrule.errors import InputError, OutOfMemoryError
from ferrule.ops.common.arrays import HostArray, Mask, RowIds
from ferrule.ops.common.columns import matrix_of
from ferrule.ops.common.kernels import ceil_div, row_blocks
from ferrule.ops.common.metrics import why_invalid
from ferrule.runtime import Array, Stream
from ferrule.runtime.interop import device_matrix, first_columns
from ferrule.runtime.staging import Unread
from ferrule.tables import Batch, Source
from ferrule.tables.limits import BATCH_BYTES, check_width, used_width
from ferrule.tables.notices import warn
from ferrule.tables.packed import require_bytes
from ferrule.tables.parts import RawRows
from ferrule.tables.source import evened
from ferrule.tables.wording import reading

NONE: RowIds = np.empty(0, np.int32)
_BATCH_BYTES = 128 << 20
_LEAST_BATCH_BYTES = 256 << 10
_VIEW_BYTES = 512 << 20


class Chunk(NamedTuple):
    """Consecutive rows on the device. `cause` tells why the first `unreadable` one is so."""

    first: int
    values: Array
    unreadable: RowIds = NONE
    cause: str | None = None

    def chosen(self, mask: Mask | None) -> RowIds | None:
        """The rows that were read and that a mask over the whole source passes. None is all."""
        if mask is None and not len(self.unreadable):
            return None
        count = len(self.values)
        passed = np.ones(count, bool) if mask is None else mask[self.first :][:count].copy()
        passed[self.unreadable] = False
        return np.flatnonzero(passed).astype(np.int32)

    def unreadable_flags(self) -> NDArray[np.uint8]:
        flags = np.zeros(len(self.values), np.uint8)
        flags[self.unreadable] = 1
        return flags

    def part(self, start: int, stop: int) -> "Chunk":
        """Rows `start` to `stop` of this chunk."""
        if start == 0 and stop >= len(self.values):
            return self
        low, high = np.searchsorted(self.unreadable, [start, stop])
        unreadable = self.unreadable[low:high] - np.int32(start)
        cause = self.cause if low == 0 else None
        return Chunk(self.first + start, self.values[start:stop], unreadable, cause)


class ChunkLoader:
    """One source for the length of one call. `whole` is set once all its rows are on the device."""

    def __init__(
        self,
        call: CallContext,
        source: Source,
        whole: Chunk | None = None,
        *,
        any_width: bool = False,
    ) -> None:
        self.call, self.source, self._whole = call, source, whole
        self._skipped: list[NDArray[np.int64]] = []
        self._warned = False
        # On the CPU a matrix is used where it lies. It is borrowed only once a stream needs it.
        self.on_host = source.matrix if whole is None and call.device.kind == "cpu" else None
        if whole is None and source.on_card and call.device.kind == "cuda":
            self._whole = self._from_card()
        elif whole is None and source.resident is not None:
            self._hold(resident_matrix(source, call.stream))
        known = self.on_host if self._whole is None else self._whole.values
        if known is None:
            self.rows, self.width, self.dtype = source.count_rows(), source.width, source.dtype
        else:
            (self.rows, self.width), self.dtype = known.shape, known.dtype
            check_width(min(self.width, 1) if any_width else self.width, source.name)
        if source.packed:
            require_bytes(self.dtype, source.name)

    @property
    def whole(self) -> Chunk | None:
        if self._whole is None and self.on_host is not None:
            self._hold(self.call.stream.borrow(self.on_host))
        return self._whole

    @whole.setter
    def whole(self, chunk: Chunk | None) -> None:
        self._whole = chunk

    def _hold(self, lease: Array) -> None:
        self.call.on_close(lease.close)
        self._whole = Chunk(0, lease)

    def _from_card(self) -> Chunk | None:
        """The vectors of a table in device memory, unless they must pass through the host."""
        source, obstacle = self.source, "only the host can decode them"
        if (vectors := source.device_columns()) is not None:
            try:
                values, unreadable = matrix_of(self.call.stream, vectors)
            except OutOfMemoryError:
                obstacle = "a packed copy does not fit in memory"
            except InputError as error:
                raise InputError(f"{source.name}: {error}") from None
            else:
                self.call.on_close(values.close)
                if not len(unreadable) or source.skip_invalid:
                    return Chunk(0, values, unreadable)
                (first,) = source.batches(1, int(unreadable[0]), int(unreadable[0]) + 1)
                return Chunk(0, values, unreadable, first.cause)
        if source.count_rows():
            warn(f"the vectors of {source.name} pass through the host: {obstacle}", RuntimeWarning)
        return None

    @property
    def bytes_per_row(self) -> int:
        """What a row costs on the device. Rows that are there already cost nothing."""
        return self.width * self.dtype.itemsize if self.whole is None else 0

    def chunk_bytes(self, size: int) -> int:
        """The device memory that `chunks(size)` takes."""
        return self.bytes_per_row * (self.rows if size >= self.rows else 2 * size)

    def check_width(self, width: int, other: str) -> None:
        """Refuses these rows as queries for `other`, if its width differs."""
        if self.width != width:
            raise other_width(self.source.name, self.width, other, width)

    def load(self) -> Chunk:
        """All rows, which stay on the device for the rest of the call."""
        if self.whole is None:
            stream, done = self.call.stream, 0
            values = stream.empty((self.rows, self.width), self.dtype)
            unreadable: list[tuple[int, RowIds, str | None]] = []
            if (raw := self.source.raw) is not None:
                for rows_read in _read_raw(stream, raw, 0, values):
                    self.call.report("Reading", rows_read, self.rows)
                self.whole = Chunk(0, values)
                return self.whole
            with closing(self._batches(in_order=False)) as batches:
                for batch in batches:
                    count = len(batch.values)
                    part = values if count == self.rows else values[batch.start :][:count]
                    stream.copy(part, batch.values)
                    if len(batch.unreadable):
                        rows = (batch.start + batch.unreadable).astype(np.int32)
                        unreadable.append((batch.start, rows, batch.cause))
                    done += count
                    self.call.report("Reading", done, self.rows)
            if done < self.rows:
                raise _ended_early(done)
            self.whole = Chunk(0, values)
            if unreadable:
                _, parts, causes = zip(*sorted(unreadable), strict=True)
                self.whole = Chunk(0, values, np.concatenate(parts), causes[0])
        return self.whole

    def chunks(self, size: int) -> Generator[Chunk, None, None]:
        """All rows, `size` at a time. A chunk is valid until the next is asked for.

        Rows that do not fit in one chunk take two buffers: one fills while the other is used.
        """
        if self.whole is not None or size >= self.rows:
            whole = self.load()
            for start in range(0, self.rows, size):
                yield whole.part(start, start + size)
            return
        buffers = [self.call.stream.empty((size, self.width), self.dtype) for _ in range(2)]
        starts, matrix, raw = range(0, self.rows, size), self.source.matrix, self.source.raw
        with (
            self.call.stream.sibling() as stream,
            closing(self._batches(in_order=True)) as batches,
            # A matrix fills both buffers at once, so the copying threads never run dry.
            ThreadPoolExecutor(
                1 if matrix is None and raw is None else 2, "ferrule-upload"
            ) as uploader,
        ):
            filler = _Filler(stream, batches, matrix, raw)

            def fill(turn: int) -> Future[Chunk]:
                buffer = buffers[turn % 2][: self.rows - starts[turn]]
                return uploader.submit(filler.fill, starts[turn], buffer)

            try:
                coming = deque([fill(0), fill(1)])
                for turn in range(len(starts)):
                    yield coming.popleft().result()
                    if turn + 2 < len(starts):
                        coming.append(fill(turn + 2))
            finally:
                filler.cancelled.set()

    def views(self, most: int) -> Generator[Chunk, None, None]:
        """`chunks` of up to `most` rows that take no buffers: the CPU uses the source's batches."""
        if self.whole is not None:
            yield from self.chunks(most)
            return
        done = 0
        with closing(self._batches(in_order=True, size=BATCH_BYTES)) as batches:
            for batch in evened(batches, BATCH_BYTES // 2):
                count, unreadable = len(batch.values), batch.unreadable.astype(np.int32)
                values = np.require(batch.values, requirements="A")  # Dask's can be misaligned
                with closing(self.call.stream.borrow(values)) as lease:
                    whole = Chunk(done, lease, unreadable, batch.cause)
                    size = ceil_div(count, ceil_div(count, most))
                    for start in range(0, count, size):
                        yield whole.part(start, start + size)
                done += count
        if done < self.rows:
            raise _ended_early(done)

    def _batches(self, in_order: bool, size: int = _BATCH_BYTES) -> Generator[Batch, None, None]:
        source = self.source
        if (matrix := source.matrix) is not None:
            yield from (Batch(part.start, matrix[part]) for part in _views_of(matrix))
        else:
            limit = self.call.limit
            if source.remote and limit is not None:  # A source reads up to 64 batches ahead.
                size = min(max(limit // 128, _LEAST_BATCH_BYTES), size)
            yield from (source.batches if in_order else source.unordered_batches)(size)

    def account_for(self, chunk: Chunk, invalid: RowIds, mask: Mask | None = None) -> None:
        """Refuses or skips a chunk's `invalid` rows, and the unreadable ones that `mask` passes."""
        unreadable = chunk.unreadable
        if mask is not None:
            unreadable = unreadable[mask[chunk.first :][unreadable]]
        if not len(unreadable) and not len(invalid):
            return
        rows = np.union1d(unreadable, invalid).astype(np.int64)
        if self.source.skip_invalid:
            self._skipped.append(chunk.first + rows)
            return
        row = int(rows[0])
        if row not in unreadable:
            cause = why_invalid(self.call.stream.download(chunk.values[row : row + 1]))
        elif row == chunk.unreadable[0] and chunk.cause:
            cause = chunk.cause
        else:
            cause = "is null, holds a null or has another length"
        raise self.source.invalid_row(chunk.first + row, cause)

    def skipped(self) -> NDArray[np.int64]:
        return np.unique(np.concatenate([np.empty(0, np.int64), *self._skipped]))

    def warn_of_skipped(self) -> None:
        if self._skipped and not self._warned:
            self._warned = True
            warn_of_skipped(self.skipped() + self.source.first_row, self.source.name)


def resident_matrix(source: Source, stream: Stream) -> Array:
    """The vectors of a source that is on the stream's device."""
    whole = device_matrix(source.resident, stream=stream, column=source.columns_used or None)
    if source.dims in (None, whole.shape[1]):
        return whole
    with closing(whole):
        width = used_width(whole.shape[1], source.dims, source.name)
        return first_columns(whole, width, stream=stream)


def _views_of(matrix: HostArray) -> list[slice]:
    """Views cost no memory, and long copies keep more threads busy."""
    return row_blocks(len(matrix), matrix.shape[1] * matrix.itemsize, _VIEW_BYTES)


def _read_raw(stream: Stream, raw: RawRows, first: int, values: Array) -> Iterator[int]:
    """Fills `values` from row `first` on, with one copy on the host. Yields the rows done."""
    row_bytes = values.shape[1] * values.dtype.itemsize
    for span in row_blocks(len(values), row_bytes, _VIEW_BYTES):
        part = values[span]
        unread: Any = Unread(raw.read, (first + span.start) * row_bytes, part.nbytes)
        stream.copy(part, unread)
        with reading(raw.file.name):
            raw.file.verify()
        yield span.start + len(part)


def other_width(queries: str, width: int, rows: str, rows_width: int) -> InputError:
    return InputError(
        f"the queries ({queries}) have width {width}, but the rows of "
        f"{rows} have width {rows_width}. Both must come from the same model, "
        "and have the same `dims`."
    )


def _ended_early(rows: int) -> InputError:
    return InputError(
        f"the source ended after {rows:,} rows, sooner than it first said. "
        "Is another program writing to it?"
    )


class _Filler:
    """Fills chunks from a matrix, a raw file, or batches whose edges need not match theirs."""

    def __init__(
        self,
        stream: Stream,
        batches: Iterator[Batch],
        matrix: HostArray | None,
        raw: RawRows | None,
    ) -> None:
        self.stream, self.batches, self.matrix, self.raw = stream, batches, matrix, raw
        self.batch: Batch | None = None
        self.cancelled = threading.Event()

    def fill(self, first: int, values: Array) -> Chunk:
        if self.raw is not None:
            for _ in _read_raw(self.stream, self.raw, first, values):
                if self.cancelled.is_set():
                    break
            return Chunk(first, values)
        if self.matrix is not None:
            rows = self.matrix[first:][: len(values)]
            for part in takewhile(lambda _: not self.cancelled.is_set(), _views_of(rows)):
                self.stream.copy(values[part], rows[part])
            return Chunk(first, values)
        row, stop, unreadable, cause = first, first + len(values), [NONE], None
        while row < stop and not self.cancelled.is_set():
            batch = self.batch
            if batch is None or row == batch.start + len(batch.values):
                batch = self.batch = next(self.batches, None)
            if batch is None:
                raise _ended_early(row)
            low, high = row - batch.start, min(len(batch.values), stop - batch.start)
            self.stream.copy(values[row - first : row - first + high - low], batch.values[low:high])
            if len(batch.unreadable):
                own = batch.unreadable[(batch.unreadable >= low) & (batch.unreadable < high)]
                if len(own) and len(unreadable) == 1 and own[0] == batch.unreadable[0]:
                    cause = batch.cause
                unreadable += [(own + (batch.start - first)).astype(np.int32)] * (len(own) > 0)
            row += high - low
        return Chunk(first, values, np.concatenate(unreadable) if unreadable[1:] else NONE, cause)
