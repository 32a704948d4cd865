"""What selection offers on every device."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.runtime import Array, Stream


class Selection(ABC):
    """Selects from a matrix of `rows` x `width`, any number of its rows at a time."""

    SCORES_PER_RUN: int  # so many take a fraction of a second, which keeps a call interruptible
    bytes_per_row = 8  # the column of its first NaN

    def __init__(
        self, stream: Stream, rows: int, width: int, dtype: np.dtype[Any], k: int, largest: bool
    ) -> None:
        self.stream, self.largest = stream, largest
        self.most_rows = self.SCORES_PER_RUN // max(width, 512)
        worst = -np.inf if largest else np.inf
        if dtype.kind in "iu":
            worst = np.iinfo(dtype).min if largest else np.iinfo(dtype).max
        self.padding = np.array(worst, dtype)

    @abstractmethod
    def run(
        self, scores: Array, unreadable: Array | None, columns: Array, values: Array
    ) -> HostArray | None:
        """Fills `columns` and `values`. If there is a NaN, returns each row's first, or -1.

        Such rows get only padding, as do those that `unreadable` marks.
        """
