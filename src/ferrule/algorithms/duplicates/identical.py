"""Sets invalid and identical rows aside, so that no search lists their pairs."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from ferrule.algorithms.duplicates.grouping import Copies
from ferrule.algorithms.exact.join import Join
from ferrule.core.loader import ChunkLoader
from ferrule.ops.common.arrays import Mask, RowIds
from ferrule.ops.common.identical import find_identical
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.validate import validate
from ferrule.ops.native import cpu_kernels


def distinct_rows(
    loader: ChunkLoader, mask: Mask | None, alike: Callable[[Copies], Copies] = Copies._make
) -> tuple[Mask, Copies]:
    """Of the valid rows that `mask` passes: the first of their kind in a chunk, and the rest.

    `alike` says which of the rows with equal vectors are of one kind.
    """
    stream, distinct, copies = loader.call.stream, np.zeros(loader.rows, bool), []
    with closing(Join(loader, loader, Metric.COSINE, None).chunks()) as chunks:
        for chunk in chunks:
            own = distinct[chunk.first :][: len(chunk.values)]
            own[:] = True if mask is None else mask[chunk.first :][: len(own)]
            own[chunk.unreadable] = False
            invalid = validate(stream, chunk.values, Metric.COSINE)[1]
            loader.account_for(chunk, invalid[own[invalid]], mask)
            own[invalid] = False
            rows = np.arange(len(own), dtype=np.int32)
            rows = rows if own.all() else rows[own]
            firsts = find_identical(stream, chunk.values, rows)
            copies.append(_copies_among(rows, firsts, chunk.first))
            loader.call.report("Finding identical rows", chunk.first + len(own), loader.rows)
    loader.warn_of_skipped()
    found = alike(Copies.joined(copies))
    distinct[found.rows] = False
    return distinct, found


def _copies_among(rows: RowIds, firsts: RowIds, offset: int) -> Copies:
    count = int(np.count_nonzero(firsts != rows))
    copies = Copies(np.empty(count, np.int64), np.empty(count, np.int64))
    cpu_kernels().list_copies(rows, firsts, offset, count, *copies)
    return copies
