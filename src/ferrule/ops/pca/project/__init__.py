"""Maps rows through a matrix in float64: (row - before) @ matrix + after."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.kernels import ceil_div, on_gpu, row_blocks, run_on_cpu, team_kernel
from ferrule.runtime import Array, Stream

View = NDArray[Any]

_TILE = 64


class Affine(NamedTuple):
    before: Array
    matrix: Array
    after: Array


def map_rows(stream: Stream, values: Array, flawed: Array, affine: Affine, mapped: Array) -> None:
    """Fills `mapped`. Rows that `flawed` marks become NaN."""
    (rows, width), columns = values.shape, mapped.shape[1]

    def map_rows(
        values: View, flawed: View, before: View, matrix: View, after: View, mapped: View
    ) -> None:
        with np.errstate(all="ignore"):
            for block in row_blocks(rows, max(width, columns), 1 << 18):
                centred = values[block].astype(np.float64)
                centred -= before
                np.add(centred @ matrix, after, out=mapped[block])
        mapped[flawed > 0] = np.nan

    if on_gpu(stream):
        stream.launch(
            team_kernel("pca/project/project.cu", "map_rows", values.dtype, 1),
            (ceil_div(rows, _TILE), ceil_div(columns, _TILE)), 256,
            values, rows, width, flawed, *affine, columns, mapped,
        )  # fmt: skip
    else:
        run_on_cpu(stream, map_rows, reads=[values, flawed, *affine], writes=[mapped])
