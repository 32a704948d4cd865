"""A filter on a GPU: its keys by the rows' positions, and its intervals by a batch's queries."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, subwarp_kernel
from ferrule.ops.common.mainloop import TILE_QUERIES, TILE_ROWS
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact.batch import QuantizedRows, RowKeys
from ferrule.ops.exact.filtering import plan
from ferrule.ops.exact.quantize.gpu import BUCKETS, quantize_rows
from ferrule.runtime import Array, Stream


def with_keys(
    stream: Stream, rows: QuantizedRows, pairs: PairFilter, layout: plan.Layout,
    starts: HostArray | None = None, lead_keys: Array | None = None,
) -> QuantizedRows:  # fmt: skip
    """With `starts`, the rows lie in the layout's classes, whose `lead_keys` are on the device."""
    if not pairs.tests or not rows.count:
        return rows
    lead = None if starts is None else layout.lead
    by_position = stream.empty((len(pairs.tests), rows.tiles * TILE_ROWS), np.int64)
    for at, test in enumerate(pairs.tests):
        gpu_kernel("gather_keys")(
            stream, rows.tiles, TILE_ROWS, row_terms=rows.terms, count=rows.count,
            keys=lead_keys if at == lead else stream.upload(test.keys),
            wide=test.keys.itemsize == 8, by_position=by_position[at : at + 1],
        )  # fmt: skip
    return replace(rows, keys=RowKeys(layout.share, lead, layout.edges, starts, by_position))


def quantize_by_class(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None, k: int,
    pairs: PairFilter, layout: plan.Layout,
) -> QuantizedRows:  # fmt: skip
    assert layout.lead is not None
    lead, classes = pairs.tests[layout.lead], len(layout.edges) + 1
    parts, sizes = BUCKETS // classes, stream.zeros((BUCKETS,), np.int32)
    keys, starts = stream.empty(lead.keys.shape, lead.keys.dtype), np.empty(classes + 1, np.int64)

    def reorder(rows: Array | None, order: Array, places: Array, invalid: Array) -> None:
        stream.copy(keys, lead.keys)  # while the device measures the norms
        count, how = len(order), (values.dtype, values.shape[1])
        gpu_kernel("bucket_by_key")(
            stream, ceil_div(count, 256), 256, keys=keys, wide=keys.dtype.itemsize == 8,
            edges=stream.upload(layout.edges), edge_count=classes - 1, parts=parts,
            rows=rows, order=order, count=count, invalid=invalid, places=places, sizes=sizes,
        )  # fmt: skip
        stream.launch(subwarp_kernel("sizes_to_starts", *how), 1, 1024, sizes)
        kernel = subwarp_kernel("place_in_order", *how)
        stream.launch(kernel, ceil_div(count, 256), 256, places, sizes, count, order)
        starts[:-1] = stream.download(sizes)[: classes * parts : parts]

    rows = quantize_rows(stream, values, metric, chosen, k=k, reorder=reorder)
    starts[-1] = rows.count
    return with_keys(stream, rows, pairs, layout, starts, keys)


class BatchFilter:
    """The filter for the queries at `slots`, or for all, against some quantized rows."""

    def __init__(
        self, stream: Stream, pairs: PairFilter, slots: RowIds | None, rows: QuantizedRows
    ) -> None:
        self.stream, self.pairs, self.slots, self.keys = stream, pairs, slots, rows.keys
        self.intervals: Array | None = None
        self.ranges: Array | None = None  # of row tiles, for each tile of queries
        if self.keys is None:
            return
        intervals = pairs.intervals(slice(None) if slots is None else slots)
        self.intervals = stream.upload(intervals)
        if (ranges := plan.tile_ranges(intervals, self.keys, TILE_QUERIES, TILE_ROWS)) is not None:
            self.ranges = stream.upload(ranges)

    @cached_property
    def exclusions(self) -> dict[str, Array | None]:
        """A kernel's arguments for the excluded pairs."""
        if not (excluded := self.pairs.excluded):
            return NO_EXCLUSIONS
        spans = excluded.spans(np.arange(self.pairs.queries) if self.slots is None else self.slots)
        start, stop = spans[:, 0].min(), spans[:, 1].max()
        if start == stop:
            return NO_EXCLUSIONS
        codes = self.stream.upload(excluded.codes[start:stop])
        return {"excluded": codes, "excluded_spans": self.stream.upload(spans - start)}

    @property
    def tests(self) -> dict[str, Any]:
        """A kernel's arguments for the tests."""
        if self.keys is None or self.keys.by_position is None:
            return NO_TESTS
        tests, keys = self.pairs.tests, self.keys.by_position
        return {
            "row_keys": keys,
            "intervals": self.intervals,
            "positions": keys.shape[1],
            "tests": len(tests),
            "first_negated": self.pairs.first_negated,
        }


NO_TESTS = {"row_keys": None, "intervals": None, "positions": 0, "tests": 0, "first_negated": 0}
NO_EXCLUSIONS: dict[str, Array | None] = {"excluded": None, "excluded_spans": None}
