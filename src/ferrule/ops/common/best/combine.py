"""Joins the answers for the parts of an index, on the host or on the device where they are."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowNumbers
from ferrule.ops.common.best import Best
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, run_on_cpu
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array, Stream

Found = tuple[Any, Any]  # rows and distances, queries x k: both NumPy arrays, or both `Array`s


def merge_on_host(metric: Metric, first: int, *arrays: HostArray) -> None:
    later_rows, later_distances, rows, distances = arrays
    own = np.flatnonzero(metric.sign * later_distances[:, 0] < metric.sign * distances[:, -1])
    if len(own):
        both = np.hstack([distances[own], later_distances[own]])
        order = np.argsort(metric.sign * both, axis=1, kind="stable")[:, : rows.shape[1]]
        best = np.arange(len(own))[:, None], order
        rows[own] = np.hstack([rows[own], later_rows[own] + first])[best]
        distances[own] = both[best]


def merge(stream: Stream, metric: Metric, found: Found, later: Found, first: int) -> Found:
    """The best k of two answers, of which `later` counts its rows from `first`. Uses up `found`."""

    def merge_answers(*arrays: HostArray) -> None:
        merge_on_host(metric, first, *arrays)

    count, k = found[0].shape
    if not isinstance(found[0], Array):
        merge_answers(*later, *found)
    elif for_device(stream, cpu=True, gpu=False):
        run_on_cpu(stream, merge_answers, reads=later, writes=found)
    elif count:
        best = Best.unwritten(stream, metric, count, k, pinned=False)
        stream.launch(
            gpu_kernel("merge_answers"), ceil_div(count, 64), 64,
            metric, *found, *later, first, count, k, best.rows, best.distances,
        )  # fmt: skip
        return best.rows, best.distances
    return found


def renumbered(places: HostArray, numbers: RowNumbers, shift: int) -> RowNumbers:
    """`numbers[place]`, or beyond those `place + shift`. Padding stays -1."""
    rows: RowNumbers = places + np.int64(shift)
    if len(numbers):
        np.copyto(rows, numbers.take(places, mode="clip"), where=places < len(numbers))
    rows[places < 0] = -1
    return rows


def renumber(stream: Stream, rows: Array, numbers: Array, shift: int) -> None:
    """The same, in place on a device."""

    def renumber_rows(numbers: HostArray, rows: HostArray) -> None:
        rows[:] = renumbered(rows, numbers, shift)

    if for_device(stream, cpu=True, gpu=False):
        run_on_cpu(stream, renumber_rows, reads=[numbers], writes=[rows])
    elif size := rows.size:
        kernel = gpu_kernel("renumber_rows")
        stream.launch(kernel, ceil_div(size, 256), 256, numbers, len(numbers), shift, size, rows)
