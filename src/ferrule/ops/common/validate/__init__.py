"""Quick checks on the device: for unusable rows of a matrix, and for answers that are short."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.kernels import (
    ceil_div,
    gpu_kernel,
    on_gpu,
    row_blocks,
    run_on_cpu,
    team_blocks,
    team_kernel,
)
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.exact.batch import Numbers
from ferrule.runtime import Array, Stream

View = NDArray[Any]


def vet(stream: Stream, values: Array, metric: Metric) -> tuple[Array | None, Numbers]:
    """The float64 lengths that kernels need under cosine (else None), and the unusable rows."""
    count, width = values.shape
    lengths, flawed = stream.empty((count,), np.float64), stream.zeros((1,), np.int32)

    def vet(values: View, lengths: View, flawed: View) -> None:
        for block in row_blocks(count, width):
            lengths[block] = np.where(widened(values[block], metric)[1], 1, -1)
        flawed[0] = (lengths < 0).any()

    if not on_gpu(stream):
        run_on_cpu(stream, vet, reads=[values], writes=[lengths, flawed])
    elif count:
        kernel = team_kernel("common/validate/validate.cu", "vet", values.dtype, width)
        blocks = team_blocks(count, width)
        stream.launch(kernel, blocks, 256, metric, values, width, count, lengths, flawed)
    unusable = np.flatnonzero(stream.download(lengths) < 0 if stream.download(flawed)[0] else [])
    needed = metric is Metric.COSINE and on_gpu(stream)
    return lengths if needed else None, unusable.astype(np.int32)


def has_padding(stream: Stream, rows: Array) -> bool:
    """Whether any line of a queries x k matrix of row numbers ends in -1. Blocks."""
    count, k = rows.shape
    if rows.size <= 4096 or not on_gpu(stream):
        return bool(stream.download(rows)[:, -1].min() < 0)
    kernel, found = (
        gpu_kernel("common/validate/padding.cu", "find_padding"),
        stream.device.pinned((1,), np.int32),
    )
    stream.launch(kernel, ceil_div(count, 256), 256, rows, count, k, found)
    return bool(found.read()[0])
