"""The matrix of all distances."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from ferrule.algorithms.exact.join import open_loaders, search_call
from ferrule.core.context import DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.sizing import new_results, rows_at_a_time
from ferrule.ops import pairwise as op
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.pairwise.widened import TILE, Widened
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
    kind = parse_metric(metric, bits=True)
    options = {"device": device, "memory": memory, "progress": progress, "stream": stream}
    with search_call(a, b, kind, **options) as call:
        left, right = open_loaders(call)
        what = f"{left.rows:,} x {right.rows:,} distances"
        advice = "knn and within keep only the near ones; or pass fewer rows at a time."
        [result] = new_results(call, (left.rows, right.rows), [np.float64], what, advice)
        if left.rows and right.rows:
            _fill(result, left, right, kind)
        for loader in dict.fromkeys([left, right]):
            loader.warn_of_skipped()
        return result


def _block_shape(left: ChunkLoader, right: ChunkLoader, metric: Metric) -> tuple[int, int]:
    """The rows and columns of the result that are computed at a time."""
    call, width = left.call, left.width
    widened = op.widened_bytes(call.stream, metric, width)
    pairs = op.most_pairs(call.stream, width)
    if call.blocking:
        pairs = min(pairs, _MOST_BLOCK_BYTES // 8)
    most_rows = max(TILE, _MOST_WIDENED_BYTES // max(widened, width))
    most_columns = min(right.rows, most_rows, pairs // min(left.rows, TILE))
    most_rows = min(left.rows, most_rows, pairs // most_columns)

    def shape(size: int) -> tuple[int, int]:
        return min(size, most_rows), min(size, most_columns)

    def needs(size: int) -> int:
        rows, columns = shape(size)
        tiles = ceil_div(rows, TILE) + ceil_div(columns, TILE)
        stored = left.chunk_bytes(rows) + right.chunk_bytes(columns)
        return stored + tiles * TILE * (widened + 1) + call.blocking * rows * columns * 8

    action = f"measure rows of width {width}"
    return shape(rows_at_a_time(call, max(most_rows, most_columns), needs, action))


def _widened(
    loader: ChunkLoader, size: int, metric: Metric, check: bool
) -> Generator[tuple[slice, Widened], None, None]:
    """The loader's rows in float64. Each chunk is valid until the next is asked for."""
    stream = loader.call.stream
    with closing(loader.chunks(size)) as chunks:
        for chunk in chunks:
            with (
                stream.upload(chunk.unreadable_flags()) as flags,
                op.widen(stream, chunk.values, metric, flags) as wide,
            ):
                if check:
                    invalid = np.flatnonzero(stream.download(flags))
                    loader.account_for(chunk, invalid.astype(np.int32))
                yield slice(chunk.first, chunk.first + wide.rows), wide


def _fill(result: Any, left: ChunkLoader, right: ChunkLoader, metric: Metric) -> None:
    call = left.call
    height, length = _block_shape(left, right, metric)
    with closing(_widened(right, length, metric, check=True)) as strips:
        for columns, b in strips:
            with closing(_widened(left, height, metric, check=columns.start == 0)) as blocks:
                for rows, a in blocks:
                    if call.blocking:
                        _to_host(call.stream, a, b, result[rows, columns])
                    else:
                        op.all_distances(call.stream, a, b, result[rows], columns.start)
                    done = columns.start * left.rows + rows.stop * b.rows
                    call.report("Measuring", done // right.rows, left.rows)


def _to_host(stream: Stream, a: Widened, b: Widened, target: Any) -> None:
    with stream.empty(target.shape, np.float64) as block:
        op.all_distances(stream, a, b, block, 0)
        if target.flags.c_contiguous:
            stream.copy(target, block)
        else:
            target[:] = stream.download(block)
