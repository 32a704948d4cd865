"""All distances, on the CPU."""

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.native import cpu_kernels, padded_width
from ferrule.ops.pairwise.widened import Widened
from ferrule.runtime import Array, Stream

TERMS_PER_BLOCK = 1 << 28

_TERMS_PER_THREAD = 1 << 22


def stored_width(stream: Stream, width: int) -> int:
    return padded_width(width)


def widen(stream: Stream, values: Array, metric: Metric, invalid: Array, wide: Array) -> None:
    kernels = cpu_kernels()

    def widen(values: HostArray, invalid: HostArray, wide: HostArray) -> None:
        valid = np.empty(len(values), bool)
        kernels.widen_rows(metric, values, wide, valid)
        invalid |= ~valid
        wide[np.flatnonzero(invalid)] = np.nan

    run_on_cpu(stream, widen, reads=[values], writes=[invalid, wide])


def all_distances(stream: Stream, a: Widened, b: Widened, out: Array, first_column: int) -> None:
    kernels = cpu_kernels()

    def all_distances(*views: HostArray) -> None:
        lines, invalid_lines, columns, invalid_columns, distances = views

        def fill(block: slice) -> None:
            target = distances[block], distances.shape[1], first_column
            if a.metric.counts_bits:
                own = lines[block], invalid_lines[block]
                kernels.all_bit_distances(*own, columns, invalid_columns, *target)
            else:
                count = block.stop - block.start
                kernels.all_distances(
                    a.metric, a.width, lines[block], count, columns, b.rows, *target
                )

        terms = max(1, b.rows) * padded_width(a.width)
        for_each_block(fill, row_blocks(a.rows, terms, _TERMS_PER_THREAD))

    run_on_cpu(
        stream, all_distances, reads=[a.values, a.invalid, b.values, b.invalid], writes=[out]
    )
