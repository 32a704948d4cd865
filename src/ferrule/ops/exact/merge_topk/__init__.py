"""Step four of a search: each query's best k rows so far, by distance and then by row number."""

from typing import Any

import numpy as np

from ferrule.ops.common.best import Best
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import gpu_kernel, run_on_cpu
from ferrule.ops.exact.batch import PAIRS, Pairs, QuantizedQueries
from ferrule.ops.exact.merge_topk import plan
from ferrule.ops.exact.quantize.cpu import limits_for
from ferrule.runtime import Stream


class TopKSink:
    """Merges refined pairs into `best`, and tightens the queries' limits to their new k-th best.

    A pair that was merged before changes nothing.
    """

    def __init__(self, best: Best) -> None:
        self.best, self.k, self.threshold = best, best.rows.shape[1], best.distances

    def merge(self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first: int) -> None:
        for_device(stream, cpu=self._on_cpu, gpu=self._on_gpu)(stream, queries, pairs, first)

    def _on_gpu(self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first: int) -> None:
        best, k = self.best, self.k
        size = queries.count * plan.scratch_bytes(k)
        gpu_kernel("merge_topk")(
            stream, queries.count, plan.threads_for(k), shared=plan.shared_bytes(k),
            spans=pairs.spans, pair_rows=pairs.rows, distances=pairs.distances, first_row=first,
            metric=best.metric, best_rows=best.rows, best_distances=best.distances, k=k,
            slots=queries.slots, cost_lines=queries.cost_lines, limits=queries.limits,
            counters=queries.counters,
            scratch=stream.empty((size,), np.uint8) if size else None, room=plan.room_for(k),
        )  # fmt: skip

    def _on_cpu(self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first: int) -> None:
        metric, k = self.best.metric, self.k

        def merge_topk(*arrays: Any) -> None:
            pair_queries, pair_rows, distances, slots, lines = arrays[:5]
            best_rows, best_distances, limits, counters = arrays[5:]
            count, counters[PAIRS] = min(int(counters[PAIRS]), len(distances)), 0
            touched = np.unique(pair_queries[:count])
            own = touched if slots is None else slots[touched]
            query = np.concatenate([np.repeat(touched, k), pair_queries[:count]])
            row = np.concatenate([best_rows[own].ravel(), pair_rows[:count] + np.int64(first)])
            value = np.concatenate([best_distances[own].ravel(), distances[:count]])
            order = np.lexsort((row, metric.sign * value, query))
            again = (np.diff(row[order]) == 0) & (np.diff(query[order]) == 0)
            order = np.delete(order, np.flatnonzero(again & (row[order[1:]] >= 0)) + 1)
            kept = order[np.searchsorted(query[order], touched)[:, None] + np.arange(k)]
            best_rows[own], best_distances[own] = row[kept], value[kept]
            limits[touched] = limits_for(metric, value[kept[:, -1]], lines[touched])

        reads = [pairs.queries, pairs.rows, pairs.distances, queries.slots, queries.cost_lines]
        writes = [self.best.rows, self.best.distances, queries.limits, queries.counters]
        run_on_cpu(stream, merge_topk, reads=reads, writes=writes)
