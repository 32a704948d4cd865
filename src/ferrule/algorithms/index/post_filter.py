"""An approximate search under a filter that it is not tuned for: find more rows, then filter.

Each wrong row among the k that pass stands for a miss among the more that were asked for. So a
search for n times as many rows, with an n-th of the misses, keeps the recall under any filter.
A query that is left with too few rows is searched again, in the end exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.index.masked import MOST_ELEMENTS
from ferrule.algorithms.index.segment import Pending, Segment
from ferrule.algorithms.index.tuner import loader_of
from ferrule.algorithms.index.tunings import EXACT, measured
from ferrule.core.context import quietly
from ferrule.core.loader import ChunkLoader
from ferrule.core.results import Ids, Neighbors
from ferrule.core.sizing import check_result_fits
from ferrule.ops.common.best import Best
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.validate import validate
from ferrule.ops.exact.filtering.plan import layout_for
from ferrule.runtime import Array

# Called with the recall, the queries, the segment, k, the ids and whether it may be fast.
Unfiltered = Callable[[float, ChunkLoader, Segment[Any], int, Ids, bool], Neighbors | Pending]

_FACTORS = (2, 4, 16)  # few, because each is calibrated by itself
_MOST_PLACES = 1 << 22  # queries x rows found, at a time


class _Costs(NamedTuple):
    """Of an exact search."""

    least: float  # so many elements are read before any approximate search has begun
    quantizing: int  # scanning for this many queries takes as long as preparing the rows
    place: float  # products of a scan, in the time that one more row is found and filtered


_COSTS = {"cpu": _Costs(2**24, 100, 1e6), "gpu": _Costs(MOST_ELEMENTS, 3000, 5e7)}


def answer_filtered(
    search: Unfiltered, recall: float, asked: ChunkLoader, segment: Segment[Any], k: int, ids: Ids
) -> Neighbors:
    call, rows, pairs = asked.call, segment.rows, segment.pairs
    assert segment.original is not None
    if not (factors := _factors(asked, segment, segment.original.passing, k)):
        return nearest(rows.loader(call), asked, rows.metric, segment.mask, k, ids, pairs=pairs)
    count, unfiltered, tuning = asked.rows, segment.original, EXACT
    check_result_fits(count * k * Best.BYTES, f"{count:,} x {k:,} neighbours", "Lower k.")
    indices, distances = np.full((count, k), -1, np.int64), np.full((count, k), rows.metric.worst)
    for group in asked.chunks(max(1, _MOST_PLACES // (factors[-1] * k))):
        invalid = validate(call.stream, group.values, rows.metric)[1]
        asked.account_for(group, invalid)
        slots = np.arange(len(group.values), dtype=np.int32)
        slots = np.delete(slots, np.concatenate([invalid, group.unreadable]))
        for factor in (*factors, None):
            if not len(slots):
                break
            numbers = group.first + slots.astype(np.int64)
            with quietly(call) as inner:
                some = loader_of(inner, group.values, slots)
                if factor is None:
                    loader, own = rows.loader(inner), pairs and pairs.of_queries(numbers)
                    found = nearest(loader, some, rows.metric, segment.mask, k, Ids(), pairs=own)
                    indices[numbers], distances[numbers] = found.indices, found.distances
                    break
                wider = search(
                    1 - (1 - recall) / factor, some, unfiltered, factor * k, Ids(), False
                )
            assert isinstance(wider, Neighbors)
            passed = wider.indices >= 0
            passed &= True if segment.mask is None else segment.mask[wider.indices]
            passed &= True if pairs is None else pairs.passes(numbers[:, None], wider.indices)
            enough = np.count_nonzero(passed, axis=1) >= k
            passed &= enough[:, None] & (passed.cumsum(axis=1) <= k)
            indices[numbers[enough]] = wider.indices[passed].reshape(-1, k)
            distances[numbers[enough]] = wider.distances[passed].reshape(-1, k)
            slots = slots[~enough]
            if tuning is EXACT and enough.any():
                tuning = setting, effort, reached = wider.tuning
                if effort is not None and reached is not None:
                    least = max(0.0, 1 - (1 - reached) * factor)
                    tuning = measured(setting, effort, least, wider.tuning.measured_on or "rows")
        call.report("Searching", group.first + len(group.values), count)
    asked.warn_of_skipped()
    result = Neighbors(call.deliver(indices), call.deliver(distances), rows.metric, ids)
    result.tuning = tuning
    return result


def _factors(asked: ChunkLoader, segment: Segment[Any], held: int, k: int) -> list[int]:
    """The multiples of k worth asking `held` rows for. None where exact search is quicker."""
    call, rows, pairs, count = asked.call, segment.rows, segment.pairs, asked.rows
    costs, products = for_device(call.stream, **_COSTS), segment.passing * rows.width
    if products * count <= costs.least or call.limit is not None or call.stream.budget is not None:
        return []
    needed = k * held / segment.passing
    if pairs is not None:
        needed = (needed + len(pairs.excluded or ()) / count) / max(
            layout_for(pairs, rough=True).share, 1e-9
        )
    most = products * (1 + costs.quantizing / count) / costs.place
    most = min(most if isinstance(rows.values, Array) else np.inf, held)
    return [factor for factor in _FACTORS if 1.25 * needed <= factor * k <= most]
