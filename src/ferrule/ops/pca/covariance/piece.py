"""What the two passes over a piece of rows take and give."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats
from ferrule.runtime import Array


@dataclass(frozen=True, slots=True)
class Piece:
    """Rows on the device, of which those that `usable` marks count. None marks all."""

    values: Array
    usable: NDArray[np.bool_] | None

    @property
    def count(self) -> int:
        return len(self.values) if self.usable is None else int(np.count_nonzero(self.usable))


class Summary(NamedTuple):
    """Each column's mean and extremes. A NaN in a column makes its mean NaN."""

    mean: Floats
    least: Floats
    greatest: Floats
