"""Step four of a search: each query's best k rows so far, by distance and then by row number."""

from collections.abc import Callable

import numpy as np

from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import gpu_kernel, host_views
from ferrule.ops.exact.batch import Pairs, QuantizedQueries
from ferrule.ops.exact.merge_topk import plan
from ferrule.ops.exact.scan.cpu import Nearest
from ferrule.runtime import Stream


class TopKSink:
    """Merges refined pairs into `best`, and tightens the queries' limits to their new k-th best.

    A pair that was merged before changes nothing. `fetch` is called at most once, when `best` is
    probably complete. It `was_fetched` whole if nothing has been merged since.
    """

    def __init__(self, best: Best, fetch: Callable[[], object] | None = None) -> None:
        self.best, self.k, self.threshold = best, best.rows.shape[1], best.distances
        self._fetch, self.was_fetched = fetch, False

    def announce(self) -> None:
        fetch, self._fetch = self._fetch, None
        if fetch is not None:
            fetch()
            self.was_fetched = True

    def cpu_goal(self, stream: Stream, first: int) -> Nearest:
        rows, distances = host_views(stream, writes=[self.best.rows, self.best.distances])
        return Nearest(rows, distances, first)

    def merge(self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first: int) -> None:
        best, k, self.was_fetched = self.best, self.k, False
        size = queries.count * plan.scratch_bytes(k)
        gpu_kernel("merge_topk")(
            stream, queries.count, plan.threads_for(k), shared=plan.shared_bytes(k),
            spans=pairs.spans, pair_rows=pairs.rows, distances=pairs.distances, first_row=first,
            metric=best.metric, best_rows=best.rows, best_distances=best.distances, k=k,
            slots=queries.slots, cost_lines=queries.cost_lines, limits=queries.limits,
            counters=queries.counters,
            scratch=stream.empty((size,), np.uint8) if size else None, room=plan.room_for(k),
        )  # fmt: skip
