"""Maps rows through a matrix in float64: (row - before) @ matrix + after."""

from collections.abc import Sequence

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import ceil_div, row_blocks, run_on_cpu, subwarp_kernel
from ferrule.runtime import Array, Stream

_TILE = 64

Affine = Sequence[Array]  # before, matrix and after


def _cpu(stream: Stream, values: Array, invalid: Array, affine: Affine, mapped: Array) -> None:
    @np.errstate(all="ignore")
    def project(*views: HostArray) -> None:
        values, invalid, before, matrix, after, mapped = views
        for block in row_blocks(len(values), max(matrix.shape), 1 << 18):
            centred = values[block].astype(np.float64)
            centred -= before
            np.add(centred @ matrix, after, out=mapped[block])
        mapped[invalid > 0] = np.nan

    run_on_cpu(stream, project, reads=[values, invalid, *affine], writes=[mapped])


def _gpu(stream: Stream, values: Array, invalid: Array, affine: Affine, mapped: Array) -> None:
    (rows, width), columns, (before, matrix, after) = values.shape, mapped.shape[1], affine
    subwarp_kernel("project", values.dtype, 1)(
        stream, (ceil_div(rows, _TILE), ceil_div(columns, _TILE)), 256,
        values=values, rows=rows, width=width, invalid=invalid, before=before, matrix=matrix,
        after=after, columns=columns, mapped=mapped,
    )  # fmt: skip


# Fills `mapped`. Rows that `invalid` marks become NaN.
project = dispatch(_cpu, _gpu)
