"""Finds rows with equal values. No precision separates them, so searches set the surplus aside."""

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import (
    on_gpu,
    row_blocks,
    run_on_cpu,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.runtime import Array, Stream

BYTES_PER_ROW = 12


def _fingerprints(stream: Stream, values: Array, rows: RowIds) -> NDArray[np.uint32]:
    count, width = len(rows), values.shape[1]
    numbers, prints = stream.upload(rows), stream.empty((count,), np.uint32)

    def fingerprint(values: HostArray, numbers: HostArray, prints: HostArray) -> None:
        weights = np.random.default_rng(0).integers(0, 2**64, width, np.uint64) | np.uint64(1)
        for block in row_blocks(count, width):
            bits = (values[numbers[block]].astype(np.float64) + 0.0).view(np.uint64)
            prints[block] = ((bits ^ bits >> np.uint64(32)) @ weights) >> np.uint64(32)

    if on_gpu(stream):
        kernel = subwarp_kernel("fingerprint", values.dtype, width)
        stream.launch(
            kernel, subwarp_blocks(count, width), 256, values, width, numbers, count, prints
        )
    else:
        run_on_cpu(stream, fingerprint, reads=[values, numbers], writes=[prints])
    return stream.download(prints)


def _equal(stream: Stream, values: Array, rows: RowIds, others: RowIds) -> NDArray[np.bool_]:
    count, width = len(rows), values.shape[1]
    left, right, equal = (
        stream.upload(rows),
        stream.upload(others),
        stream.empty((count,), np.uint8),
    )

    def compare(values: HostArray, left: HostArray, right: HostArray, equal: HostArray) -> None:
        for block in row_blocks(count, width):
            equal[block] = (values[left[block]] == values[right[block]]).all(axis=1)

    if on_gpu(stream):
        kernel = subwarp_kernel("compare", values.dtype, width)
        blocks = subwarp_blocks(count, width)
        stream.launch(kernel, blocks, 256, values, width, left, right, count, equal)
    else:
        run_on_cpu(stream, compare, reads=[values, left, right], writes=[equal])
    return stream.download(equal).astype(bool)


def find_twins(stream: Stream, values: Array, rows: RowIds) -> tuple[RowIds, RowIds]:
    """For each of `rows` (in order): the lowest of them with equal values, and how many are lower.

    When the fingerprints of different rows collide, a row may be reported as having no twin. A
    reported twin is always a true one.
    """
    firsts, ranks = rows.copy(), np.zeros(len(rows), np.int32)
    if len(rows) < 2:
        return firsts, ranks
    keys = _fingerprints(stream, values, rows).astype(np.uint64) << np.uint64(32)
    keys |= np.arange(len(rows), dtype=np.uint64)
    keys.sort()
    order = keys.astype(np.uint32)
    later = np.flatnonzero(np.diff(keys >> np.uint64(32)) == 0) + 1
    if len(later):
        starts = np.maximum.accumulate(np.where(np.diff(later, prepend=-1) > 1, later - 1, 0))
        equal = _equal(stream, values, rows[order[later]], rows[order[starts]])
        twins, leaders = order[later[equal]], order[starts[equal]]
        places = np.arange(len(twins))
        fresh = np.diff(leaders.astype(np.int64), prepend=-1) != 0
        firsts[twins] = rows[leaders]
        ranks[twins] = places - np.maximum.accumulate(np.where(fresh, places, 0)) + 1
    return firsts, ranks
