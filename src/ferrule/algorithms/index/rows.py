"""The rows that an index owns: on its device, or on the host if the device holds only codes."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrule.core.context import CallContext
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.sizing import fits, free_host_memory, require_memory
from ferrule.errors import InputError, OutOfMemoryError
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, Mask, RowIds, to_host
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.gather.pinned_rows import pinned_rows
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.common.validate import validate
from ferrule.runtime import Array, Stream
from ferrule.tables.matrices import MatrixSource, ResidentSource
from ferrule.tables.notices import warn

NAME = "the index"
MOST_APPROXIMATE_ROWS = 2**31 - 2**20  # kernels number rows in 32 bits, and pad them

_SHARE_OF_HOST_MEMORY, _PINNED_SHARE = 0.5, 0.25
_ELEMENTS_AT_ONCE = 1 << 22
_MOST_BYTES_WITH_ROOM = 512 << 20  # on a GPU, whose memory is dear and whose copies are quick


@dataclass(frozen=True, slots=True)
class StoredRows:
    """Every row as it was given, in its order. Skipped rows keep their place."""

    values: Array | HostArray
    metric: Metric
    valid: Mask | None  # None if no row was skipped
    columns: tuple[str, ...]  # the names of the dimensions, or of the one column of vectors
    lengths: Array | None = None  # by row, under cosine on a GPU
    room: Array | HostArray | None = None  # a longer matrix that begins with `values`

    @property
    def count(self) -> int:
        return self.values.shape[0]

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def on_device(self) -> Array:
        if not isinstance(self.values, Array):
            raise TypeError("these rows are on the host")
        return self.values

    @property
    def device_bytes(self) -> int:
        matrix = self.values if self.room is None else self.room
        return sum(part.nbytes for part in (matrix, self.lengths) if isinstance(part, Array))

    def valid_rows(self, start: int = 0, stop: int | None = None) -> RowIds:
        """The rows that were not skipped."""
        rows = np.arange(start, self.count if stop is None else stop, dtype=np.int32)
        return rows if self.valid is None else rows[self.valid[start:stop]]

    def queries(self, call: CallContext) -> ChunkLoader:
        """The call's input as queries for these rows."""
        asked = ChunkLoader(call, call.sources[0])
        asked.check_width(self.width, NAME)
        return asked

    def loader(self, call: CallContext) -> ChunkLoader:
        if isinstance(self.values, Array):
            return ChunkLoader(call, ResidentSource(self.values, NAME), Chunk(0, self.values))
        return ChunkLoader(call, MatrixSource(self.values, NAME))

    def distinct(self, stream: Stream) -> tuple[RowIds, RowIds]:
        """The first row of each group of identical rows, and each row's first (-1 if skipped)."""
        rows, first_of = self.valid_rows(), np.full(self.count, -1, np.int32)
        first_of[rows] = identical.find_identical(stream, self.on_device, rows)
        return rows[first_of[rows] == rows], first_of


def indexing(loader: ChunkLoader) -> str:
    """What a refusal says that the memory is too little for."""
    return f"index {loader.rows:,} rows of width {loader.width} (knn streams them instead)"


def check_row_count(loader: ChunkLoader) -> None:
    if loader.rows > MOST_APPROXIMATE_ROWS:
        raise InputError(
            f"{loader.source.name} has {loader.rows:,} rows, but an approximate index holds at "
            f"most {MOST_APPROXIMATE_ROWS:,}. Split them over several indexes."
        )


def own_rows(loader: ChunkLoader, metric: Metric, extra: int = 0) -> StoredRows:
    """Copies and validates a loader's rows on its device, if they fit beside `extra` bytes."""
    stream = loader.call.stream
    size = loader.rows * (loader.width * loader.dtype.itemsize + 8) + extra
    require_memory(loader.call, size, indexing(loader))
    borrowed, chunk = loader.whole is not None, loader.load()
    if borrowed:
        chunk = chunk._replace(values=stream.empty(chunk.values.shape, loader.dtype))
        stream.copy(chunk.values, loader.load().values)
    lengths = None
    for start in range(0, loader.rows, MOST_APPROXIMATE_ROWS):
        part = chunk.part(start, start + MOST_APPROXIMATE_ROWS)
        lengths, invalid = validate(stream, part.values, metric)
        loader.account_for(part, invalid)
    stream.synchronize()  # the caller may now change the source
    return _stored(loader, chunk.values, metric, lengths)


def own_rows_on_host(
    loader: ChunkLoader, metric: Metric, values: HostArray, at_once: int
) -> StoredRows:
    """Copies a loader's rows into `values`, validating them on the device `at_once` at a time."""
    stream = loader.call.stream
    with closing(loader.chunks(at_once)) as chunks:
        for chunk in chunks:
            loader.account_for(chunk, validate(stream, chunk.values, metric)[1])
            stream.copy(values[chunk.first : chunk.first + len(chunk.values)], chunk.values)
            loader.call.report("Reading", chunk.first + len(chunk.values), loader.rows)
    return _stored(loader, values, metric, None)


def _stored(
    loader: ChunkLoader, values: Array | HostArray, metric: Metric, lengths: Array | None
) -> StoredRows:
    loader.warn_of_skipped()
    valid = None
    if len(skipped := loader.skipped()):
        valid = np.ones(loader.rows, bool)
        valid[skipped] = False
    loader.source.require_width()
    return StoredRows(values, metric, valid, loader.source.columns_used, lengths)


def try_pinning(stream: Stream, shape: tuple[int, int], dtype: np.dtype[Any]) -> HostArray | None:
    """Room for rows that a GPU can fetch by itself, unless they would lock up too much memory."""
    size = shape[0] * shape[1] * dtype.itemsize
    if for_device(stream, cpu=False, gpu=True) and 0 < size <= free_host_memory() * _PINNED_SHARE:
        with suppress(OutOfMemoryError):
            return pinned_rows(stream, shape, dtype)
    return None


