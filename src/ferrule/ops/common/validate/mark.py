"""Finds the rows that hold a NaN or an infinity, or are too long to square."""

from typing import Any

from numpy.typing import NDArray

from ferrule.ops.common.kernels import on_gpu, row_blocks, run_on_cpu, team_blocks, team_kernel
from ferrule.ops.common.metrics import Metric, widened
from ferrule.runtime import Array, Stream


def mark_unusable(stream: Stream, values: Array, flawed: Array) -> None:
    """Sets the bytes of `flawed` for such rows, and leaves the others as they are."""
    rows, width = values.shape

    def mark_unusable(values: NDArray[Any], flawed: NDArray[Any]) -> None:
        for block in row_blocks(rows, width):
            flawed[block] |= ~widened(values[block], Metric.EUCLIDEAN)[1]

    if on_gpu(stream):
        kernel = team_kernel("common/validate/mark.cu", "mark_unusable", values.dtype, width)
        stream.launch(kernel, team_blocks(rows, width), 256, values, rows, width, flawed)
    else:
        run_on_cpu(stream, mark_unusable, reads=[values], writes=[flawed])
