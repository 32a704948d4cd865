"""Step three of a search on a GPU: the exact float64 distances of the selected pairs."""

from ferrule.ops.common import kernels
from ferrule.ops.exact.batch import Pairs, QuantizedQueries, QuantizedRows, packing
from ferrule.runtime import Stream

_LEAST_RESCORED_BYTES = 2048  # of a stored row: a shorter one is refined as quickly
_MOST_RESCORED_WIDTH = 16384  # the query is held in shared memory


def rescoring_pays(rows: QuantizedRows) -> bool:
    if rows.params.precision != "int8" or rows.width > _MOST_RESCORED_WIDTH:
        return False
    size = rows.values.dtype.itemsize
    return size >= 4 and size * rows.width >= _LEAST_RESCORED_BYTES


def rescore_pairs(
    stream: Stream, rows: QuantizedRows, queries: QuantizedQueries, pairs: Pairs
) -> None:
    """Turns the pairs' positions into row numbers, or into -1 where a finer score rules one out."""
    params = rows.params
    kernels.gpu_kernel("rescore_pairs", INT8=1)(
        stream, queries.count, 128, shared=2 * kernels.padded_width(rows.width),
        metric=params.metric, exact=queries.exact, width=rows.width, centre=params.centre,
        scale=params.scale, query_terms=queries.terms, cost_lines=queries.cost_lines,
        limits=queries.limits, codes=rows.codes, blocks=rows.blocks, row_terms=rows.terms,
        tile_terms=rows.tile_terms, spans=pairs.spans, pair_rows=pairs.rows,
    )  # fmt: skip


def refine_pairs(
    stream: Stream, rows: QuantizedRows, queries: QuantizedQueries, pairs: Pairs
) -> None:
    """Fills `pairs.distances` for as many pairs as the batch has counted."""
    blocks = kernels.subwarp_blocks(pairs.capacity, rows.width)
    defines = packing(rows.params.metric, rows.width)
    kernels.subwarp_kernel("refine_pairs", rows.values.dtype, rows.width, **defines)(
        stream, min(blocks, 4 * stream.device.limits.multiprocessors), 256,
        metric=rows.params.metric, queries=queries.exact, counters=queries.counters,
        rows=rows.values, lengths=rows.lengths, width=rows.width, capacity=pairs.capacity,
        pair_queries=pairs.queries, pair_rows=pairs.rows, distances=pairs.distances,
    )  # fmt: skip
