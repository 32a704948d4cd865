"""Rounding on a GPU: to int8 or float16 tiles, with the rows sorted by norm."""

import numpy as np

from ferrule.ops.common.kernels import ceil_div, padded_width, team_blocks, team_kernel
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import (
    LINE_BYTES,
    TILE_QUERIES,
    TILE_ROWS,
    Frame,
    Numbers,
    RoundedQueries,
    RoundedRows,
    Tally,
    code_bytes,
)
from ferrule.ops.exact.quantize import plan
from ferrule.runtime import Array, Kernel, Stream


def _reader(file: str, name: str, values: Array, **defines: int) -> Kernel:
    return team_kernel(f"exact/quantize/{file}.cu", name, values.dtype, values.shape[1], **defines)


def choose_frame(
    stream: Stream, values: Array, metric: Metric, rows: Array | None, count: int, k: int | None
) -> Frame:
    """Without a `k`, the precision is float16."""
    width = values.shape[1]
    padded, samples = padded_width(width), plan.sample_size(count, width)
    probes, precision = min(samples, plan.PROBES), plan.settled_precision(count, width)
    precision = "float16" if k is None else precision
    sample = stream.empty((samples, padded), np.float64)
    centre = stream.empty((padded,), np.float64)
    reports = stream.empty((probes, 4), np.float64)
    stream.launch(
        _reader("params", "gather_sample", values), team_blocks(samples, width), 256,
        metric, values, width, rows, count, sample, samples,
    )  # fmt: skip
    stream.launch(_reader("params", "find_centre", values), padded, 256, sample, samples, centre)
    stream.launch(
        _reader("params", "probe", values), probes, 512,
        sample, 0 if precision else samples, padded, centre, reports,
    )  # fmt: skip
    found = stream.download(reports).tolist()
    return Frame(
        metric,
        centre,
        plan.scale_for([report[0] for report in found]),
        precision or plan.precision_for(found, samples, count, width, k or 1),
    )


def round_rows(
    stream: Stream, values: Array, metric: Metric, chosen: Numbers | None, k: int
) -> RoundedRows:
    width = values.shape[1]
    count = len(values if chosen is None else chosen)
    rows = None if chosen is None else stream.upload(chosen)
    lengths = stream.empty((len(values),), np.float64) if metric is Metric.COSINE else None
    peaks = stream.empty((count,), np.float32)
    places = stream.empty((count, 2), np.int32)
    order = stream.empty((count,), np.int32)
    sizes = stream.zeros((plan.BUCKETS + 1,), np.int32)
    frame = choose_frame(stream, values, metric, rows, count, k)
    stream.launch(
        _reader("sort_by_norm", "survey", values), team_blocks(count, width), 256,
        metric, values, width, rows, count, frame.centre, frame.scale, lengths,
        peaks, places, sizes,
    )  # fmt: skip
    stream.launch(_reader("sort_by_norm", "sizes_to_starts", values), 1, 1024, sizes)
    stream.launch(
        _reader("sort_by_norm", "place", values),
        ceil_div(count, 256),
        256,
        places,
        sizes,
        count,
        order,
    )

    size, tiles = code_bytes(width, frame.precision), ceil_div(count, TILE_ROWS)
    codes = stream.empty((tiles * TILE_ROWS * size,), np.uint8)
    terms = stream.empty((count, 4), np.float32)
    tile_terms = stream.empty((tiles, 4), np.float32)
    flawed = np.empty(0, np.int32)
    if stream.download(sizes[plan.BUCKETS :])[0]:
        flawed = np.flatnonzero(stream.download(places)[:, 0] < 0).astype(np.int32)
        flawed = flawed if chosen is None else chosen[flawed]
    count -= len(flawed)
    if count:
        stream.launch(
            _reader("quantize", "round_rows", values, INT8=int(frame.precision == "int8")),
            ceil_div(count, TILE_ROWS), 512,
            metric, values, width, rows, order, count, frame.centre, frame.scale, lengths, peaks,
            size // LINE_BYTES, codes, terms, tile_terms,
        )  # fmt: skip
    return RoundedRows(values, frame, count, flawed, codes, terms, tile_terms, lengths)


def allocate_queries(
    stream: Stream, rows: RoundedRows, count: int, slots: Array | None = None
) -> RoundedQueries:
    size = code_bytes(rows.width, rows.frame.precision)
    return RoundedQueries(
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
    stream: Stream, values: Array, rows: RoundedRows, bar: Array | float, queries: RoundedQueries
) -> None:
    frame, width = rows.frame, rows.width
    best, k, radius = (bar, bar.shape[1], 0.0) if isinstance(bar, Array) else (None, 0, bar)
    stream.launch(
        _reader("quantize", "round_queries", values, INT8=int(frame.precision == "int8")),
        team_blocks(queries.count, width, 128), 128,
        frame.metric, values, width, queries.slots, queries.count, frame.centre, frame.scale,
        best, k, radius, code_bytes(width, frame.precision) // LINE_BYTES,
        queries.exact, queries.codes, queries.terms, queries.cost_lines, queries.limits,
        queries.tally,
    )  # fmt: skip


def round_queries(
    stream: Stream, values: Array, slots: Array | None, rows: RoundedRows, bar: Array | float
) -> RoundedQueries:
    queries = allocate_queries(stream, rows, len(values if slots is None else slots), slots)
    fill_queries(stream, values, rows, bar, queries)
    return queries
