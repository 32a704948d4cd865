"""Finds rows with equal values. No precision separates them, so searches set the surplus aside."""

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import row_blocks, run_on_cpu, subwarp_blocks, subwarp_kernel
from ferrule.runtime import Array, Stream

BYTES_PER_ROW = 12


def _fingerprint(values: HostArray, rows: HostArray, prints: HostArray) -> None:
    width = values.shape[1]
    weights = np.random.default_rng(0).integers(0, 2**64, width, np.uint64) | np.uint64(1)
    for block in row_blocks(len(rows), width):
        bits = (values[rows[block]].astype(np.float64) + 0.0).view(np.uint64)
        prints[block] = ((bits ^ bits >> np.uint64(32)) @ weights) >> np.uint64(32)


def _compare(values: HostArray, rows: HostArray, others: HostArray, equal: HostArray) -> None:
    for block in row_blocks(len(rows), values.shape[1]):
        equal[block] = (values[rows[block]] == values[others[block]]).all(axis=1)


def _on_cpu(stream: Stream, name: str, values: Array, rows: list[Array], result: Array) -> None:
    function = _fingerprint if name == "fingerprint" else _compare
    run_on_cpu(stream, function, reads=[values, *rows], writes=[result])


def _on_gpu(stream: Stream, name: str, values: Array, rows: list[Array], result: Array) -> None:
    count, width = len(result), values.shape[1]
    kernel = subwarp_kernel(name, values.dtype, width)
    stream.launch(kernel, subwarp_blocks(count, width), 256, values, width, *rows, count, result)


def _per_row(stream: Stream, name: str, dtype: type, values: Array, *rows: RowIds) -> HostArray:
    """The results of one of the two kernels in identical.cu."""
    result = stream.empty((len(rows[0]),), dtype)
    dispatch(cpu=_on_cpu, gpu=_on_gpu)(stream, name, values, [*map(stream.upload, rows)], result)
    return stream.download(result)


def find_identical(stream: Stream, values: Array, rows: RowIds) -> tuple[RowIds, RowIds]:
    """For each of `rows` (in order): the lowest of them with equal values, and how many are lower.

    When the fingerprints of different rows collide, an identical row may be missed. Rows that are
    reported as identical always are.
    """
    firsts, ranks = rows.copy(), np.zeros(len(rows), np.int32)
    if len(rows) < 2:
        return firsts, ranks
    keys = _per_row(stream, "fingerprint", np.uint32, values, rows).astype(np.uint64)
    keys <<= np.uint64(32)
    keys |= np.arange(len(rows), dtype=np.uint64)
    keys.sort()
    order = keys.astype(np.uint32)
    later = np.flatnonzero(np.diff(keys >> np.uint64(32)) == 0) + 1
    if len(later):
        starts = np.maximum.accumulate(np.where(np.diff(later, prepend=-1) > 1, later - 1, 0))
        pairs = rows[order[later]], rows[order[starts]]
        equal = _per_row(stream, "compare", np.uint8, values, *pairs).astype(bool)
        copies, leaders = order[later[equal]], order[starts[equal]]
        places = np.arange(len(copies))
        fresh = np.diff(leaders.astype(np.int64), prepend=-1) != 0
        firsts[copies] = rows[leaders]
        ranks[copies] = places - np.maximum.accumulate(np.where(fresh, places, 0)) + 1
    return firsts, ranks
