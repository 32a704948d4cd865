"""Step three of a search: the exact float64 distances of the pairs that survived."""

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import (
    ELEMENTS_PER_TASK,
    on_gpu,
    row_blocks,
    run_on_cpu,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.metrics import paired_distances, widened
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact.batch import Pairs, QuantizedQueries, QuantizedRows, Tally
from ferrule.runtime import Stream


def measure(stream: Stream, rows: QuantizedRows, queries: QuantizedQueries, pairs: Pairs) -> None:
    """Fills `pairs.distances` for as many pairs as the batch's tally says."""
    metric, width = rows.params.metric, rows.width
    if on_gpu(stream):
        blocks = min(
            subwarp_blocks(pairs.capacity, width), 4 * stream.device.limits.multiprocessors
        )
        stream.launch(
            subwarp_kernel("measure", rows.values.dtype, width), blocks, 256,
            metric, queries.exact, rows.values, rows.lengths, width,
            pairs.queries, pairs.rows, pairs.capacity, queries.tally, pairs.distances,
        )  # fmt: skip
        return

    def measure(
        exact: HostArray,
        values: HostArray,
        pair_queries: HostArray,
        pair_rows: HostArray,
        distances: HostArray,
    ) -> None:
        def measure_block(block: slice) -> None:
            own, _ = widened(values[pair_rows[block]], metric)
            distances[block] = paired_distances(exact[pair_queries[block]], own, metric)

        for_each_block(measure_block, row_blocks(len(distances), width))

    count = min(Tally.read(stream, queries).pairs, pairs.capacity)
    for part in row_blocks(count, width, ELEMENTS_PER_TASK):
        reads = [queries.exact, rows.values, pairs.queries[part], pairs.rows[part]]
        run_on_cpu(stream, measure, reads=reads, writes=[pairs.distances[part]]).wait()
