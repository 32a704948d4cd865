"""Brings chosen rows of a source to the device, and gives each the label of a list."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from ferrule.core.context import CallContext
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.sizing import Allowance
from ferrule.ops.common.arrays import Mask, RowIds, RowNumbers
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.duplicates.lists import Labels, Partition
from ferrule.ops.kmeans import assign
from ferrule.runtime import Array

NO_LIST = 65535  # the label of a row that is invalid or filtered out

_BATCH_BYTES = 128 << 20
_COPY_SHARE = 8  # copied rows take one part in so many of the memory
_MOST_COPIED = 1 << 18


class Piece(NamedTuple):
    """The rows with these `numbers`: all of `values`, or its `rows` if it is the whole source."""

    values: Array
    rows: RowIds | None
    numbers: RowNumbers

    def numbered(self, rows: RowIds) -> RowNumbers:
        return self.numbers[rows] if self.rows is None else rows.astype(np.int64)


def pieces_of(loader: ChunkLoader, numbers: RowNumbers, size: int) -> Generator[Piece, None, None]:
    """Some rows, whose `numbers` rise, `size` at a time. A file is read once for all of them."""
    stream, source = loader.call.stream, loader.source
    parts = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    if loader.whole is not None:
        yield from (Piece(loader.whole.values, own.astype(np.int32), own) for own in parts)
    elif (matrix := source.matrix) is not None:
        yield from (Piece(gather_rows(stream, matrix, own), None, own) for own in parts)
    elif parts:
        batches = source.batches(_BATCH_BYTES, int(numbers[0]), int(numbers[-1]) + 1)
        batch = next(batches)
        for own in parts:
            values, done = stream.empty((len(own), loader.width), loader.dtype), 0
            while done < len(own):
                stop = int(own.searchsorted(batch.start + len(batch.values)))
                if stop > done:
                    stream.copy(values[done:stop], batch.values[own[done:stop] - batch.start])
                done = stop
                batch = next(batches) if done < len(own) else batch
            yield Piece(values, None, own)
            del values


def fetch(loader: ChunkLoader, numbers: RowNumbers) -> Array:
    """A copy of some rows, at least one, in the order of their `numbers`."""
    stream = loader.call.stream
    if loader.whole is not None:
        return gather_rows(stream, loader.whole.values, numbers.astype(np.int32))
    if loader.source.matrix is not None:
        return gather_rows(stream, loader.source.matrix, numbers)
    rising = np.sort(numbers)
    (piece,) = pieces_of(loader, rising, len(rising))
    if np.array_equal(rising, numbers):
        return piece.values
    return gather_rows(stream, piece.values, rising.searchsorted(numbers).astype(np.int32))


def copied(call: CallContext, loader: ChunkLoader, numbers: RowNumbers) -> ChunkLoader:
    """Some valid rows, numbered from 0."""
    return ChunkLoader(call, loader.source, Chunk(0, fetch(loader, numbers)))


def most_copied(loader: ChunkLoader) -> int:
    """How many rows may be copied at a time, and leave most of the memory for a search."""
    per_row = 2 * loader.width * loader.dtype.itemsize * _COPY_SHARE
    return Allowance(loader.call, per_row * _MOST_COPIED).rows(0, per_row, _MOST_COPIED)


def label_rows(loader: ChunkLoader, partition: Partition, mask: Mask | None, size: int) -> Labels:
    """The nearest centroid of each row that `mask` passes. Invalid rows are refused or skipped."""
    stream, labels = loader.call.stream, np.empty(loader.rows, np.uint16)
    centroids = assign.upload_centroids(stream, partition.centroids)
    with closing(loader.chunks(size)) as chunks:
        for chunk in chunks:
            span = slice(chunk.first, chunk.first + len(chunk.values))
            points = assign.points_for(stream, chunk.values, partition.metric, chunk.unreadable)
            invalid = points.invalid if mask is None else points.invalid[mask[span][points.invalid]]
            loader.account_for(chunk, invalid, mask)
            labels[span] = stream.download(points.assign(centroids))  # -1 becomes NO_LIST
            del points
            loader.call.report("Partitioning", span.stop, loader.rows)
    if mask is not None:
        labels |= ~mask * np.uint16(NO_LIST)  # all ones
    return labels
