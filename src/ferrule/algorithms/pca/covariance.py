"""The mean and centred second moments of a source, from one pass over it."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.sizing import check_result_fits, rows_at_a_time
from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.metrics import LARGEST_SQUARE, Metric
from ferrule.ops.common.validate import flag_invalid
from ferrule.ops.pca import covariance as op
from ferrule.runtime import Array


@dataclass(frozen=True, eq=False)
class Moments:
    """`scatter` is the sum of (row - mean)(row - mean)^T over `count` valid rows."""

    count: int
    mean: Floats
    scatter: Floats
    skipped: NDArray[np.int64]

    def merged(self, other: "Moments") -> "Moments":
        mean, shift = _joined(self.count, self.mean, other.count, other.mean)
        scatter = self.scatter + other.scatter + np.outer(shift, shift)
        skipped = np.concatenate([self.skipped, other.skipped])
        return Moments(self.count + other.count, mean, scatter, skipped)


def _joined(count: int, mean: Floats, added: int, added_mean: Floats) -> tuple[Floats, Floats]:
    """The mean of two groups, and the vector whose outer product is the scatter between them."""
    share, step = added / max(count + added, 1), added_mean - mean
    return mean + share * step, np.sqrt(count * share) * step


def gather_moments(loader: ChunkLoader) -> Moments:
    call, stream, width = loader.call, loader.call.stream, loader.width
    check_result_fits(
        3 * 8 * width**2, f"the covariance of {width:,} columns", "Choose fewer columns."
    )
    size = rows_at_a_time(
        call,
        min(loader.rows, op.most_rows(stream, width)),
        lambda size: (
            8 * width**2 + loader.chunk_bytes(size) + op.working_bytes(stream, size, width)
        ),
        f"gather the covariance of {width:,} columns",
    )
    count, mean = 0, np.zeros(width)
    with (
        stream.zeros((width, width), np.float64) as scatter,
        closing(loader.chunks(size)) as chunks,
    ):
        for chunk in chunks:
            if found := _summarise(loader, chunk):
                piece, summary = found
                mean, shift = _joined(count, mean, piece.count, summary.mean)
                op.add_scatter(stream, scatter, piece, summary, shift)
                count += piece.count
            call.report("Gathering moments", chunk.first + len(chunk.values), loader.rows)
        return Moments(count, mean, stream.download(scatter), loader.skipped())


def _summarise(loader: ChunkLoader, chunk: Chunk) -> tuple[op.Piece, op.Summary] | None:
    """A chunk's valid rows, if it has any. Only if its columns look wrong are the rows checked."""
    stream = loader.call.stream
    if not len(chunk.unreadable):
        piece = op.Piece(chunk.values, None)
        summary = op.summarise(stream, piece)
        if np.abs(summary).max() < np.sqrt(LARGEST_SQUARE / loader.width):
            return piece, summary
    piece = op.Piece(chunk.values, stream.download(checked(loader, chunk)) == 0)
    return (piece, op.summarise(stream, piece)) if piece.count else None


def checked(loader: ChunkLoader, chunk: Chunk) -> Array:
    """Refuses or skips the chunk's invalid rows, and gives a byte for each row that marks them."""
    stream = loader.call.stream
    flags = stream.upload(chunk.unreadable_flags())
    flag_invalid(stream, chunk.values, Metric.EUCLIDEAN, flags)
    loader.account_for(chunk, np.flatnonzero(stream.download(flags)).astype(np.int32))
    return flags
