"""A filter on a GPU: its keys by the rows' positions, and its intervals by a batch's queries."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule.errors import OutOfMemoryError
from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.gather.pinned_rows import pinned_array_of, pinned_rows
from ferrule.ops.common.kernels import ceil_div, gpu_kernel
from ferrule.ops.common.mainloop import TILE_QUERIES, TILE_ROWS
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact.batch import QuantizedRows, RowKeys
from ferrule.ops.exact.filtering import plan
from ferrule.ops.exact.quantize.gpu import BUCKETS, quantize_rows, sort_into
from ferrule.runtime import Array, Stream

_PLACES_PER_PAIR = 4  # in the hash set, so that most look-ups end at once
EXCLUSION_BYTES = 8 + 8 * _PLACES_PER_PAIR
_PINNED_PAIRS = range(1 << 14, 1 << 22)


def with_keys(
    stream: Stream, rows: QuantizedRows, pairs: PairFilter, layout: plan.Layout,
    starts: HostArray | None = None, lead_keys: Array | None = None,
) -> QuantizedRows:  # fmt: skip
    """With `starts`, the rows lie in the layout's classes, whose `lead_keys` are on the device."""
    if not pairs.tests or not rows.count:
        return rows
    layout = layout._replace(lead=None) if starts is None else layout
    by_position = stream.empty((len(pairs.tests), rows.tiles * TILE_ROWS), np.int64)
    for at, test in enumerate(pairs.tests):
        gpu_kernel("gather_keys")(
            stream, rows.tiles, TILE_ROWS, row_terms=rows.terms, count=rows.count,
            keys=lead_keys if at == layout.lead else stream.upload(test.keys),
            wide=test.keys.itemsize == 8, by_position=by_position[at : at + 1],
        )  # fmt: skip
    return replace(rows, keys=RowKeys(*layout, starts, by_position))


def quantize_by_class(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None, k: int, pairs: PairFilter
) -> QuantizedRows:
    """All host work is placed where the device is busy."""
    layout, keys, starts = None, None, None

    def reorder(rows: Array | None, order: Array, places: Array, invalid: Array) -> None:
        nonlocal layout, keys, starts
        if (layout := plan.layout_for(pairs, chosen)).lead is None:
            return
        count, classes = len(order), len(layout.edges) + 1
        parts, sizes = BUCKETS // classes, stream.zeros((BUCKETS,), np.int32)
        keys = stream.upload(pairs.tests[layout.lead].keys)
        gpu_kernel("bucket_by_key")(
            stream, ceil_div(count, 256), 256, keys=keys, wide=keys.dtype.itemsize == 8,
            edges=stream.upload(layout.edges), edge_count=classes - 1, parts=parts,
            rows=rows, order=order, count=count, invalid=invalid, places=places, sizes=sizes,
        )  # fmt: skip
        sort_into(stream, values, places, sizes, order)
        starts = stream.download(sizes)[: classes * parts : parts]

    rows = quantize_rows(stream, values, metric, chosen, k=k, reorder=reorder)
    assert layout is not None
    ends = None if starts is None else np.append(starts, rows.count)
    return with_keys(stream, rows, pairs, layout, ends, keys)


def room_for_exclusions(stream: Stream | None, count: int) -> HostArray:
    """For so many pairs. A GPU reads them in place if they are pinned, which spares a copy."""
    if stream is not None and stream.device.kind == "cuda" and count in _PINNED_PAIRS:
        with suppress(OutOfMemoryError):
            size = 1 << (count - 1).bit_length()  # pinning is slow, but a size is kept for reuse
            return pinned_rows(stream, (size, 2), np.dtype(np.int32))[:count]
    return np.empty((count, 2), np.int32)


def exclusion_table(stream: Stream, pairs: PairFilter | None) -> Array | None:
    """The excluded pairs as a hash set, which spares the host a sort."""
    if pairs is None or not (excluded := pairs.excluded):
        return None
    count, pinned = len(excluded), pinned_array_of(excluded.pairs, stream.device)
    table = stream.zeros((_PLACES_PER_PAIR * count,), np.uint64)
    gpu_kernel("hash_exclusions")(
        stream, ceil_div(count, 256), 256, count=count, table=table, size=len(table),
        pairs=stream.upload(excluded.pairs) if pinned is None else pinned,
    )  # fmt: skip
    return table


class BatchFilter:
    """The filter for the queries at `slots`, or for all, as the kernels' arguments."""

    def __init__(
        self, stream: Stream, pairs: PairFilter, slots: RowIds | None, rows: QuantizedRows,
        excluded: Callable[[], Array | None],
    ) -> None:  # fmt: skip
        self.tests, self._excluded = NO_TESTS, excluded
        self.ranges: Array | None = None  # see plan.tile_ranges
        if (keys := rows.keys) is None or keys.by_position is None:
            return
        intervals = pairs.intervals(slice(None) if slots is None else slots)
        self.tests = {
            "row_keys": keys.by_position,
            "intervals": stream.upload(intervals),
            "positions": keys.by_position.shape[1],
            "tests": len(pairs.tests),
            "first_negated": pairs.first_negated,
        }
        if keys.lead is not None:
            low, high = intervals.T[2 * keys.lead : 2 * keys.lead + 2]
            self.ranges = stream.upload(plan.tile_ranges(low, high, keys, TILE_QUERIES, TILE_ROWS))

    @property
    def exclusions(self) -> dict[str, Any]:
        table = self._excluded()
        return NO_EXCLUSIONS if table is None else {"excluded": table, "excluded_size": len(table)}


NO_TESTS: dict[str, Any] = {"row_keys": None, "intervals": None}
NO_TESTS |= {"positions": 0, "tests": 0, "first_negated": 0}
NO_EXCLUSIONS: dict[str, Any] = {"excluded": None, "excluded_size": 0}
