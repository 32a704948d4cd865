"""Quick checks on the device: for unusable rows of a matrix, and for answers that are short."""

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import (
    on_gpu,
    row_blocks,
    run_on_cpu,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.metrics import Metric, widened
from ferrule.runtime import Array, Stream


def validate(stream: Stream, values: Array, metric: Metric) -> tuple[Array | None, RowIds]:
    """The float64 lengths that kernels need under cosine (else None), and the unusable rows."""
    count, width = values.shape
    lengths, invalid = stream.empty((count,), np.float64), stream.zeros((1,), np.int32)

    def validate(values: HostArray, lengths: HostArray, invalid: HostArray) -> None:
        for block in row_blocks(count, width):
            lengths[block] = np.where(widened(values[block], metric)[1], 1, -1)
        invalid[0] = (lengths < 0).any()

    if not on_gpu(stream):
        run_on_cpu(stream, validate, reads=[values], writes=[lengths, invalid])
    elif count:
        kernel = subwarp_kernel("validate", values.dtype, width)
        blocks = subwarp_blocks(count, width)
        stream.launch(kernel, blocks, 256, metric, values, width, count, lengths, invalid)
    unusable = np.flatnonzero(stream.download(lengths) < 0 if stream.download(invalid)[0] else [])
    needed = metric.normalises and on_gpu(stream)
    return lengths if needed else None, unusable.astype(np.int32)
