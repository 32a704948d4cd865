"""The rows that an index owns: on its device, or on the host if the device holds only codes."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ferrule.core.context import CallContext
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.sizing import require_memory
from ferrule.errors import InputError
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, Mask, RowIds
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.validate import validate
from ferrule.runtime import Array, Stream
from ferrule.tables.matrices import MatrixSource, ResidentSource

NAME = "the index"
MOST_APPROXIMATE_ROWS = 2**31 - 2**20  # kernels number rows in 32 bits, and pad them


@dataclass(frozen=True, slots=True)
class StoredRows:
    """Every row as it was given, in its order. Skipped rows keep their place."""

    values: Array | HostArray
    metric: Metric
    valid: Mask | None  # None if no row was skipped
    ids: pa.ChunkedArray | None
    columns: tuple[str, ...]  # the names of the dimensions, or of the one column of vectors
    lengths: Array | None = None  # by row, under cosine on a GPU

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
        return sum(part.nbytes for part in (self.values, self.lengths) if isinstance(part, Array))

    def valid_rows(self) -> RowIds:
        """The numbers of the rows that were not skipped."""
        rows = np.arange(self.count, dtype=np.int32)
        return rows if self.valid is None else rows[self.valid]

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
        first_of[rows] = identical.find_identical(stream, self.on_device, rows)[0]
        return rows[first_of[rows] == rows], first_of


def packed_ids(ids: pa.ChunkedArray) -> pa.Buffer:
    """An Arrow IPC stream of one column. It shares no memory with `ids`, whatever their type."""
    table, sink = pa.Table.from_arrays([ids], ["id"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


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
    if (ids := loader.source.ids()) is not None:  # they may be a view of the caller's table
        ids = pa.ipc.open_stream(packed_ids(ids)).read_all().column(0)
    return StoredRows(values, metric, valid, ids, loader.source.columns_used, lengths)
