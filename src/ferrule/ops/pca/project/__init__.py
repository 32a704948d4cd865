"""Maps rows through a matrix in float64: (row - before) @ matrix + after."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import ceil_div, on_gpu, row_blocks, run_on_cpu, subwarp_kernel
from ferrule.runtime import Array, Stream

_TILE = 64


class Affine(NamedTuple):
    before: Array
    matrix: Array
    after: Array


def map_rows(stream: Stream, values: Array, invalid: Array, affine: Affine, mapped: Array) -> None:
    """Fills `mapped`. Rows that `invalid` marks become NaN."""
    (rows, width), columns = values.shape, mapped.shape[1]

    def map_rows(
        values: HostArray,
        invalid: HostArray,
        before: HostArray,
        matrix: HostArray,
        after: HostArray,
        mapped: HostArray,
    ) -> None:
        with np.errstate(all="ignore"):
            for block in row_blocks(rows, max(width, columns), 1 << 18):
                centred = values[block].astype(np.float64)
                centred -= before
                np.add(centred @ matrix, after, out=mapped[block])
        mapped[invalid > 0] = np.nan

    if on_gpu(stream):
        stream.launch(
            subwarp_kernel("map_rows", values.dtype, 1),
            (ceil_div(rows, _TILE), ceil_div(columns, _TILE)), 256,
            values, rows, width, invalid, *affine, columns, mapped,
        )  # fmt: skip
    else:
        run_on_cpu(stream, map_rows, reads=[values, invalid, *affine], writes=[mapped])
