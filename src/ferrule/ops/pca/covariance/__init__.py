"""The mean and the centred second moments of rows, one piece at a time.

A piece is centred on its own mean, so neither an offset nor a drift through the rows costs digits.
"""

import numpy as np

from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.kernels import on_gpu
from ferrule.ops.pca.covariance import cpu, gpu, plan
from ferrule.ops.pca.covariance.piece import Piece, Summary
from ferrule.runtime import Array, Stream

__all__ = ["Piece", "Summary", "add_scatter", "most_rows", "summarise", "working_bytes"]


def most_rows(stream: Stream, width: int) -> int:
    """The rows of a piece where memory is no object: it takes a fraction of a second."""
    return max(2048, (1 << (29 if on_gpu(stream) else 23)) // max(width, 16))


def working_bytes(stream: Stream, rows: int, width: int) -> int:
    if not on_gpu(stream):
        return 3 * 8 * width
    return rows + plan.working_bytes(rows, width, stream.device.limits.multiprocessors)


def summarise(stream: Stream, piece: Piece) -> Summary:
    """Blocks. At least one row must count."""
    total, least, greatest = (gpu if on_gpu(stream) else cpu).column_totals(stream, piece)
    # Clipping makes the mean of a constant column exact, and so its variance 0.
    return Summary(np.clip(total / piece.count, least, greatest), least, greatest)


def add_scatter(
    stream: Stream, scatter: Array, piece: Piece, summary: Summary, shift: Floats
) -> None:
    """Adds the outer product with itself of `shift`, and of each row less the piece's mean."""
    (gpu if on_gpu(stream) else cpu).add_scatter(stream, scatter, piece, summary, shift)
