"""Limits that are guessed from a sample of the rows and proved afterwards. GPU only.

A sixteenth of the rows holds about a sixteenth of a query's best k. So its 25th best is nearly
always worse than the 100th best of all rows, and a far tighter limit than its own 100th best. The
scan's estimate of that cost will do, so nothing is refined until the scan is over. Every row that
a guess drops costs more than the guess. If the k-th best gives a limit as low, no dropped row
belongs to the answer. Any other query must be searched again.
"""

import functools
import math

import numpy as np

from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import ceil_div, gpu_kernel
from ferrule.ops.exact.batch import QuantizedQueries
from ferrule.runtime import Stream

_LEAST_BOLD_K = 32  # below it, a lower rank than k gains too little for its risk
# Every sample has the first tile, whose rows are nearest to the centre and so to many queries.
_FIRST_TILE_SHARE = 0.02
_RISK = 1e-6  # of one wrong guess, if rows fall into the sample independently
_DEVIATIONS = 5


@functools.lru_cache(256)
def safe_rank(k: int, stride: int) -> int:
    """A sample of one row in `stride` will hold fewer of the best k, by the Chernoff bound."""
    if k < _LEAST_BOLD_K:
        return k
    share = min(1 / stride + _FIRST_TILE_SHARE, 1)
    for rank in range(int(k * share) + 1, k):
        own = rank / k
        divergence = own * math.log(own / share) + (1 - own) * math.log((1 - own) / (1 - share))
        if math.exp(-k * divergence) <= _RISK:
            return rank
    return k


def caution_for(width: int) -> float:
    """The share of its error bound that an estimate is raised by, for the sake of ties.

    Rounding errors point anywhere, so their usual effect is the bound over the root of the width.
    """
    return min(1.0, _DEVIATIONS / math.sqrt(width))


class Guesses:
    """The limits that a batch has after its last guess, whose `best` started empty."""

    def __init__(self, stream: Stream, best: Best, queries: QuantizedQueries) -> None:
        self._stream, self._best, self._queries = stream, best, queries
        self._limits = stream.upload(queries.limits)
        # Pinned blocks are reused only at the same size.
        self._wrong = stream.device.pinned((1 << queries.count.bit_length(),), np.uint8)

    def check(self) -> None:
        best, queries = self._best, self._queries
        gpu_kernel("check_guesses")(
            self._stream, ceil_div(queries.count, 256), 256, metric=best.metric,
            best_distances=best.distances, k=best.rows.shape[1], slots=queries.slots,
            count=queries.count, cost_lines=queries.cost_lines, guesses=self._limits,
            wrong=self._wrong,
        )  # fmt: skip

    def wrong(self) -> Mask:
        """As of the last `check`."""
        return self._wrong.read()[: self._queries.count].view(bool)
