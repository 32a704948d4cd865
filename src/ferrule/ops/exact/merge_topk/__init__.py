"""Each query's best k rows so far, by exact distance and then by row number."""

from dataclasses import dataclass

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import gpu_kernel, on_gpu, run_on_cpu
from ferrule.ops.exact.batch import PAIRS, Pairs, QuantizedQueries
from ferrule.ops.exact.merge_topk import plan
from ferrule.ops.exact.quantize.cpu import limits_for
from ferrule.runtime import Array, Stream


@dataclass(frozen=True, slots=True)
class TopKSink:
    """Merges refined pairs into `best`."""

    best: Best

    @property
    def k(self) -> int:
        return self.best.rows.shape[1]

    @property
    def bar(self) -> Array:
        return self.best.distances

    def merge(
        self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first_row: int
    ) -> None:
        """Takes in measured pairs, whose rows count from `first_row`, and tightens the limits.

        Pairs that were merged before change nothing. Afterwards `pairs` is empty.
        """
        if not on_gpu(stream):
            self._merge_on_cpu(stream, queries, pairs, first_row)
            return
        k = self.k
        size = queries.count * plan.scratch_bytes(k)
        stream.launch(
            gpu_kernel("merge"), queries.count, plan.threads_for(k),
            self.best.metric, pairs.spans, pairs.rows, pairs.distances, first_row, queries.slots,
            self.best.rows, self.best.distances, k, queries.cost_lines, queries.limits,
            stream.empty((size,), np.uint8) if size else None, plan.room_for(k), queries.tally,
            shared=plan.shared_bytes(k),
        )  # fmt: skip

    def _merge_on_cpu(
        self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first_row: int
    ) -> None:
        metric, k = self.best.metric, self.k

        def merge(
            pair_queries: HostArray, pair_rows: HostArray, distances: HostArray, slots: HostArray | None, lines: HostArray,
            best_rows: HostArray, best_distances: HostArray, limits: HostArray, tally: HostArray,
        ) -> None:  # fmt: skip
            count, tally[PAIRS] = min(int(tally[PAIRS]), len(distances)), 0
            touched = np.unique(pair_queries[:count])
            own = touched if slots is None else slots[touched]
            query = np.concatenate([np.repeat(touched, k), pair_queries[:count]])
            row = np.concatenate([best_rows[own].ravel(), pair_rows[:count] + np.int64(first_row)])
            value = np.concatenate([best_distances[own].ravel(), distances[:count]])
            order = np.lexsort((row, metric.sign * value, query))
            again = (
                (np.diff(row[order]) == 0) & (np.diff(query[order]) == 0) & (row[order[1:]] >= 0)
            )
            order = np.delete(order, np.flatnonzero(again) + 1)
            kept = order[np.searchsorted(query[order], touched)[:, None] + np.arange(k)]
            best_rows[own], best_distances[own] = row[kept], value[kept]
            limits[touched] = limits_for(metric, value[kept[:, -1]], lines[touched])

        run_on_cpu(
            stream,
            merge,
            reads=[pairs.queries, pairs.rows, pairs.distances, queries.slots, queries.cost_lines],
            writes=[self.best.rows, self.best.distances, queries.limits, queries.tally],
        )
