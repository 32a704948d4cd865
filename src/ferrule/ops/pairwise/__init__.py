"""Every distance between two sets of vectors, with the same bits as a search gives."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ferrule.ops.common.dispatch import dispatch, for_device
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.metrics import Metric
from ferrule.ops.pairwise import cpu, gpu
from ferrule.ops.pairwise.widened import TILE, Widened
from ferrule.runtime import Array, Stream

_stored_width = dispatch(cpu.stored_width, gpu.stored_width)
_widen = dispatch(cpu.widen, gpu.widen)
# Fills the columns of `out` from `first_column`, one row for each of `a`.
all_distances = dispatch(cpu.all_distances, gpu.all_distances)


def most_pairs(stream: Stream, width: int) -> int:
    """How many distances take a fraction of a second, so that a call stays interruptible."""
    terms = for_device(stream, cpu=cpu.TERMS_PER_BLOCK, gpu=gpu.TERMS_PER_BLOCK)
    return max(TILE * TILE, terms // max(width, 32))


def widened_bytes(stream: Stream, metric: Metric, width: int) -> int:
    """What `widen` allocates for each row."""
    return 0 if metric.counts_bits else 8 * _stored_width(stream, width)


@contextmanager
def widen(stream: Stream, values: Array, metric: Metric, invalid: Array) -> Iterator[Widened]:
    """Also marks the invalid rows in `invalid`. Rows that it marks already are not looked at."""
    rows, width = values.shape
    if metric.counts_bits:
        yield Widened(metric, rows, width, values, invalid)
        return
    shape = ceil_div(rows, TILE) * TILE, _stored_width(stream, width)
    with stream.empty(shape, np.float64) as wide:
        _widen(stream, values, metric, invalid, wide)
        yield Widened(metric, rows, width, wide, invalid)