def host_matrix(stream: Stream | None, shape: tuple[int, int], dtype: np.dtype[Any]) -> HostArray:
    """Room for rows: in memory, or in an unnamed file if they would take most of it.

    `stream` is of the device that will fetch single rows from it, if any.
    """
    size = shape[0] * shape[1] * dtype.itemsize
    if size <= free_host_memory() * _SHARE_OF_HOST_MEMORY:
        pinned = None if stream is None else try_pinning(stream, shape, dtype)
        return np.empty(shape, dtype) if pinned is None else pinned
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error, not a crash
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def in_type_of(call: CallContext, rows: StoredRows, known: StoredRows) -> StoredRows:
    """`rows` in the element type of `known`, if that holds them exactly, or else in a wider one."""
    dtype, own = known.values.dtype, rows.values.dtype
    if own == dtype or not known.count:
        return rows
    values = to_host(call.stream, rows.values)
    with np.errstate(all="ignore"):
        same = (values.astype(dtype).astype(np.float64) == values.astype(np.float64)).all(axis=1)
        same |= known.metric.counts_bits  # between int8 and uint8, a cast keeps the bits
        if not same[slice(None) if rows.valid is None else rows.valid].all():
            dtype = _common_type([dtype, own])
            warn(
                f"add: these {own} rows cannot be held exactly as {known.values.dtype}, so {NAME} "
                f"now holds all rows as {dtype}. Convert rows first to keep it small.",
                RuntimeWarning,
            )
        values = values.astype(dtype)
    resident = isinstance(rows.values, Array)
    return replace(rows, values=call.stream.upload(values) if resident else values)


def _common_type(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return np.dtype(np.float32 if all(np.can_cast(d, np.float32) for d in dtypes) else np.float64)


def joined(
    call: CallContext, parts: Sequence[StoredRows], chosen: Mask | None = None, spare: bool = False
) -> StoredRows:
    """The rows of all parts, or the `chosen` ones, where the first part is. They have no `lengths`.

    If they fit, they go into the room behind the first part, which no search reads. Otherwise they
    get a new matrix: with `spare`, one that may have room for more.
    """
    stream, first = call.stream, parts[0]
    if len(parts) == 1 and chosen is None:
        return replace(first, lengths=None)
    count = sum(part.count for part in parts) if chosen is None else int(np.count_nonzero(chosen))
    dtype = _common_type(
        [part.values.dtype for part in parts if part.count] or [first.values.dtype]
    )
    room = first.room if chosen is None and first.values.dtype == dtype else None
    if not (in_place := room is not None and len(room) >= count):
        room = _room(call, first, count, dtype, spare)
    assert room is not None
    start = done = first.count * in_place
    for part in parts[in_place:]:
        own = None if chosen is None else chosen[start : start + part.count]
        done += _copy(stream, part.values, own, room[done:count])
        start += part.count
    valid = None
    if any(part.valid is not None for part in parts):
        flags = [np.ones(part.count, bool) if part.valid is None else part.valid for part in parts]
        valid = np.concatenate(flags)[slice(None) if chosen is None else chosen]
    return StoredRows(room[:count], first.metric, valid, first.columns, None, room)


def with_lengths(stream: Stream, rows: StoredRows) -> StoredRows:
    needed = rows.metric.normalises and for_device(stream, cpu=False, gpu=True)
    if needed and isinstance(rows.values, Array) and 0 < rows.count <= MOST_APPROXIMATE_ROWS:
        return replace(rows, lengths=validate(stream, rows.values, rows.metric)[0])
    return rows


def _room(
    call: CallContext, like: StoredRows, count: int, dtype: np.dtype[Any], spare: bool
) -> Array | HostArray:
    each, more = like.width * dtype.itemsize + 8, count + count // 4 * spare
    if not isinstance(like.values, Array):
        # Pinning takes far longer than copying, so it is done once between two builds.
        doubles = spare and 2 * count * each <= free_host_memory() * _PINNED_SHARE
        return host_matrix(call.stream, (2 * count if doubles else more, like.width), dtype)
    small = for_device(call.stream, cpu=True, gpu=count * each <= _MOST_BYTES_WITH_ROOM)
    if more > count and small and fits(call, 3 * more * each):
        count = more
    else:
        require_memory(call, count * each, f"copy {count:,} rows")
    return call.stream.empty((count, like.width), dtype)


def _copy(
    stream: Stream, values: Array | HostArray, chosen: Mask | None, target: Array | HostArray
) -> int:
    """Copies all or the `chosen` rows to the start of `target`, and returns how many."""
    direct = values.dtype == target.dtype and Array in (type(values), type(target))
    if direct and chosen is None and len(values):
        stream.copy(target[: len(values)], values)
        return len(values)
    rows = np.arange(len(values)) if chosen is None else np.flatnonzero(chosen)

    def copy(block: slice) -> None:
        piece: Array | HostArray
        if isinstance(values, Array):
            piece = gather_rows(stream, values, rows[block].astype(np.int32))
        else:
            piece = values[block if chosen is None else rows[block]]
        if not direct:
            with np.errstate(invalid="ignore"):
                piece = to_host(stream, piece).astype(target.dtype, copy=False)
        if isinstance(target, Array) or isinstance(piece, Array):
            stream.copy(target[block], piece)
        else:
            target[block] = piece

    blocks = row_blocks(len(rows), values.shape[1], _ELEMENTS_AT_ONCE)
    if Array in (type(values), type(target)):
        for block in blocks:
            copy(block)
    else:
        for_each_block(copy, blocks)
    return len(rows)
