"""The last step of an approximate search on the CPU. refine.cuh does the same on a GPU."""

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.metrics import Metric, paired_distances, widened
from ferrule.ops.common.threads import for_each_block


def refine_and_rank(
    metric: Metric, values: HostArray, spans: HostArray | None, members: HostArray,
    queries: Floats, owners: HostArray, finalists: HostArray, k: int,
) -> tuple[HostArray, Floats]:  # fmt: skip
    """Each widened query's best k rows, by exact distance and then by row, and their distances.

    `finalists` are groups of identical rows, and the rising `owners` name the query of each.
    """
    starts, counts = (finalists, 1) if spans is None else spans[finalists].T
    distances = np.empty(len(owners))

    def refine(block: slice) -> None:
        rows = widened(values.take(members[starts[block]], axis=0), metric)[0]
        distances[block] = paired_distances(queries[owners[block]], rows, metric)

    for_each_block(refine, row_blocks(len(owners), values.shape[1], 1 << 17))
    each = np.repeat(np.arange(len(owners)), np.minimum(counts, k))
    rows = members[starts[each] + np.arange(len(each)) - each.searchsorted(each)]
    owners, distances = owners[each], distances[each]
    ranks = np.arange(len(owners)) - owners.searchsorted(owners)
    order = np.lexsort((rows, metric.sign * distances, owners))[ranks < k]
    best_rows, best = np.full((len(queries), k), -1), np.full((len(queries), k), metric.worst)
    places = owners[order], ranks[ranks < k]
    best_rows[places], best[places] = rows[order], distances[order]
    return best_rows, best
