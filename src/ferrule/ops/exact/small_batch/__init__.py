"""A whole exact search for a few queries in two or three launches, on a GPU.

Such a search is bound by one read of the rounded rows, and takes less time than the host needs to
queue the general one.
"""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.kernels import on_gpu, subwarp_kernel
from ferrule.ops.common.mainloop import LINE_BYTES, TILE_ROWS, mainloop_for
from ferrule.ops.exact.batch import QuantizedQueries, QuantizedRows, code_bytes
from ferrule.ops.exact.quantize.gpu import allocate_queries, fill_queries
from ferrule.runtime import Array, Stream

_MOST_QUERIES = 128
_MOST_ROUNDED_IN_SCAN = 8
_MOST_K = 32  # as in decide.cu
_MOST_GROUPS = 1 << 26  # for all queries together; each takes 16 bytes
_SUSPECTS = 8192
_MOST_SPARE_BYTES = 4 << 20


class Answer(NamedTuple):
    """`unanswered` is pinned. Once it reads 0, the other two are the answer."""

    rows: Array
    distances: Array
    unanswered: Array


def suits(stream: Stream, rows: QuantizedRows, queries: int, k: int) -> bool:
    few = 0 < queries <= _MOST_QUERIES and 8 * rows.tiles * queries <= _MOST_GROUPS
    return few and k <= _MOST_K and on_gpu(stream)


def _arrays_for(
    stream: Stream, rows: QuantizedRows, count: int, groups: int
) -> tuple[QuantizedQueries, Array]:
    """For the queries and their peaks: the last search's if they fit."""
    try:
        queries, peaks = rows.spare.pop()  # atomic, so two threads never get the same
        if peaks.shape == (count, groups, 4):
            return queries, peaks
    except IndexError:
        pass
    return allocate_queries(stream, rows, count), stream.empty((count, groups, 4), np.float32)


def search_few(stream: Stream, rows: QuantizedRows, values: Array, k: int, pinned: bool) -> Answer:
    """Queues the search. With `pinned`, the answer lands in host memory."""
    device, params, width, tiles = stream.device, rows.params, rows.width, rows.tiles
    mainloop, count = mainloop_for(device), len(values)
    groups = 4 * tiles * TILE_ROWS // mainloop.rows_per_step
    queries, peaks = _arrays_for(stream, rows, count, groups)
    separately = count > _MOST_ROUNDED_IN_SCAN
    if separately:
        fill_queries(stream, values, rows, params.metric.worst, queries)
    int8 = int(params.precision == "int8")
    stream.launch(
        subwarp_kernel("scan_few", values.dtype, width, INT8=int8, **mainloop.defines),
        min(tiles, mainloop.blocks(device)), mainloop.threads,
        params.metric, None if separately else values, width, count, params.centre, params.scale,
        queries.exact, queries.codes, queries.terms, queries.cost_lines, queries.limits,
        rows.codes, code_bytes(width, params.precision) // LINE_BYTES, tiles, peaks, groups,
        shared=mainloop.shared,
    )  # fmt: skip

    # The card is busy now, so the host's time for the rest is free.
    make = device.pinned if pinned else stream.empty
    answer = Answer(
        make((count, k), np.int64), make((count, k), np.float64), device.pinned((1,), np.int32)
    )
    stream.launch(
        subwarp_kernel("decide_few", rows.values.dtype, width, INT8=int8),
        count, 1024,
        params.metric, queries.exact, queries.terms, queries.cost_lines, queries.limits,
        rows.values, rows.lengths, width, rows.terms, rows.tile_terms, rows.count, peaks, groups,
        mainloop.rows_per_step, stream.empty((count, _SUSPECTS, 2), np.int32), _SUSPECTS, k, *answer,
    )  # fmt: skip
    if peaks.nbytes <= _MOST_SPARE_BYTES:
        rows.spare.append((queries, peaks))
    return answer
