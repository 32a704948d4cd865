"""The best k of each row, with NumPy."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import row_blocks, run_on_cpu
from ferrule.ops.top_k.selection import Selection
from ferrule.runtime import Array


def _best_columns(scores: HostArray, k: int, largest: bool) -> tuple[HostArray, HostArray]:
    """Each row's best `k` columns, best first, and the column of its first NaN or -1."""
    first_nans = np.full(len(scores), -1)
    if scores.dtype.kind in "iu":
        keys = ~scores if largest else scores
    else:
        keys = scores.astype(np.float64 if scores.itemsize == 8 else np.float32)
        if largest:
            np.negative(keys, out=keys)
        if (nans := np.isnan(keys)).any():
            first_nans = np.where(nans.any(axis=1), nans.argmax(axis=1), -1)
            keys[nans] = 0
    threshold = np.partition(keys, k - 1, axis=1)[:, k - 1 : k]
    chosen = keys <= threshold
    if np.count_nonzero(chosen) > k * len(keys):
        tied = keys == threshold
        places = k - np.count_nonzero(keys < threshold, axis=1, keepdims=True)
        chosen &= ~tied | (np.cumsum(tied, axis=1, dtype=np.uint32) <= places)
    columns = np.flatnonzero(chosen).reshape(-1, k) % keys.shape[1]
    order = np.argsort(np.take_along_axis(keys, columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1), first_nans


class CpuSelection(Selection):
    SCORES_PER_RUN = 1 << 25

    def run(
        self, scores: Array, unreadable: Array | None, columns: Array, values: Array
    ) -> HostArray | None:
        first_nans = self.stream.empty((len(scores),), np.int64)
        writes = [columns, values, first_nans]
        run_on_cpu(self.stream, self._select, reads=[scores, unreadable], writes=writes)
        found = self.stream.download(first_nans)
        return found if found.max() >= 0 else None

    def _select(self, scores: HostArray, unreadable: Any, *results: HostArray) -> None:
        columns, values, first_nans = results
        found = min(columns.shape[1], scores.shape[1])
        columns[:, found:], values[:, found:] = -1, self.padding
        for block in row_blocks(len(scores), scores.shape[1], elements=1 << 18):
            best, first_nans[block] = _best_columns(scores[block], found, self.largest)
            columns[block, :found] = best
            values[block, :found] = np.take_along_axis(scores[block], best, axis=1)
        invalid = first_nans >= 0 if unreadable is None else (first_nans >= 0) | (unreadable > 0)
        columns[invalid], values[invalid] = -1, self.padding
