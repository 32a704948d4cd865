"""What the first pass over a chunk hands to the second."""

from typing import NamedTuple

from ferrule.ops.common.arrays import Floats, Mask
from ferrule.runtime import Array


class ColumnStats(NamedTuple):
    """Each column's mean and extremes over the `valid` rows of `values`, or over all for None."""

    values: Array
    valid: Mask | None
    rows: int  # that are valid
    mean: Floats  # NaN if the column holds one
    least: Floats
    greatest: Floats
