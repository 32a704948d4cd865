"""Scalar quantization on a GPU: to int8 or float16 tiles, with the rows sorted by norm."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import ceil_div, padded_width, subwarp_blocks, subwarp_kernel
from ferrule.ops.common.mainloop import TILE_QUERIES, TILE_ROWS
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact import batch
from ferrule.ops.exact.batch import (
    QuantizedQueries,
    QuantizedRows,
    QuantParams,
    code_bytes,
    packing,
)
from ferrule.ops.exact.quantize import plan
from ferrule.runtime import Array, Stream

WIDEST: batch.Precision = "float16"

BUCKETS = 32 * 1024  # as in sort_by_norm.cu
_TERMS_BYTES = 16  # of a row or a tile
_ROW_EXTRAS = 48  # its terms, length, peak, bucket, order and number, and its share of a tile's
_SMALL_ARRAYS = 16384  # the pilots' reports, and every array's padding


def bytes_per_row(stream: Stream, width: int, bits: bool = False) -> int:
    return code_bytes(width, "bits" if bits else WIDEST) + _ROW_EXTRAS


def first_bytes_per_row(stream: Stream, width: int, metric: Metric) -> int:
    return bytes_per_row(stream, width, metric.counts_bits)


def fixed_bytes(stream: Stream, width: int) -> int:
    sample_and_centre = 8 * padded_width(width) * (plan.sample_size(plan.MOST_SAMPLES, width) + 1)
    last_tile = TILE_ROWS * (code_bytes(width, WIDEST) + _TERMS_BYTES)
    return sample_and_centre + 4 * BUCKETS + last_tile + _SMALL_ARRAYS


def _start_choosing(
    stream: Stream, values: Array, metric: Metric, rows: Array | None, k: float | None
) -> tuple[Array, Array, Callable[[], QuantParams]]:
    """The centre and the scale on the device, and a function that waits for all parameters.

    Without a `k`, the precision is the widest.
    """
    count, width, dtype = len(values if rows is None else rows), values.shape[1], values.dtype
    padded, samples = padded_width(width), plan.sample_size(count, width)
    pilots = min(samples, plan.PILOT_ROWS)
    precision = WIDEST if k is None else plan.settled_precision(count, width, k)
    sample = stream.empty((samples, padded), np.float64)
    centre = stream.empty((padded,), np.float64)
    reports = stream.empty((pilots + 1, 4), np.float64)  # the last line starts with the scale
    subwarp_kernel("gather_sample", dtype, width)(
        stream, subwarp_blocks(samples, width), 256, metric=metric, values=values, width=width,
        rows=rows, count=count, sample=sample, samples=samples,
    )  # fmt: skip
    stream.launch(subwarp_kernel("find_centre", dtype, width), padded, 256, sample, samples, centre)
    kernel, others = subwarp_kernel("report_pilots", dtype, width), 0 if precision else samples
    stream.launch(kernel, pilots, plan.MOST_SAMPLES, sample, others, padded, centre, reports)
    kernel = subwarp_kernel("choose_scale", dtype, width)
    stream.launch(kernel, 1, plan.PILOT_ROWS, pilots, reports)
    on_host = stream.device.pinned(reports.shape, np.float64)
    stream.copy(on_host, reports)

    def finish() -> QuantParams:
        *found, (scale, *_) = on_host.read().tolist()
        chosen = precision or plan.precision_for(found, samples, count, width, k or 1)
        return QuantParams(metric, centre, scale, chosen)

    return centre, reports[pilots:], finish


def widest_params(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None
) -> QuantParams:
    rows = None if chosen is None else stream.upload(chosen)
    return _start_choosing(stream, values, metric, rows, None)[2]()


def quantize_rows(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None = None, *, k: float = 10,
    reorder: Callable[[Array | None, Array, Array, Array], None] | None = None,
) -> QuantizedRows:  # fmt: skip
    """`reorder(chosen, order, places, invalid count)` may sort the valid rows once more."""
    count, width, dtype = len(values if chosen is None else chosen), values.shape[1], values.dtype
    rows = None if chosen is None else stream.upload(chosen)
    lengths = stream.empty((len(values),), np.float64) if metric.normalises else None
    places, sizes = stream.empty((count, 2), np.int32), stream.zeros((BUCKETS + 1,), np.int32)
    source: dict[str, object] = {"values": values, "width": width, "rows": rows}
    sorting = {"count": count, "places": places, "sizes": sizes}
    blocks = subwarp_blocks(count, width)
    if metric.counts_bits:
        kernel = subwarp_kernel("bucket_by_ones", dtype, width, INT8=1, **packing(metric, width))
        kernel(stream, blocks, 256, 0, **source, **sorting, buckets=BUCKETS)
    else:
        centre, scale, finish_choosing = _start_choosing(stream, values, metric, rows, k)
        peaks = stream.empty((count,), np.float32)
        source |= {"metric": metric, "centre": centre, "lengths": lengths, "peaks": peaks}
        kernel = subwarp_kernel("bucket_by_norm", dtype, width)
        kernel(stream, blocks, 256, 0, **source, **sorting, chosen_scale=scale)
    order, left_out = stream.empty((count,), np.int32), sizes[BUCKETS:]
    sort_into(stream, values, places, sizes, order)
    if reorder is not None:
        reorder(rows, order, places, left_out)

    if metric.counts_bits:
        fill, params = "tile_bits", QuantParams(metric, stream.empty((0,), np.float64), 1.0, "bits")
    else:
        stream.copy(counted := stream.device.pinned((1,), np.int32), left_out)
        fill, params = "quantize_rows", finish_choosing()  # while the card sorts
        source |= {"scale": params.scale, "invalid": left_out}
    size, tiles = code_bytes(width, params.precision), ceil_div(count, TILE_ROWS)
    codes = stream.empty((tiles * TILE_ROWS * size,), np.uint8)
    terms = stream.empty((count, 4), np.float32)
    tile_terms = stream.empty((tiles, 4), np.float32)
    invalid = np.empty(0, np.int32)
    result = QuantizedRows(values, params, count, invalid, codes, terms, tile_terms, lengths)
    subwarp_kernel(fill, dtype, width, **result.defines)(
        stream, tiles, 512, 0, **source, order=order, count=count,
        blocks=result.blocks, codes=codes, row_terms=terms, tile_terms=tile_terms,
    )  # fmt: skip
    if metric.counts_bits or not counted.read()[0]:
        return result
    invalid = np.flatnonzero(stream.download(places)[:, 0] < 0).astype(np.int32)
    invalid = invalid if chosen is None else chosen[invalid]
    return replace(result, count=count - len(invalid), invalid=invalid)


def sort_into(stream: Stream, values: Array, places: Array, sizes: Array, order: Array) -> None:
    """Ends a counting sort of some rows of `values`, which have their `places` in the buckets."""
    how, count = (values.dtype, values.shape[1]), len(order)
    stream.launch(subwarp_kernel("sizes_to_starts", *how), 1, 1024, sizes)
    kernel = subwarp_kernel("place_in_order", *how)
    stream.launch(kernel, ceil_div(count, 256), 256, places, sizes, count, order)


def allocate_queries(
    stream: Stream, rows: QuantizedRows, count: int, slots: RowIds | None = None
) -> QuantizedQueries:
    size = code_bytes(rows.width, rows.params.precision)
    exact = stream.empty((count, padded_width(rows.width)), np.float64)
    codes = stream.empty((ceil_div(count, TILE_QUERIES) * TILE_QUERIES * size,), np.uint8)
    return QuantizedQueries(stream, slots, exact, codes, stream.empty((count, 4), np.float32))


def fill_queries(
    stream: Stream, values: Array, rows: QuantizedRows, threshold: Array | float,
    queries: QuantizedQueries,
) -> None:  # fmt: skip
    params, width = rows.params, rows.width
    best, radius = (threshold, 0.0) if isinstance(threshold, Array) else (None, threshold)
    subwarp_kernel("quantize_queries", values.dtype, width, **rows.defines)(
        stream, subwarp_blocks(queries.count, width, 128), 128, values=values, width=width,
        metric=params.metric, centre=params.centre, scale=params.scale, blocks=rows.blocks,
        best=best, k=0 if best is None else best.shape[1], radius=radius,
        slots=queries.slots, count=queries.count, exact=queries.exact, codes=queries.codes,
        query_terms=queries.terms, cost_lines=queries.cost_lines, limits=queries.limits,
        counters=queries.counters,
    )  # fmt: skip


def quantize_queries(
    stream: Stream, values: Array, slots: RowIds | None, rows: QuantizedRows,
    threshold: Array | float,
) -> QuantizedQueries:  # fmt: skip
    queries = allocate_queries(stream, rows, len(values if slots is None else slots), slots)
    fill_queries(stream, values, rows, threshold, queries)
    return queries
