"""Each query's best k rows so far, by exact distance and then by row number."""

from dataclasses import dataclass

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu, run_on_cpu
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import PAIRS, Pairs, QuantizedQueries
from ferrule.ops.exact.merge_topk import plan
from ferrule.ops.exact.quantize.cpu import limits_for
from ferrule.runtime import Array, Stream


@dataclass(frozen=True, slots=True)
class Best:
    """Two matrices of queries x k. Places not yet filled hold row -1 and the worst distance."""

    metric: Metric
    rows: Array
    distances: Array
    pinned: bool = False

    BYTES = 16

    @classmethod
    def unwritten(
        cls, stream: Stream, metric: Metric, queries: int, k: int, pinned: bool
    ) -> "Best":
        """For a kernel that fills every place. A `pinned` answer needs no download."""
        make = stream.device.pinned if pinned else stream.empty
        return cls(metric, make((queries, k), np.int64), make((queries, k), np.float64), pinned)

    @classmethod
    def cleared(cls, stream: Stream, metric: Metric, queries: int, k: int) -> "Best":
        rows, distances = (stream.empty((queries, k), dtype) for dtype in (np.int64, np.float64))

        def clear(rows: HostArray, distances: HostArray) -> None:
            rows[:], distances[:] = -1, metric.worst

        if queries and on_gpu(stream):
            kernel, size = gpu_kernel("clear"), queries * k
            stream.launch(kernel, ceil_div(size, 256), 256, rows, distances, size, metric.worst)
        elif queries:
            run_on_cpu(stream, clear, writes=[rows, distances])
        return cls(metric, rows, distances)

    @property
    def k(self) -> int:
        return self.rows.shape[1]

    @property
    def bar(self) -> Array:
        return self.distances

    def __getitem__(self, queries: slice) -> "Best":
        return Best(self.metric, self.rows[queries], self.distances[queries], self.pinned)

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
            self.metric, pairs.spans, pairs.rows, pairs.distances, first_row, queries.slots,
            self.rows, self.distances, k, queries.cost_lines, queries.limits,
            stream.empty((size,), np.uint8) if size else None, plan.room_for(k), queries.tally,
            shared=plan.shared_bytes(k),
        )  # fmt: skip

    def _merge_on_cpu(
        self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first_row: int
    ) -> None:
        metric, k = self.metric, self.k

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
            writes=[self.rows, self.distances, queries.limits, queries.tally],
        )
