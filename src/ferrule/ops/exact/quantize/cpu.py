"""Quantization on the CPU: to float32, with two more columns that put the bound into the product.

A row is [x, -bias, |x|] and a query is [q, 1, error * |q|]. Whatever order BLAS adds in, their
product is then at least minus the pair's true cost.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, HostArray, Mask, RowIds
from ferrule.ops.common.kernels import ELEMENTS_PER_TASK, row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact import batch
from ferrule.ops.exact.batch import INVALID_QUERIES, QuantizedQueries, QuantizedRows, QuantParams
from ferrule.ops.exact.quantize import plan
from ferrule.runtime import Array, Stream

WIDEST: batch.Precision = "float32"
SLACK = 2.0**-34  # as in error_bound.cuh
ALWAYS = 3e38  # the score of a row that no limit can rule out

# Between these norms float32 products neither overflow nor lose more than the bound allows.
_SHORTEST, _LONGEST = 2.0**-40, 2.0**40
_ROW_EXTRAS = 8  # bytes for its number, twice
_PADDING = 1024  # bytes by which the arrays may be rounded up


def bytes_per_row(stream: Stream, width: int) -> int:
    return batch.code_bytes(width, WIDEST) + _ROW_EXTRAS


def fixed_bytes(stream: Stream, width: int) -> int:
    return 8 * width + _PADDING  # the centre


def relative_error(width: int) -> float:
    return (width + 8) * 2.0**-23


def limits_for(metric: Metric, values: Floats, cost_lines: Floats) -> NDArray[np.float32]:
    """As limit_for in error_bound.cuh."""
    with np.errstate(all="ignore"):
        keys = metric.sign * metric.sum_of_value(values)
        costs = (keys + np.abs(keys) * SLACK + cost_lines[:, 0]) * cost_lines[:, 1]
        costs = np.where(np.isnan(costs), np.inf, np.maximum(costs + 2.0**-140, -1e38))
        return np.nextafter(costs.astype(np.float32), np.float32(np.inf))


def _encode(scaled: Floats, codes: HostArray) -> tuple[Floats, Mask]:
    """Fills all but the last two columns. Returns the norms, and which are too long for float32."""
    with np.errstate(all="ignore"):
        norms: Floats = np.sqrt(np.vecdot(scaled, scaled))
        codes[:, :-2] = scaled
    too_long = norms > _LONGEST
    if too_long.any():
        codes[too_long, :-2] = norms[too_long] = 0
    return norms, too_long


def widest_params(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None
) -> QuantParams:
    count, width = len(values if chosen is None else chosen), values.shape[1]
    picks = np.linspace(0, count - 1, min(128, plan.sample_size(count, width))).astype(np.intp)
    centre, squares = stream.empty((width,), np.float64), []

    def look_at_sample(values: HostArray, centre: HostArray) -> None:
        sample, _ = widened(values[picks if chosen is None else chosen[picks]], metric)
        centre[:] = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]
        sample -= centre
        squares.extend(np.einsum("ij,ij->i", sample, sample).tolist())

    run_on_cpu(stream, look_at_sample, reads=[values], writes=[centre]).wait()
    return QuantParams(metric, centre, plan.scale_for(squares), WIDEST)


def _quantize_part(
    stream: Stream, values: Array, params: QuantParams, numbers: Array, codes: Array, in_order: bool
) -> None:
    width = values.shape[1]
    half = 0 if params.metric.is_product else (1 - relative_error(width)) / 2

    def quantize(values: HostArray, centre: Floats, numbers: RowIds, codes: HostArray) -> None:
        def quantize_block(block: slice) -> None:
            own, out = numbers[block], codes[block]
            picks = slice(own[0], own[-1] + 1) if in_order else own
            rows, valid = widened(values[picks], params.metric)
            rows -= centre
            rows *= params.scale
            norms, too_long = _encode(rows, out)
            out[:, -2] = np.where(valid, np.where(too_long, ALWAYS, -half * norms**2), -ALWAYS)
            out[:, -1] = norms + _SHORTEST
            own[~valid] = -1

        for_each_block(quantize_block, row_blocks(len(numbers), width))

    run_on_cpu(stream, quantize, reads=[values, params.centre], writes=[numbers, codes]).wait()


def quantize_rows(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None = None, *, k: int = 10
) -> QuantizedRows:
    params = widest_params(stream, values, metric, chosen)
    rows = np.arange(len(values), dtype=np.int32) if chosen is None else chosen
    numbers = stream.upload(rows)
    codes = stream.empty((len(rows), values.shape[1] + 2), np.float32)
    for part in row_blocks(len(rows), values.shape[1], ELEMENTS_PER_TASK):
        _quantize_part(stream, values, params, numbers[part], codes[part], in_order=chosen is None)
    invalid = rows[stream.download(numbers) < 0]
    return QuantizedRows(values, params, len(rows), invalid, codes, numbers)


def quantize_queries(
    stream: Stream, values: Array, slots: RowIds | None, rows: QuantizedRows,
    threshold: Array | float,
) -> QuantizedQueries:  # fmt: skip
    params, width, count = rows.params, rows.width, len(values if slots is None else slots)
    exact = stream.empty((count, width), np.float64)
    codes = stream.empty((count, width + 2), np.float32)
    queries = QuantizedQueries(stream, slots, exact, codes, None)

    def quantize(*arrays: Any) -> None:
        values, slots, centre, best, exact, codes, lines, limits, counters = arrays
        for block in row_blocks(count, width):
            picks = block if slots is None else slots[block]
            own, valid = widened(values[picks], params.metric)
            exact[block] = own
            if params.metric.is_product:
                terms = own * centre
                scales = np.ldexp(1.0, np.minimum(-np.frexp(np.abs(own).max(axis=1))[1], 400))
                gains = params.scale * scales
            else:
                own -= centre
                terms = -(own * own)
                scales = np.full(len(own), params.scale)
                gains = scales * scales / 2
            norms, too_long = _encode(own * scales[:, None], codes[block])
            codes[block, -2] = 1
            codes[block, -1] = relative_error(width) * (norms + _SHORTEST)
            offsets = terms.sum(axis=1) + np.abs(terms).sum(axis=1) * SLACK
            lines[block, 0], lines[block, 1] = np.where(too_long, np.inf, offsets), gains
            thresholds = np.full(len(own), threshold) if best is None else best[picks, -1]
            bounded = limits_for(params.metric, thresholds, lines[block])
            limits[block] = np.where(valid, bounded, -np.inf)
            counters[INVALID_QUERIES] += int(np.count_nonzero(~valid))

    best = threshold if isinstance(threshold, Array) else None
    writes = [exact, codes, queries.cost_lines, queries.limits, queries.counters]
    run_on_cpu(stream, quantize, reads=[values, queries.slots, params.centre, best], writes=writes)
    return queries
