"""A filter that depends on the query, as the scan sees it: rows in the order of its keys."""

from typing import NamedTuple

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.mainloop import TILE_ROWS
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact import quantize
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.filtering import cpu, gpu
from ferrule.ops.exact.quantize.gpu import BUCKETS
from ferrule.runtime import Array, Stream

_KEY_BYTES = 8
_PADDING = 8192  # the classes' edges, the ranges, and what arrays are rounded up by


class Footprint(NamedTuple):
    """The device memory that a filter takes, in bytes."""

    quantized_row: int = 0
    stored_row: int = 0  # chosen or not, while the leading test's keys and one more are uploaded
    query: int = 0  # its intervals
    fixed: int = 0


def footprint(pairs: PairFilter | None) -> Footprint:
    if pairs is None:
        return Footprint()
    keys = _KEY_BYTES * len(pairs.tests)
    ordering = 4 * BUCKETS + TILE_ROWS * keys if keys else 0
    fixed = ordering + gpu.EXCLUSION_BYTES * len(pairs.excluded or ()) + _PADDING
    return Footprint(keys, min(keys, 2 * _KEY_BYTES), 2 * keys, fixed)


# Readies quantized rows, which stay in their order, for the tests of a filter.
with_keys = dispatch(cpu=cpu.with_keys, gpu=gpu.with_keys)
_quantize_by_class = dispatch(cpu=cpu.quantize_by_class, gpu=gpu.quantize_by_class)


def quantize_rows(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None,
    pairs: PairFilter | None, k: int = 10,
) -> QuantizedRows:  # fmt: skip
    """As `quantize.quantize_rows`, in the order that suits the filter and with its keys."""
    if pairs is None or not pairs.tests:
        return quantize.quantize_rows(stream, values, metric, chosen, k=k)
    return _quantize_by_class(stream, values, metric, chosen, k, pairs)
