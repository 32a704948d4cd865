"""Finds rows with equal values. No precision separates them, so searches set the surplus aside."""

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import (
    ceil_div,
    host_views,
    row_blocks,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

BYTES_PER_ROW = 20  # on a GPU: its number, its answer, and one and a half slots


def find_identical_on_host(values: HostArray, rows: RowIds) -> RowIds:
    kernels, count, width = cpu_kernels(), len(rows), values.shape[1]
    rows, prints = np.ascontiguousarray(rows, np.int32), np.empty(count, np.uint32)

    def fingerprint(block: slice) -> None:
        kernels.fingerprint(values, rows[block], block.stop - block.start, prints[block])

    for_each_block(fingerprint, row_blocks(count, width, 1 << 20))
    table, firsts = np.zeros(1 << (3 * count // 2).bit_length(), np.int32), rows.copy()
    kernels.match_fingerprints(prints, rows, count, table, len(table), firsts)

    def confirm(block: slice) -> None:
        kernels.confirm_firsts(values, rows[block], block.stop - block.start, firsts[block])

    for_each_block(confirm, row_blocks(count, width, 1 << 20))
    return firsts


def _find_on_cpu(stream: Stream, values: Array, rows: RowIds) -> RowIds:
    return find_identical_on_host(host_views(stream, reads=[values])[0], rows)


def _find_on_gpu(stream: Stream, values: Array, rows: RowIds) -> RowIds:
    count, width = len(rows), values.shape[1]
    if count < 2:
        return rows.copy()
    table, firsts = stream.zeros((count + count // 2,), np.uint64), stream.empty((count,), np.int32)
    subwarp_kernel("claim_slots", values.dtype, width)(
        stream, subwarp_blocks(count, width), 256, values=values, width=width,
        rows=stream.upload(rows), count=count, table=table, size=len(table), slots=firsts,
    )  # fmt: skip
    kernel = subwarp_kernel("read_slots", values.dtype, width)
    stream.launch(kernel, ceil_div(count, 256), 256, table, count, firsts)
    return stream.download(firsts)


# For each of `rows`, which rise: the lowest of them with equal values. On the CPU, an identical row
# is missed when its fingerprint is also that of a different, earlier row.
find_identical = dispatch(cpu=_find_on_cpu, gpu=_find_on_gpu)


def count_earlier(firsts: RowIds) -> RowIds:
    """For each of the rows that have these `firsts`: how many of its copies come before it."""
    seen, earlier = np.zeros(firsts.max(initial=0) + 1, np.int32), np.empty_like(firsts)
    cpu_kernels().count_earlier(firsts, len(firsts), seen, earlier)
    return earlier
