"""Rounds vectors to the int8 codes that guide a walk. No returned distance comes from them."""

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.kernels import (
    on_gpu,
    row_blocks,
    run_on_cpu,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.metrics import widened
from ferrule.ops.exact.batch import QuantParams
from ferrule.ops.graph import plan
from ferrule.ops.graph.parts import Codes, Rows
from ferrule.runtime import Stream

_LARGEST_STEP = 1e12  # as in codes.cu


def rounded(centred: Floats, scale: float) -> tuple[NDArray[np.float32], Floats]:
    """Whole numbers from -127 to 127, and each vector's step after scaling."""
    with np.errstate(over="ignore", under="ignore"):
        multipliers = 127 / np.maximum(np.abs(centred).max(axis=1), 1e-300)
        codes = np.rint(centred * multipliers[:, None]).astype(np.float32)
        return codes, np.minimum(scale / multipliers, _LARGEST_STEP)


def round_nodes(stream: Stream, rows: Rows, params: QuantParams, chosen: RowIds) -> Codes:
    """The codes of the `chosen` rows, which must be usable."""
    count, width = len(chosen), rows.values.shape[1]
    lines = plan.lines(width)
    result = Codes(
        stream.empty((count, 128 * lines if on_gpu(stream) else width), np.int8),
        stream.empty((count, 2), np.float32),
    )

    def round_nodes(
        values: HostArray, centre: HostArray, codes: HostArray, terms: HostArray
    ) -> None:
        for block in row_blocks(count, width):
            centred = widened(values[chosen[block]], params.metric)[0] - centre
            whole, steps = rounded(centred, params.scale)
            codes[block], terms[block, 0] = whole, steps
            terms[block, 1] = np.einsum("ij,ij->i", whole, whole) * steps**2 / 2
        if params.metric.is_product:
            terms[:, 1] = 0

    if not on_gpu(stream):
        run_on_cpu(stream, round_nodes, reads=[rows.values, params.centre], writes=result)
    elif count:
        stream.launch(
            subwarp_kernel("round_nodes", rows.values.dtype, width, LINES=lines),
            subwarp_blocks(count, width), 256,
            params.metric, rows.values, width, rows.lengths, stream.upload(chosen), count,
            params.centre, params.scale, *result,
        )  # fmt: skip
    return result
