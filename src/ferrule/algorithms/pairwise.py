"""The matrix of all distances."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from ferrule.algorithms.exact.join import open_feeds
from ferrule.core.context import DeviceSpec, Memory, Work
from ferrule.core.loader import Feed
from ferrule.core.progress import Progress
from ferrule.core.sizing import new_results, rows_at_a_time
from ferrule.ops import pairwise as op
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.runtime import Stream

# Larger float64 copies, and larger blocks on their way to the host, would not be any faster.
_MOST_WIDENED_BYTES = 512 << 20
_MOST_BLOCK_BYTES = 256 << 20


def pairwise(
    a: Any,
    b: Any = None,
    *,
    metric: str = "euclidean",
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
) -> Any:
    """The float64 matrix of distances from each row of `a` to each row of `b` (or of `a`).

    Each has the same bits as the distance that `knn` gives on that device. A skipped row's are NaN.
    """
    kind = parse_metric(metric)
    inputs = [a] if b is None else [a, b]
    with Work(*inputs, device=device, memory=memory, progress=progress, stream=stream) as work:
        left, right = open_feeds(work)
        [result] = new_results(
            work,
            (left.rows, right.rows),
            [np.float64],
            f"{left.rows:,} x {right.rows:,} distances",
            "knn and within keep only the near ones; or pass fewer rows at a time.",
        )
        if left.rows and right.rows:
            _fill(result, left, right, kind)
        for feed in dict.fromkeys([left, right]):
            feed.warn_of_skipped()
        return result


def _block_shape(left: Feed, right: Feed) -> tuple[int, int]:
    """The rows and columns of the result that are computed at a time."""
    work, width = left.work, left.width
    widened = op.bytes_per_row(work.stream, width)
    pairs = op.most_pairs(work.stream, width)
    if work.blocking:
        pairs = min(pairs, _MOST_BLOCK_BYTES // 8)
    most_rows = max(op.TILE, _MOST_WIDENED_BYTES // widened)
    most_columns = min(right.rows, most_rows, pairs // min(left.rows, op.TILE))
    most_rows = min(left.rows, most_rows, pairs // most_columns)

    def shape(size: int) -> tuple[int, int]:
        return min(size, most_rows), min(size, most_columns)

    def needs(size: int) -> int:
        rows, columns = shape(size)
        tiles = ceil_div(rows, op.TILE) + ceil_div(columns, op.TILE)
        stored = left.chunk_bytes(rows) + right.chunk_bytes(columns)
        return stored + tiles * op.TILE * (widened + 1) + work.blocking * rows * columns * 8

    action = f"measure rows of width {width}"
    return shape(rows_at_a_time(work, max(most_rows, most_columns), needs, action))


def _widened(
    feed: Feed, size: int, metric: Metric, check: bool
) -> Generator[tuple[slice, op.Widened], None, None]:
    """The feed's rows in float64. Each piece is valid until the next is asked for."""
    stream = feed.work.stream
    with closing(feed.chunks(size)) as chunks:
        for chunk in chunks:
            with stream.upload(chunk.broken_flags()) as flags:
                wide = op.widen(stream, chunk.values, metric, flags)
                if check:
                    feed.account_for(chunk, np.flatnonzero(stream.download(flags)).astype(np.int32))
            with wide.values:
                yield slice(chunk.first, chunk.first + wide.rows), wide


def _fill(result: Any, left: Feed, right: Feed, metric: Metric) -> None:
    work = left.work
    height, length = _block_shape(left, right)
    with closing(_widened(right, length, metric, check=True)) as strips:
        for columns, b in strips:
            with closing(_widened(left, height, metric, check=columns.start == 0)) as blocks:
                for rows, a in blocks:
                    if work.blocking:
                        _to_host(work.stream, a, b, result[rows, columns])
                    else:
                        op.all_distances(work.stream, a, b, result[rows], columns.start)
                    done = columns.start * left.rows + rows.stop * b.rows
                    work.report("Measuring", done // right.rows, left.rows)


def _to_host(stream: Stream, a: op.Widened, b: op.Widened, target: Any) -> None:
    with stream.empty(target.shape, np.float64) as block:
        op.all_distances(stream, a, b, block, 0)
        if target.flags.c_contiguous:
            stream.copy(target, block)
        else:
            target[:] = stream.download(block)
