"""Rounding on a GPU: to int8 or float16 tiles, with the rows sorted by norm."""

import numpy as np

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import (
    GpuKernel,
    ceil_div,
    padded_width,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.mainloop import LINE_BYTES, TILE_QUERIES, TILE_ROWS
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import QuantizedQueries, QuantizedRows, QuantParams, Tally, code_bytes
from ferrule.ops.exact.quantize import plan
from ferrule.runtime import Array, Stream


def _reader(name: str, values: Array, **defines: int) -> GpuKernel:
    return subwarp_kernel(name, values.dtype, values.shape[1], **defines)


def choose_params(
    stream: Stream, values: Array, metric: Metric, rows: Array | None, count: int, k: int | None
) -> QuantParams:
    """Without a `k`, the precision is float16."""
    width = values.shape[1]
    padded, samples = padded_width(width), plan.sample_size(count, width)
    probes, precision = min(samples, plan.PROBES), plan.settled_precision(count, width)
    precision = "float16" if k is None else precision
    sample = stream.empty((samples, padded), np.float64)
    centre = stream.empty((padded,), np.float64)
    reports = stream.empty((probes, 4), np.float64)
    stream.launch(
        _reader("gather_sample", values), subwarp_blocks(samples, width), 256,
        metric, values, width, rows, count, sample, samples,
    )  # fmt: skip
    stream.launch(_reader("find_centre", values), padded, 256, sample, samples, centre)
    stream.launch(
        _reader("probe", values), probes, 512,
        sample, 0 if precision else samples, padded, centre, reports,
    )  # fmt: skip
    found = stream.download(reports).tolist()
    return QuantParams(
        metric,
        centre,
        plan.scale_for([report[0] for report in found]),
        precision or plan.precision_for(found, samples, count, width, k or 1),
    )


def quantize_rows(
    stream: Stream, values: Array, metric: Metric, chosen: RowIds | None, k: int
) -> QuantizedRows:
    width = values.shape[1]
    count = len(values if chosen is None else chosen)
    rows = None if chosen is None else stream.upload(chosen)
    lengths = stream.empty((len(values),), np.float64) if metric.normalises else None
    peaks = stream.empty((count,), np.float32)
    places = stream.empty((count, 2), np.int32)
    order = stream.empty((count,), np.int32)
    sizes = stream.zeros((plan.BUCKETS + 1,), np.int32)
    params = choose_params(stream, values, metric, rows, count, k)
    stream.launch(
        _reader("survey", values), subwarp_blocks(count, width), 256,
        metric, values, width, rows, count, params.centre, params.scale, lengths,
        peaks, places, sizes,
    )  # fmt: skip
    stream.launch(_reader("sizes_to_starts", values), 1, 1024, sizes)
    stream.launch(
        _reader("place_in_order", values),
        ceil_div(count, 256),
        256,
        places,
        sizes,
        count,
        order,
    )

    size, tiles = code_bytes(width, params.precision), ceil_div(count, TILE_ROWS)
    codes = stream.empty((tiles * TILE_ROWS * size,), np.uint8)
    terms = stream.empty((count, 4), np.float32)
    tile_terms = stream.empty((tiles, 4), np.float32)
    invalid = np.empty(0, np.int32)
    if stream.download(sizes[plan.BUCKETS :])[0]:
        invalid = np.flatnonzero(stream.download(places)[:, 0] < 0).astype(np.int32)
        invalid = invalid if chosen is None else chosen[invalid]
    count -= len(invalid)
    if count:
        stream.launch(
            _reader("quantize_rows", values, INT8=int(params.precision == "int8")),
            ceil_div(count, TILE_ROWS), 512,
            metric, values, width, rows, order, count, params.centre, params.scale, lengths, peaks,
            size // LINE_BYTES, codes, terms, tile_terms,
        )  # fmt: skip
    return QuantizedRows(values, params, count, invalid, codes, terms, tile_terms, lengths)


def allocate_queries(
    stream: Stream, rows: QuantizedRows, count: int, slots: Array | None = None
) -> QuantizedQueries:
    size = code_bytes(rows.width, rows.params.precision)
    return QuantizedQueries(
        count,
        slots,
        exact=stream.empty((count, padded_width(rows.width)), np.float64),
        codes=stream.empty((ceil_div(count, TILE_QUERIES) * TILE_QUERIES * size,), np.uint8),
        terms=stream.empty((count, 4), np.float32),
        cost_lines=stream.empty((count, 2), np.float64),
        limits=stream.empty((count,), np.float32),
        tally=stream.zeros((len(Tally._fields),), np.uint64),
    )


def fill_queries(
    stream: Stream,
    values: Array,
    rows: QuantizedRows,
    bar: Array | float,
    queries: QuantizedQueries,
) -> None:
    params, width = rows.params, rows.width
    best, k, radius = (bar, bar.shape[1], 0.0) if isinstance(bar, Array) else (None, 0, bar)
    stream.launch(
        _reader("quantize_queries", values, INT8=int(params.precision == "int8")),
        subwarp_blocks(queries.count, width, 128), 128,
        params.metric, values, width, queries.slots, queries.count, params.centre, params.scale,
        best, k, radius, code_bytes(width, params.precision) // LINE_BYTES,
        queries.exact, queries.codes, queries.terms, queries.cost_lines, queries.limits,
        queries.tally,
    )  # fmt: skip


def quantize_queries(
    stream: Stream, values: Array, slots: Array | None, rows: QuantizedRows, bar: Array | float
) -> QuantizedQueries:
    queries = allocate_queries(stream, rows, len(values if slots is None else slots), slots)
    fill_queries(stream, values, rows, bar, queries)
    return queries
