"""Rounding on the CPU: to float32, with two more columns that put the bound into the product.

A row is [x, -bias, |x|] and a query is [q, 1, error * |q|]. Whatever order BLAS adds in, their
product is then at least minus the pair's true cost.
"""

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.kernels import ELEMENTS_PER_TASK, row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact.batch import (
    INVALID_QUERIES,
    QuantizedQueries,
    QuantizedRows,
    QuantParams,
    Tally,
)
from ferrule.ops.exact.quantize import plan
from ferrule.runtime import Array, Stream

SLACK = 2.0**-34  # as in error_bound.cuh
ALWAYS = 3e38  # the score of a row that no limit can rule out

# Between these norms float32 products neither overflow nor lose more than the bound allows.
_SHORTEST, _LONGEST = 2.0**-40, 2.0**40


def relative_error(width: int) -> float:
    return (width + 8) * 2.0**-23


def limits_for(metric: Metric, values: Floats, cost_lines: Floats) -> NDArray[np.float32]:
    """The CPU's twin of limit_for in error_bound.cuh."""
    with np.errstate(all="ignore"):
        keys = metric.sign * metric.sum_of_value(values)
        costs = (keys + np.abs(keys) * SLACK + cost_lines[:, 0]) * cost_lines[:, 1]
        costs = np.where(np.isnan(costs), np.inf, np.maximum(costs + 2.0**-140, -1e38))
        return np.nextafter(costs.astype(np.float32), np.float32(np.inf))


def _encode(scaled: Floats, codes: HostArray) -> tuple[Floats, NDArray[np.bool_]]:
    """Fills all but the last two columns. Returns the norms, and which are too long for float32."""
    with np.errstate(all="ignore"):
        norms: Floats = np.sqrt(np.vecdot(scaled, scaled))
        codes[:, :-2] = scaled
    too_long = norms > _LONGEST
    if too_long.any():
        codes[too_long, :-2] = norms[too_long] = 0
    return norms, too_long


def choose_params(
    stream: Stream, values: Array, metric: Metric, rows: RowIds | None
) -> QuantParams:
    count, width = len(values if rows is None else rows), values.shape[1]
    picks = np.linspace(0, count - 1, min(128, plan.sample_size(count, width))).astype(np.intp)
    centre, squares = stream.empty((width,), np.float64), []

    def look_at_sample(values: HostArray, centre: HostArray) -> None:
        sample, _ = widened(values[picks if rows is None else rows[picks]], metric)
        centre[:] = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]
        sample -= centre
        squares.extend(np.einsum("ij,ij->i", sample, sample).tolist())

    run_on_cpu(stream, look_at_sample, reads=[values], writes=[centre]).wait()
    return QuantParams(metric, centre, plan.scale_for(squares), "float32")


def _round_part(
    stream: Stream, values: Array, params: QuantParams, numbers: Array, codes: Array, in_order: bool
) -> None:
    width = values.shape[1]
    half = 0 if params.metric.is_product else (1 - relative_error(width)) / 2

    def round_part(
        values: HostArray, centre: HostArray, numbers: HostArray, codes: HostArray
    ) -> None:
        def round_block(block: slice) -> None:
            own, out = numbers[block], codes[block]
            rows, usable = widened(
                values[own[0] : own[-1] + 1] if in_order else values[own], params.metric
            )
            rows -= centre
            rows *= params.scale
            norms, too_long = _encode(rows, out)
            out[:, -2] = np.where(usable, np.where(too_long, ALWAYS, -half * norms**2), -ALWAYS)
            out[:, -1] = norms + _SHORTEST
            own[~usable] = -1

        for_each_block(round_block, row_blocks(len(numbers), width))

    run_on_cpu(stream, round_part, reads=[values, params.centre], writes=[numbers, codes]).wait()


def quantize_rows(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None, k: int
) -> QuantizedRows:
    params = choose_params(stream, values, metric, chosen)
    rows = np.arange(len(values), dtype=np.int32) if chosen is None else chosen
    numbers = stream.upload(rows)
    codes = stream.empty((len(rows), values.shape[1] + 2), np.float32)
    for part in row_blocks(len(rows), values.shape[1], ELEMENTS_PER_TASK):
        _round_part(stream, values, params, numbers[part], codes[part], in_order=chosen is None)
    invalid = rows[stream.download(numbers) < 0]
    return QuantizedRows(values, params, len(rows), invalid, codes, numbers)


def quantize_queries(
    stream: Stream, values: Array, slots: Array | None, rows: QuantizedRows, bar: Array | float
) -> QuantizedQueries:
    params, width, count = rows.params, rows.width, len(values if slots is None else slots)
    queries = QuantizedQueries(
        count,
        slots,
        exact=stream.empty((count, width), np.float64),
        codes=stream.empty((count, width + 2), np.float32),
        terms=None,
        cost_lines=stream.empty((count, 2), np.float64),
        limits=stream.empty((count,), np.float32),
        tally=stream.zeros((len(Tally._fields),), np.uint64),
    )

    def round_batch(
        values: HostArray, slots: HostArray | None, centre: HostArray, best: HostArray | None,
        exact: HostArray, codes: HostArray, lines: HostArray, limits: HostArray, tally: HostArray,
    ) -> None:  # fmt: skip
        for block in row_blocks(count, width):
            picks = block if slots is None else slots[block]
            own, usable = widened(values[picks], params.metric)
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
            bars = np.full(len(own), bar) if best is None else best[picks, -1]
            limits[block] = np.where(usable, limits_for(params.metric, bars, lines[block]), -np.inf)
            tally[INVALID_QUERIES] += int(np.count_nonzero(~usable))

    run_on_cpu(
        stream,
        round_batch,
        reads=[values, slots, params.centre, bar if isinstance(bar, Array) else None],
        writes=[queries.exact, queries.codes, queries.cost_lines, queries.limits, queries.tally],
    )
    return queries
