"""The k nearest rows of a small search on a GPU, without planning or quantizing."""

from typing import Any

import numpy as np

from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import fits
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact import direct


def search_directly(
    rows: ChunkLoader, queries: ChunkLoader, metric: Metric, mask: Mask | None, k: int,
    quantized: bool,
) -> tuple[Any, Any] | None:  # fmt: skip
    """The row numbers and distances, or None if the general search must answer.

    That one keeps to a memory limit, and deals with invalid rows.
    """
    call, stream = rows.call, rows.call.stream
    if call.limit is not None or stream.budget is not None:
        return None
    passing = rows.rows if mask is None else int(np.count_nonzero(mask))
    if not direct.suits(stream, passing, rows.width, queries.rows, k, quantized):
        return None
    if rows.rows >= 2**31 or (rows.whole is None and not fits(call, rows.chunk_bytes(rows.rows))):
        return None
    data, asked = rows.load(), queries.load()
    if len(data.unreadable) or len(asked.unreadable):
        return None
    own = queries is rows
    best = direct.search(stream, data.values, mask, asked.values, own, metric, k, call.blocking)
    if best is None:
        return None
    call.report("Searching", queries.rows, queries.rows)
    return (best.rows.read(), best.distances.read()) if best.pinned else (best.rows, best.distances)
