"""Step one of a search: rounded copies of rows and queries, with bounds on their errors."""

from ferrule.ops.common.kernels import on_gpu
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import (
    Frame,
    Numbers,
    Precision,
    RoundedQueries,
    RoundedRows,
    code_bytes,
)
from ferrule.ops.exact.quantize import cpu, gpu, plan
from ferrule.runtime import Array, Stream


def round_rows(
    stream: Stream, values: Array, metric: Metric, rows: Numbers | None = None, *, k: int = 10
) -> RoundedRows:
    """Rounds `values`, or only its `rows` (in order, at least one). `k` guides the precision."""
    rounding = gpu.round_rows if on_gpu(stream) else cpu.round_rows
    return rounding(stream, values, metric, rows, k)


def round_queries(
    stream: Stream, values: Array, slots: Numbers | None, rows: RoundedRows, bar: Array | float
) -> RoundedQueries:
    """Rounds `values`, or only its rows `slots`, to be scanned against `rows`.

    `bar` is the value a row must match to matter: a radius, or the last column of a matrix with
    one line for each of `values`.
    """
    on_device = None if slots is None else stream.upload(slots)
    rounding = gpu.round_queries if on_gpu(stream) else cpu.round_queries
    return rounding(stream, values, on_device, rows, bar)


def widest_precision(stream: Stream) -> Precision:
    return "float16" if on_gpu(stream) else "float32"


def widest_frame(stream: Stream, values: Array, metric: Metric, rows: Numbers | None) -> Frame:
    """A frame of the widest precision for `values`, or for only its `rows`."""
    if not on_gpu(stream):
        return cpu.choose_frame(stream, values, metric, rows)
    chosen = None if rows is None else stream.upload(rows)
    count = len(values if rows is None else rows)
    return gpu.choose_frame(stream, values, metric, chosen, count, None)


def bytes_per_row(stream: Stream, width: int) -> int:
    """The most that rounding allocates for each row, temporary arrays included."""
    return code_bytes(width, widest_precision(stream)) + (48 if on_gpu(stream) else 8)


def fixed_bytes(stream: Stream, width: int) -> int:
    """The most that rounding allocates whatever the number of rows."""
    return plan.fixed_gpu_bytes(width) if on_gpu(stream) else 8 * width + 1024
