"""Small searches on the CPU, straight from and to NumPy arrays."""

import numpy as np

from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import share_out, thread_count
from ferrule.ops.exact.quantize.cpu import Tiles
from ferrule.ops.exact.scan.cpu import Nearest
from ferrule.ops.exact.scan.cpu_plan import MOST_WORKING_BYTES
from ferrule.ops.exact.scan.cpu_rescan import HostSearch
from ferrule.ops.native import aligned_bytes, cpu_kernels

# Comparing this many elements takes less time than planning a quantized search.
MOST_ELEMENTS = 1 << 23

_READS_TO_QUANTIZE = 4
_PAIR_OVERHEAD = 64  # elements
_MOST_QUERIES, _MOST_PLACES = 256, 1 << 14  # each thread has its own copy of the answer
_ELEMENTS_PER_BLOCK = 1 << 22


def suits(rows: int, width: int, queries: int, k: int, quantized: bool) -> bool:
    """Whether this is the quickest way. `rows` pass the filter, and may be `quantized` already."""
    reads = 0 if quantized else max(queries - _READS_TO_QUANTIZE, 0)
    quick = rows > 0 and reads * rows * (width + _PAIR_OVERHEAD) < MOST_ELEMENTS
    return quick and 0 < queries <= _MOST_QUERIES and queries * k <= _MOST_PLACES


def search_quantized(tiles: Tiles, queries: HostArray, k: int) -> Nearest | None:
    """None if a query is invalid."""
    best, slots = Nearest.cleared(tiles.metric, len(queries), k), np.arange(len(queries))
    search = HostSearch(queries, best, tiles.kernels.PairFilter(), MOST_WORKING_BYTES)
    return None if len(search.run(tiles, slots.astype(np.int32))) else best


def search(
    values: HostArray, mask: Mask | None, queries: HostArray, drop_own: bool, metric: Metric, k: int
) -> Nearest | None:
    """A float64 brute force. None if a row or a query is invalid."""
    kernels, (count, width) = cpu_kernels(), queries.shape
    nbytes = kernels.direct_bytes(width, count, k)
    blocks = row_blocks(len(values), count * (width + _PAIR_OVERHEAD), _ELEMENTS_PER_BLOCK)
    answers: dict[int, tuple[HostArray, Nearest]] = {}
    valid = []

    def search_block(block: slice, thread: int) -> None:
        if thread not in answers:
            answers[thread] = aligned_bytes(nbytes), Nearest.cleared(metric, count, k)
        memory, best = answers[thread]
        valid.append(
            kernels.direct_search(
                metric, values, block.start, block.stop, mask, queries, drop_own, k, memory,
                best.rows, best.distances,
            )
        )  # fmt: skip

    share_out(search_block, blocks, thread_count())
    return _merged([best for _, best in answers.values()], metric) if all(valid) else None


def _merged(answers: list[Nearest], metric: Metric) -> Nearest:
    if len(answers) == 1:
        return answers[0]
    rows = np.hstack([answer.rows for answer in answers])
    distances = np.hstack([answer.distances for answer in answers])
    order = np.lexsort((rows, metric.sign * distances))[:, : answers[0].k]
    return Nearest(np.take_along_axis(rows, order, 1), np.take_along_axis(distances, order, 1))
