"""A filter on the CPU, whose scan looks keys up by the rows' numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact.batch import QuantizedRows, RowKeys
from ferrule.ops.exact.filtering import plan
from ferrule.ops.exact.quantize.cpu import TILE_ROWS, quantize_rows
from ferrule.runtime import Array, Stream

_ORDERING_QUERIES = 64  # scanning for this many takes about as long as ordering the rows


def with_keys(
    stream: Stream, rows: QuantizedRows, pairs: PairFilter, layout: plan.Layout
) -> QuantizedRows:
    return rows


def quantize_by_class(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None, k: int,
    pairs: PairFilter,
) -> QuantizedRows:  # fmt: skip
    layout = plan.layout_for(pairs, chosen)
    if layout.lead is None or pairs.queries * (1 - layout.share) < _ORDERING_QUERIES:
        return quantize_rows(stream, values, metric, chosen)
    keys = pairs.tests[layout.lead].keys
    classes = layout.edges.searchsorted(keys if chosen is None else keys[chosen], "right")
    order = np.argsort(classes.astype(np.uint8), kind="stable").astype(np.int32)
    starts = np.cumsum([0, *np.bincount(classes, minlength=len(layout.edges) + 1)])
    rows = quantize_rows(stream, values, metric, order if chosen is None else chosen[order])
    ordered = RowKeys(*layout, starts)
    return replace(rows, invalid=np.sort(rows.invalid), keys=ordered)


def filter_fields(pairs: PairFilter | None, rows: QuantizedRows | None = None) -> dict[str, Any]:
    """What pair_filter.h needs to know of a filter."""
    fields: dict[str, Any] = {}
    if pairs is not None and pairs.tests:
        fields |= {
            "keys": np.stack([test.keys for test in pairs.tests], axis=1, dtype=np.int64),
            "intervals": pairs.intervals(slice(None)),
            "tests": len(pairs.tests),
            "first_negated": pairs.first_negated,
        }
        if rows is not None and rows.keys is not None and rows.keys.lead is not None:
            lead = pairs.tests[rows.keys.lead]
            ranges = plan.tile_ranges(lead.low, lead.high, rows.keys, 1, TILE_ROWS)[0]
            fields |= {"ordered": rows.on_host.terms, "ranges": ranges}
    if pairs is not None and pairs.excluded:
        spans = pairs.excluded.spans(np.arange(pairs.queries))
        fields |= {"excluded": pairs.excluded.codes, "excluded_spans": spans}
    return fields
