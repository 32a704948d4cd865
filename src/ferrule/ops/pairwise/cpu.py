"""All distances, with NumPy."""

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric, paired_distances, widened
from ferrule.ops.pairwise.widened import Widened
from ferrule.runtime import Array, Stream

TERMS_PER_BLOCK = 1 << 28


def stored_width(stream: Stream, width: int) -> int:
    return width


def widen(stream: Stream, values: Array, metric: Metric, invalid: Array, wide: Array) -> None:
    def widen(values: HostArray, invalid: HostArray, wide: HostArray) -> None:
        for block in row_blocks(len(values), values.shape[1]):
            wide[block], valid = widened(values[block], metric)
            invalid[block] |= ~valid
        wide[np.flatnonzero(invalid)] = np.nan

    run_on_cpu(stream, widen, reads=[values], writes=[invalid, wide])


def all_distances(stream: Stream, a: Widened, b: Widened, out: Array, first_column: int) -> None:
    def all_distances(shorter: HostArray, longer: HostArray, distances: HostArray) -> None:
        shorter, longer = shorter[: a.rows], longer[: b.rows]
        distances = distances[:, first_column : first_column + b.rows]
        if a.rows > b.rows:  # every metric is symmetric to the bit
            shorter, longer, distances = longer, shorter, distances.T
        for block in row_blocks(len(longer), a.width, elements=1 << 15):
            scratch = np.empty_like(longer[block])
            for vector, line in zip(shorter, distances, strict=True):
                scratch[:] = longer[block]
                line[block] = paired_distances(vector, scratch, a.metric)

    run_on_cpu(stream, all_distances, reads=[a.values, b.values], writes=[out])
