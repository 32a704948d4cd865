"""Small searches on the CPU, straight from and to NumPy arrays."""

import numpy as np

from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import share_out, thread_count
from ferrule.ops.exact.batch import OwnRows
from ferrule.ops.exact.quantize.cpu import Tiles
from ferrule.ops.exact.scan.cpu import Nearest
from ferrule.ops.exact.scan.cpu_plan import MOST_WORKING_BYTES
from ferrule.ops.exact.scan.cpu_rescan import HostSearch
from ferrule.ops.native import aligned_bytes, cpu_kernels

# Comparing this many elements takes less time than setting up a quantized scan.
MOST_ELEMENTS = 1 << 22

_SCAN_SPEEDUP = 1 << 13  # a scan this much larger is still over before progress is worth showing
_READS_TO_QUANTIZE = 4
_PAIR_OVERHEAD = 64  # elements
_MOST_QUERIES, _MOST_PLACES = 256, 1 << 14  # in a brute force, each thread has its own answer
_MOST_SCAN_PLACES, _MOST_SCAN_BYTES = 1 << 20, 64 << 20  # more is checked against the free memory
_ELEMENTS_PER_BLOCK = 1 << 22


def _is_small(rows: int, width: int, queries: int, k: int, free_queries: int) -> bool:
    elements = max(queries - free_queries, 0) * rows * (width + _PAIR_OVERHEAD)
    return elements < MOST_ELEMENTS and queries <= _MOST_QUERIES and queries * k <= _MOST_PLACES


def suits(rows: int, width: int, queries: int, k: int, quantized: bool) -> bool:
    """Whether this is the quickest way. `rows` pass the filter, and may be `quantized` already."""
    if not rows or not queries:
        return False
    if _is_small(rows, width, queries, k, queries if quantized else _READS_TO_QUANTIZE):
        return True
    size = rows * (width + _PAIR_OVERHEAD)
    fits = (
        queries * k <= _MOST_SCAN_PLACES and k <= rows and (quantized or size <= _MOST_SCAN_BYTES)
    )
    return fits and queries * size < MOST_ELEMENTS * _SCAN_SPEEDUP


def search_quantized(
    tiles: Tiles, queries: HostArray, k: int, own: OwnRows = OwnRows.KEEP_ALL
) -> Nearest | None:
    """None if a query is invalid."""
    best, slots = Nearest.cleared(tiles.metric, len(queries), k), np.arange(len(queries))
    search = HostSearch(queries, best, tiles.kernels.PairFilter(own), MOST_WORKING_BYTES)
    return None if len(search.run(tiles, slots.astype(np.int32))) else best


def search(
    values: HostArray, mask: Mask | None, queries: HostArray, drop_own: bool, metric: Metric, k: int
) -> Nearest | None:
    """None if a row or a query is invalid."""
    rows = len(values) if mask is None else int(np.count_nonzero(mask))
    if _is_small(rows, values.shape[1], len(queries), k, _READS_TO_QUANTIZE):
        return _brute_force(values, mask, queries, drop_own, metric, k)
    tiles = Tiles(values, metric, None if mask is None else np.flatnonzero(mask).astype(np.int32))
    own = OwnRows.DROP_OWN if drop_own else OwnRows.KEEP_ALL
    return None if len(tiles.invalid) else search_quantized(tiles, queries, k, own)


def _brute_force(
    values: HostArray, mask: Mask | None, queries: HostArray, drop_own: bool, metric: Metric, k: int
) -> Nearest | None:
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
