"""The mean and centred second moments of a source, from one pass over it."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ferrule.core.context import check_result_fits
from ferrule.core.loader import Chunk, Feed
from ferrule.core.sizing import rows_at_a_time
from ferrule.ops.common.metrics import LARGEST_SQUARE, Floats
from ferrule.ops.common.validate.mark import mark_unusable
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


def gather_moments(feed: Feed) -> Moments:
    work, stream, width = feed.work, feed.work.stream, feed.width
    check_result_fits(
        3 * 8 * width**2, f"the covariance of {width:,} columns", "Choose fewer columns."
    )
    size = rows_at_a_time(
        work,
        min(feed.rows, op.most_rows(stream, width)),
        lambda size: 8 * width**2 + feed.chunk_bytes(size) + op.working_bytes(stream, size, width),
        f"gather the covariance of {width:,} columns",
    )
    count, mean = 0, np.zeros(width)
    with stream.zeros((width, width), np.float64) as scatter, closing(feed.chunks(size)) as chunks:
        for chunk in chunks:
            if found := _summarise(feed, chunk):
                piece, summary = found
                mean, shift = _joined(count, mean, piece.count, summary.mean)
                op.add_scatter(stream, scatter, piece, summary, shift)
                count += piece.count
            work.report("Gathering moments", chunk.first + len(chunk.values), feed.rows)
        return Moments(count, mean, stream.download(scatter), feed.skipped())


def _summarise(feed: Feed, chunk: Chunk) -> tuple[op.Piece, op.Summary] | None:
    """A chunk's valid rows, if it has any. Only if its columns look wrong are the rows checked."""
    stream = feed.work.stream
    if not len(chunk.broken):
        piece = op.Piece(chunk.values, None)
        summary = op.summarise(stream, piece)
        if np.abs(summary).max() < np.sqrt(LARGEST_SQUARE / feed.width):
            return piece, summary
    piece = op.Piece(chunk.values, stream.download(checked(feed, chunk)) == 0)
    return (piece, op.summarise(stream, piece)) if piece.count else None


def checked(feed: Feed, chunk: Chunk) -> Array:
    """Refuses or skips the chunk's invalid rows, and gives a byte for each row that marks them."""
    stream = feed.work.stream
    flags = stream.upload(chunk.broken_flags())
    mark_unusable(stream, chunk.values, flags)
    feed.account_for(chunk, np.flatnonzero(stream.download(flags)).astype(np.int32))
    return flags
