"""A whole exact search for a small batch of queries in two or three launches, on a GPU.

Such a search is bound by one read of the quantized rows, and takes less time than the host needs to
queue the general one.
"""

import contextlib
from collections.abc import Callable

import numpy as np

from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import subwarp_kernel
from ferrule.ops.common.mainloop import TILE_ROWS, mainloop_for
from ferrule.ops.exact.batch import QuantizedQueries, QuantizedRows
from ferrule.ops.exact.direct import Answer, Found
from ferrule.ops.exact.quantize.gpu import allocate_queries, fill_queries
from ferrule.runtime import Array, Stream

_MOST_QUERIES = 128
_MOST_QUANTIZED_IN_SCAN = 8
_MOST_K = 32  # as in refine.cu
_MOST_GROUPS = 1 << 26  # for all queries together; each takes 16 bytes
_MOST_CANDIDATES = 8192
_MOST_SPARE_BYTES = 4 << 20


def suits(stream: Stream, rows: QuantizedRows, queries: int, k: int) -> bool:
    small = 0 < queries <= _MOST_QUERIES and 8 * rows.tiles * queries <= _MOST_GROUPS
    return small and k <= _MOST_K and for_device(stream, cpu=False, gpu=True)


def _arrays_for(
    stream: Stream, rows: QuantizedRows, count: int, groups: int
) -> tuple[QuantizedQueries, Array]:
    """For the queries and their peaks: the last search's if they fit."""
    with contextlib.suppress(IndexError):
        queries, peaks = rows.spare.pop()  # atomic, so two threads never get the same
        if peaks.shape == (count, groups, 4):
            return queries, peaks
    return allocate_queries(stream, rows, count), stream.empty((count, groups, 4), np.float32)


def queue(
    stream: Stream, rows: QuantizedRows, values: Array, k: int, to_host: bool
) -> Callable[[], Found]:
    """Starts the search, and returns a function that waits for its answer."""
    device, params, width, tiles = stream.device, rows.params, rows.width, rows.tiles
    mainloop, count = mainloop_for(device), len(values)
    groups = 4 * tiles * TILE_ROWS // mainloop.rows_per_step
    queries, peaks = _arrays_for(stream, rows, count, groups)
    separately = count > _MOST_QUANTIZED_IN_SCAN
    if separately:
        fill_queries(stream, values, rows, params.metric.worst, queries)
    subwarp_kernel("small_batch_scan", values.dtype, width, **rows.defines, **mainloop.defines)(
        stream, min(tiles, mainloop.blocks(device)), mainloop.threads, shared=mainloop.shared,
        metric=params.metric, centre=params.centre, scale=params.scale, width=width,
        values=None if separately else values, queries=count, exact=queries.exact,
        query_codes=queries.codes, query_terms=queries.terms, cost_lines=queries.cost_lines,
        limits=queries.limits,
        row_codes=rows.codes, blocks=rows.blocks, tiles=tiles, peaks=peaks, groups=groups,
    )  # fmt: skip

    # The card is busy now, so the host's time for the rest is free.
    answer = Answer(stream, count, k, to_host)
    subwarp_kernel("small_batch_refine", rows.values.dtype, width, **rows.defines)(
        stream, count, 1024, metric=params.metric, exact=queries.exact, query_terms=queries.terms,
        cost_lines=queries.cost_lines, limits=queries.limits,
        values=rows.values, lengths=rows.lengths, width=width, count=rows.count,
        row_terms=rows.terms, tile_terms=rows.tile_terms,
        peaks=peaks, groups=groups, span=mainloop.rows_per_step, capacity=_MOST_CANDIDATES,
        all_candidates=stream.empty((count, _MOST_CANDIDATES, 2), np.int32),
        k=k, best_rows=answer.places[0], best_distances=answer.places[1],
        unanswered=answer.unanswered,
    )  # fmt: skip
    if peaks.nbytes <= _MOST_SPARE_BYTES:
        rows.spare.append((queries, peaks))
    return answer.collect
