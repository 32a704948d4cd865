"""Finds rows with equal values. No precision separates them, so searches set the surplus aside."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import host_views, row_blocks, subwarp_blocks, subwarp_kernel
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

BYTES_PER_ROW = 12


# The results of one of the two kernels, `fingerprint` or `compare`, in this type, for these rows.
_PerRow = Callable[..., HostArray]


def _on_cpu(values: HostArray, name: str, dtype: type, *rows: RowIds) -> HostArray:
    kernel = getattr(cpu_kernels(), name)
    result: HostArray = np.empty(len(rows[0]), dtype)
    rows = tuple(np.ascontiguousarray(own, np.int32) for own in rows)

    def fill(block: slice) -> None:
        kernel(values, *(own[block] for own in rows), block.stop - block.start, result[block])

    for_each_block(fill, row_blocks(len(result), values.shape[1], 1 << 20))
    return result


def _on_gpu(stream: Stream, values: Array, name: str, dtype: type, *rows: RowIds) -> HostArray:
    count, width = len(rows[0]), values.shape[1]
    kernel, result = subwarp_kernel(name, values.dtype, width), stream.empty((count,), dtype)
    blocks, on_device = subwarp_blocks(count, width), [*map(stream.upload, rows)]
    stream.launch(kernel, blocks, 256, values, width, *on_device, count, result)
    return stream.download(result)


def _find_on_cpu(stream: Stream, values: Array, rows: RowIds) -> tuple[RowIds, RowIds]:
    return find_identical_on_host(host_views(stream, reads=[values])[0], rows)


def _find_on_gpu(stream: Stream, values: Array, rows: RowIds) -> tuple[RowIds, RowIds]:
    return _find(partial(_on_gpu, stream, values), rows)


def find_identical_on_host(values: HostArray, rows: RowIds) -> tuple[RowIds, RowIds]:
    return _find(partial(_on_cpu, values), rows)


find_identical = dispatch(cpu=_find_on_cpu, gpu=_find_on_gpu)


def _find(per_row: _PerRow, rows: RowIds) -> tuple[RowIds, RowIds]:
    """For each of `rows` (in order): the lowest of them with equal values, and how many are lower.

    When the fingerprints of different rows collide, an identical row may be missed. Rows that are
    reported as identical always are.
    """
    firsts, ranks = rows.copy(), np.zeros(len(rows), np.int32)
    if len(rows) < 2:
        return firsts, ranks
    kernels, prints = cpu_kernels(), per_row("fingerprint", np.uint32, rows)
    table = np.zeros(1 << (3 * len(rows) // 2).bit_length(), np.int32)
    later, leaders = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32)
    if count := kernels.match_fingerprints(prints, len(rows), table, len(table), later, leaders):
        later, leaders = later[:count], leaders[:count]
        equal = per_row("compare", np.uint8, rows[later], rows[leaders])
        kernels.rank_copies(later, leaders, equal, count, firsts, ranks)
    return firsts, ranks
