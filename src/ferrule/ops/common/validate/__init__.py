"""Finds invalid rows: with a NaN or an infinity, too long to square, or without a direction."""

import numpy as np

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import host_views, row_blocks, subwarp_blocks, subwarp_kernel
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream


def _flag_on_cpu(stream: Stream, values: Array, metric: Metric, flags: Array) -> None:
    kernels, (stored, marks) = cpu_kernels(), host_views(stream, reads=[values], writes=[flags])
    blocks = row_blocks(len(stored), stored.shape[1], 1 << 20)
    for_each_block(lambda b: kernels.validate(metric, stored, b.start, b.stop, marks), blocks)


def _launch(
    stream: Stream, values: Array, metric: Metric, flags: Array | None,
    lengths: Array | None = None, found: Array | None = None,
) -> None:  # fmt: skip
    count, width = values.shape
    if count:
        kernel = subwarp_kernel("validate", values.dtype, width)
        blocks = subwarp_blocks(count, width)
        stream.launch(kernel, blocks, 256, metric, values, width, count, flags, lengths, found)


def _validate_on_cpu(stream: Stream, values: Array, metric: Metric) -> tuple[Array | None, RowIds]:
    flags = stream.zeros((len(values),), np.uint8)
    _flag_on_cpu(stream, values, metric, flags)
    return None, np.flatnonzero(stream.download(flags)).astype(np.int32)


def _validate_on_gpu(stream: Stream, values: Array, metric: Metric) -> tuple[Array | None, RowIds]:
    lengths, found = stream.empty((len(values),), np.float64), stream.zeros((1,), np.int32)
    _launch(stream, values, metric, None, lengths, found)
    invalid = np.flatnonzero(stream.download(lengths) < 0 if stream.download(found)[0] else [])
    return lengths if metric.normalises else None, invalid.astype(np.int32)


# Sets the bytes of `flags` for the invalid rows, and leaves the others as they are.
flag_invalid = dispatch(cpu=_flag_on_cpu, gpu=_launch)
# Returns the float64 lengths that kernels need under cosine (else None), and the invalid rows.
validate = dispatch(cpu=_validate_on_cpu, gpu=_validate_on_gpu)
