"""The short path of an index on a GPU under a boolean mask: it reads only the rows that pass.

The card needs less time for that than the general path needs to look at the mask.
"""

from typing import Any

import numpy as np

from ferrule.algorithms.index.segment import Pending, pending
from ferrule.algorithms.index.snapshot import Snapshot
from ferrule.core.loader import ChunkLoader
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.exact import direct
from ferrule.runtime import Array

# So many elements are read before an approximate search under a filter has begun.
MOST_ELEMENTS = 1 << 27
_MOST_QUERIES = 16


def scan_passing(held: Snapshot[Any], asked: ChunkLoader, k: int, where: object) -> Pending | None:
    """The exact answer, or None if the call does not suit this path."""
    call, rows = asked.call, held.main.rows
    if type(where) is not np.ndarray or where.dtype != bool or where.shape != (rows.count,):
        return None
    on_gpu = for_device(call.stream, cpu=False, gpu=True)
    whole = held.plain and held.main.mask is None and rows.count < 2**31
    if not (whole and isinstance(rows.values, Array) and on_gpu):
        return None
    if asked.rows > _MOST_QUERIES:
        return None
    bits, passing = direct.packed(where)
    if passing * rows.width * asked.rows > MOST_ELEMENTS:
        return None
    if not direct.suits(call.stream, passing, rows.width, asked.rows, k, quantized=False):
        return None
    if len((chunk := asked.load()).unreadable):
        return None
    wait = direct.queue(
        call.stream, rows.values, bits, chunk.values, False, rows.metric, k, call.blocking
    )
    return pending(wait, rows.metric, held.catalog.labels(asked.source))
