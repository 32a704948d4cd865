"""Step three of a search: the exact float64 distances of the selected pairs."""

from ferrule.ops.common import kernels
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.metrics import paired_distances, widened
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact.batch import Counters, Pairs, QuantizedQueries, QuantizedRows
from ferrule.runtime import Stream


def _on_gpu(stream: Stream, rows: QuantizedRows, queries: QuantizedQueries, pairs: Pairs) -> None:
    blocks = kernels.subwarp_blocks(pairs.capacity, rows.width)
    kernels.subwarp_kernel("refine_pairs", rows.values.dtype, rows.width)(
        stream, min(blocks, 4 * stream.device.limits.multiprocessors), 256,
        metric=rows.params.metric, queries=queries.exact, counters=queries.counters,
        rows=rows.values, lengths=rows.lengths, width=rows.width, capacity=pairs.capacity,
        pair_queries=pairs.queries, pair_rows=pairs.rows, distances=pairs.distances,
    )  # fmt: skip


def _on_cpu(stream: Stream, rows: QuantizedRows, queries: QuantizedQueries, pairs: Pairs) -> None:
    metric, width = rows.params.metric, rows.width

    def refine_pairs(*arrays: HostArray) -> None:
        exact, values, pair_queries, pair_rows, distances = arrays

        def refine_block(block: slice) -> None:
            own, _ = widened(values[pair_rows[block]], metric)
            distances[block] = paired_distances(exact[pair_queries[block]], own, metric)

        for_each_block(refine_block, kernels.row_blocks(len(distances), width))

    count = min(Counters.read(stream, queries).pairs, pairs.capacity)
    for part in kernels.row_blocks(count, width, kernels.ELEMENTS_PER_TASK):
        reads = [queries.exact, rows.values, pairs.queries[part], pairs.rows[part]]
        kernels.run_on_cpu(stream, refine_pairs, reads=reads, writes=[pairs.distances[part]]).wait()


# Fills `pairs.distances` for as many pairs as the batch has counted.
refine_pairs = dispatch(cpu=_on_cpu, gpu=_on_gpu)
