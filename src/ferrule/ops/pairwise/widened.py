"""The form in which both devices compare vectors."""

from typing import NamedTuple

from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array

TILE = 64  # as in layout.cuh; `values` has a multiple of this many rows


class Widened(NamedTuple):
    """Float64 copies of vectors, in the layout that the device wants. Invalid ones are NaN.

    Packed bits stay as they are stored, with a flag for each that is `invalid`.
    """

    metric: Metric
    rows: int
    width: int
    values: Array
    invalid: Array
