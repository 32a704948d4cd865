"""Tighter limits for a large k, guessed from a sample of the rows and proved afterwards. GPU only.

A sixteenth of the rows holds about a sixteenth of a query's best k. So its 25th best is nearly
always worse than the 100th best of all rows, and a far tighter limit than its own 100th best.
Every row that such a limit drops is worse than the guess. If k rows reach the guess, no dropped row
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

LEAST_K = 32  # below it, guesses are hardly tighter than proved limits
# Every sample has the first tile, whose rows are nearest to the centre and so to many queries.
_FIRST_TILE_SHARE = 0.02
_RISK = 1e-6  # of one wrong guess, if rows fall into the sample independently


@functools.lru_cache(256)
def safe_rank(k: int, stride: int) -> int:
    """A sample of one row in `stride` will hold fewer of the best k, by the Chernoff bound."""
    share = min(1 / stride + _FIRST_TILE_SHARE, 1)
    for rank in range(int(k * share) + 1, k):
        own = rank / k
        divergence = own * math.log(own / share) + (1 - own) * math.log((1 - own) / (1 - share))
        if math.exp(-k * divergence) <= _RISK:
            return rank
    return k


class Guesses:
    """The boldest guess so far, for each query of a batch whose `best` started empty."""

    def __init__(self, stream: Stream, best: Best, queries: QuantizedQueries) -> None:
        self._stream, self._queries, self._is_first = stream, queries, True
        self._blocks = ceil_div(queries.count, 256)
        self._shared: dict[str, object] = {
            "metric": best.metric,
            "best_distances": best.distances,
            "k": best.rows.shape[1],
            "slots": queries.slots,
            "count": queries.count,
            "guesses": stream.empty((queries.count,), np.float64),
        }

    def lower_limits(self, rank: int) -> None:
        gpu_kernel("guess_limits")(
            self._stream, self._blocks, 256, 0, **self._shared, rank=rank, is_first=self._is_first,
            cost_lines=self._queries.cost_lines, limits=self._queries.limits,
        )  # fmt: skip
        self._is_first = False

    def wrong(self) -> Mask:
        wrong = self._stream.empty((self._queries.count,), np.uint8)
        gpu_kernel("check_guesses")(self._stream, self._blocks, 256, 0, **self._shared, wrong=wrong)
        return self._stream.download(wrong).view(bool)
