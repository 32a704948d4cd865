"""Step three of a search on a GPU: the exact float64 distances of the selected pairs."""

from ferrule.ops.common import kernels
from ferrule.ops.exact.batch import Pairs, QuantizedQueries, QuantizedRows, packing
from ferrule.runtime import Stream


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
