"""The short path of an approximate index on the CPU: from NumPy queries straight to C.

It opens no source and uses no stream, which would take ten times as long as one query's search.
Whatever is unusual, such as an invalid query, is left to the general path.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from ferrule.algorithms.index.snapshot import Outline, Snapshot
from ferrule.algorithms.index.tunings import BATCH
from ferrule.core.results import Neighbors, Tuning
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.best import combine
from ferrule.ops.common.refine import PreparedSearch
from ferrule.ops.exact.direct import cpu as exact

_TYPES = frozenset(map(np.dtype, ("float32", "float64", "float16", "int8", "uint8")))
_MOST_PLACES = 1 << 20  # queries x k: a larger result has to be checked against the free memory
_REMEMBERED_SEARCHES = 64


def is_plain(queries: object, width: int, k: int) -> TypeGuard[HostArray]:
    """Whether this is one vector, or a matrix of some, that C can read."""
    return (
        type(queries) is np.ndarray
        and queries.dtype in _TYPES
        and queries.ndim in (1, 2)
        and queries.shape[-1] == width
        and 0 < queries.size * k <= _MOST_PLACES * width
    )


def known_tuning(held: Snapshot[Any], recall: float, k: int, count: int) -> Tuning | None:
    """None if the general path has to calibrate, wants to see the queries, or searches exactly."""
    watch = held.main.tunings.watches.get((recall, k, b""))
    if watch is None or count >= BATCH or watch.current.value is None:
        return None
    return watch.unwatched(count)


def search_directly(
    held: Snapshot[Any], queries: HostArray, k: int, tuned: Tuning,
    prepare: Callable[..., PreparedSearch],
) -> Neighbors | None:  # fmt: skip
    """`held` keeps its arrays alive meanwhile, even if the index is changed or closed."""
    if (known := held.prepared.get((k, tuned.value))) is None:
        if len(held.prepared) >= _REMEMBERED_SEARCHES:
            held.prepared.clear()
        ids = held.catalog.labels(Outline(held.main.rows))
        known = held.prepared[k, tuned.value] = prepare(held.main, k, tuned.value), ids
    search, ids = known
    queries, shape = np.ascontiguousarray(queries), (len(queries), k)
    rows, distances = np.empty(shape, np.int64), np.empty(shape)
    if not search.fill(queries, rows, distances):
        return None
    if held.tails and not _merge_tails(held, queries, rows, distances):
        return None
    if held.numbers is not None:
        rows = combine.renumbered(rows, held.catalog.numbers, held.catalog.shift)
    result = Neighbors(rows, distances, search.metric, ids)
    result.tuning = tuned
    return result


def _merge_tails(
    held: Snapshot[Any], queries: HostArray, rows: HostArray, distances: HostArray
) -> bool:
    """Adds the rows that wait outside the structure. False if the general path must do that."""
    for span, tail in held.spans():
        if tail is held.main or not tail.passing:
            continue
        if (quantized := tail.structure) is None:
            return False
        if (best := exact.search_quantized(quantized.on_host, queries, rows.shape[1])) is None:
            return False
        found, later = (rows, distances), (best.rows, best.distances)
        combine.merge_on_host(tail.rows.metric, span.start, *later, *found)
    return True
