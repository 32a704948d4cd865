"""The mean and the scatter matrix of rows, one chunk at a time.

A chunk is centred on its own mean, so neither an offset nor a drift through the rows costs digits.
"""

import numpy as np

from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.dispatch import dispatch, for_device
from ferrule.ops.pca.covariance import cpu, gpu
from ferrule.ops.pca.covariance.stats import ColumnStats
from ferrule.runtime import Array, Stream

working_bytes = dispatch(cpu.working_bytes, gpu.working_bytes)
# Adds the outer product with itself of `shift`, and of each valid row less their mean.
add_scatter = dispatch(cpu.add_scatter, gpu.add_scatter)
_column_totals = dispatch(cpu.column_totals, gpu.column_totals)


def most_rows(stream: Stream, width: int) -> int:
    """The rows of a chunk where memory is no object: it takes a fraction of a second."""
    values = for_device(stream, cpu=cpu.VALUES_PER_CHUNK, gpu=gpu.VALUES_PER_CHUNK)
    return max(2048, values // max(width, 16))


def column_stats(stream: Stream, values: Array, valid: Mask | None) -> ColumnStats:
    """Waits for the device. At least one row must be valid."""
    total, least, greatest = _column_totals(stream, values, valid)
    rows = len(values) if valid is None else int(np.count_nonzero(valid))
    # Clipping makes the mean of a constant column exact, and so its variance 0.
    return ColumnStats(values, valid, rows, np.clip(total / rows, least, greatest), least, greatest)
