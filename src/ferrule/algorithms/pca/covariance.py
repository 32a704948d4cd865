"""The mean and the scatter matrix of a source, from one pass over it."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.sizing import check_result_fits, rows_at_a_time
from ferrule.ops.common.arrays import Floats, RowNumbers
from ferrule.ops.common.metrics import LARGEST_SQUARE, Metric
from ferrule.ops.common.validate import flag_invalid
from ferrule.ops.pca import covariance as op
from ferrule.ops.pca.covariance.stats import ColumnStats
from ferrule.runtime import Array


@dataclass(frozen=True, eq=False)
class ScatterStats:
    """`scatter` is the sum of (row - mean)(row - mean)^T over `count` valid rows."""

    count: int
    mean: Floats
    scatter: Floats
    skipped: RowNumbers

    def merged(self, other: "ScatterStats") -> "ScatterStats":
        mean, shift = _joined(self.count, self.mean, other.count, other.mean)
        scatter = self.scatter + other.scatter + np.outer(shift, shift)
        skipped = np.concatenate([self.skipped, other.skipped])
        return ScatterStats(self.count + other.count, mean, scatter, skipped)


def _joined(count: int, mean: Floats, added: int, added_mean: Floats) -> tuple[Floats, Floats]:
    """The mean of two groups, and the vector whose outer product is the scatter between them."""
    share, step = added / max(count + added, 1), added_mean - mean
    return mean + share * step, np.sqrt(count * share) * step


def scatter_of(loader: ChunkLoader) -> ScatterStats:
    call, stream, width = loader.call, loader.call.stream, loader.width
    what = f"the covariance of {width:,} columns"
    check_result_fits(3 * 8 * width**2, what, "Choose fewer columns.")

    def needs(rows: int) -> int:
        return 8 * width**2 + loader.chunk_bytes(rows) + op.working_bytes(stream, rows, width)

    most = min(loader.rows, op.most_rows(stream, width))
    size = rows_at_a_time(call, most, needs, f"gather {what}")
    count, mean = 0, np.zeros(width)
    with (
        stream.zeros((width, width), np.float64) as scatter,
        closing(loader.chunks(size)) as chunks,
    ):
        for chunk in chunks:
            if stats := _column_stats(loader, chunk):
                mean, shift = _joined(count, mean, stats.rows, stats.mean)
                op.add_scatter(stream, scatter, stats, shift)
                count += stats.rows
            call.report("Gathering moments", chunk.first + len(chunk.values), loader.rows)
        return ScatterStats(count, mean, stream.download(scatter), loader.skipped())


def _column_stats(loader: ChunkLoader, chunk: Chunk) -> ColumnStats | None:
    """None if no row is valid. Rows are validated only if their columns look wrong."""
    stream = loader.call.stream
    if not len(chunk.unreadable):
        stats, limit = op.column_stats(stream, chunk.values, None), LARGEST_SQUARE / loader.width
        if np.abs([stats.mean, stats.least, stats.greatest]).max() < np.sqrt(limit):
            return stats
    valid = stream.download(invalid_flags(loader, chunk)) == 0
    return op.column_stats(stream, chunk.values, valid) if valid.any() else None


def invalid_flags(loader: ChunkLoader, chunk: Chunk) -> Array:
    """Refuses or skips the chunk's invalid rows, and gives a byte for each row that marks them."""
    stream = loader.call.stream
    flags = stream.upload(chunk.unreadable_flags())
    flag_invalid(stream, chunk.values, Metric.EUCLIDEAN, flags)
    loader.account_for(chunk, np.flatnonzero(stream.download(flags)).astype(np.int32))
    return flags
