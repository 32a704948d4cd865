"""Finds the rows that hold a NaN or an infinity, or are too long to square."""

from typing import Any

from numpy.typing import NDArray

from ferrule.ops.common.kernels import (
    on_gpu,
    row_blocks,
    run_on_cpu,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.metrics import Metric, widened
from ferrule.runtime import Array, Stream


def mark_unusable(stream: Stream, values: Array, invalid: Array) -> None:
    """Sets the bytes of `invalid` for such rows, and leaves the others as they are."""
    rows, width = values.shape

    def mark_unusable(values: NDArray[Any], invalid: NDArray[Any]) -> None:
        for block in row_blocks(rows, width):
            invalid[block] |= ~widened(values[block], Metric.EUCLIDEAN)[1]

    if on_gpu(stream):
        kernel = subwarp_kernel("mark_unusable", values.dtype, width)
        stream.launch(kernel, subwarp_blocks(rows, width), 256, values, rows, width, invalid)
    else:
        run_on_cpu(stream, mark_unusable, reads=[values], writes=[invalid])
