"""Which of many identical rows a search for the best k must still look at."""

import numpy as np

from ferrule.ops.common.arrays import Mask, RowIds
from ferrule.ops.common.identical import count_earlier
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.common.pair_filter import PairFilter

_FEW = 8  # times k: a smaller group is searched whole


def needed_copies(
    rows: RowIds, firsts: RowIds, k: int, pairs: PairFilter | None, slots: RowIds
) -> RowIds:
    """Of each group of identical `rows`, the lowest k + 1 that a query at `slots` passes.

    One of them may be the query itself. `firsts` are as `find_identical` gives them.
    """
    earlier = count_earlier(firsts)
    if pairs is None:
        return rows[earlier <= k]
    crowded = np.flatnonzero(np.isin(firsts, firsts[earlier == _FEW * (k + 1)]))
    crowded = crowded[np.argsort(firsts[crowded], kind="stable")]
    needed = np.ones(len(rows), bool)
    for group in np.split(crowded, np.flatnonzero(np.diff(firsts[crowded])) + 1):
        needed[group] = _first_passing(rows[group], k + 1, pairs, slots)
    return rows[needed]


def _first_passing(rows: RowIds, count: int, pairs: PairFilter, slots: RowIds) -> Mask:
    """The rows that are among the first `count` which some query passes."""
    needed, start, size = np.zeros(len(rows), bool), 0, 2 * count
    missing = np.full(len(slots), count)
    while len(slots) and start < len(rows):
        part = slice(start, start + size)
        for block in row_blocks(len(slots), size, 1 << 20):
            passed = pairs.passes(slots[block, None], rows[None, part])
            some = np.flatnonzero(passed.any(axis=1))
            passed, left = passed[some], missing[block][some, None]
            needed[part] |= (passed & (passed.cumsum(axis=1, dtype=np.int32) <= left)).any(axis=0)
            missing[block.start + some] -= np.count_nonzero(passed, axis=1)
        slots, missing = slots[missing > 0], missing[missing > 0]
        start, size = start + size, min(2 * size, max(count, 1024))
    return needed
