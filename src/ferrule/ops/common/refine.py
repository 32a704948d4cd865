"""What the approximate searches share on the CPU. Each ends in refine.c."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.best import Best
from ferrule.ops.common.identical.groups import Groups
from ferrule.ops.common.kernels import host_views
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import even_blocks, for_each_block
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

_FEWEST_SHARED_QUERIES = 4  # fewer are answered before another thread wakes
_MOST_UNFILTERED_QUERIES = 16


class PreparedSearch(NamedTuple):
    """A C search with every argument but the queries. It only reads, so threads may share it."""

    metric: Metric
    k: int
    arguments: Any  # the C struct
    run: Callable[..., bool]
    scratch_bytes: Callable[[int], int]  # for so many queries
    block_queries: int  # the most for one call of C
    arrays: object  # keeps alive what the struct points to

    def fill(self, queries: HostArray, rows: HostArray, distances: HostArray) -> bool:
        """Returns whether every query found k rows. An invalid one finds none."""

        def answer(first: int, stop: int) -> bool:
            scratch = np.empty(self.scratch_bytes(stop - first), np.uint8)
            return self.run(self.arguments, queries, first, stop, scratch, rows, distances)

        if len(queries) <= _FEWEST_SHARED_QUERIES:
            return answer(0, len(queries))
        complete: list[bool] = []
        blocks = even_blocks(len(queries), self.block_queries, _FEWEST_SHARED_QUERIES)
        for_each_block(lambda block: complete.append(answer(block.start, block.stop)), blocks)
        return all(complete)

    def best_of(self, stream: Stream, queries: Array) -> Best:
        best = Best.unwritten(stream, self.metric, len(queries), self.k, pinned=False)
        self.fill(*host_views(stream, reads=[queries], writes=[best.rows, best.distances]))
        return best


def stored_rows(
    stream: Stream, metric: Metric, values: Array | HostArray, groups: Groups, allowed: Array | None
) -> Any:
    """The StoredRows of refine.h. The caller keeps the arrays alive."""
    kernels, on_device = cpu_kernels(), values if isinstance(values, Array) else None
    view, *parts = host_views(stream, reads=[on_device, *groups, allowed])
    return kernels.StoredRows(metric, values if view is None else view, kernels.Groups(*parts))


def groups_to_search(stream: Stream, groups: Groups, allowed: Array | None, queries: int) -> Groups:
    """C skips a group's excluded rows one by one. For many queries, they are removed first."""
    return groups.passing(stream, allowed) if queries > _MOST_UNFILTERED_QUERIES else groups
