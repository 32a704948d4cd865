"""Step one of a search: rounded copies of rows and queries, with bounds on their errors."""

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import on_gpu
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import (
    Precision,
    QuantizedQueries,
    QuantizedRows,
    QuantParams,
    code_bytes,
)
from ferrule.ops.exact.quantize import cpu, gpu, plan
from ferrule.runtime import Array, Stream


def quantize_rows(
    stream: Stream, values: Array, metric: Metric, rows: RowIds | None = None, *, k: int = 10
) -> QuantizedRows:
    """Rounds `values`, or only its `rows` (in order, at least one). `k` guides the precision."""
    rounding = gpu.quantize_rows if on_gpu(stream) else cpu.quantize_rows
    return rounding(stream, values, metric, rows, k)


def quantize_queries(
    stream: Stream, values: Array, slots: RowIds | None, rows: QuantizedRows, bar: Array | float
) -> QuantizedQueries:
    """Rounds `values`, or only its rows `slots`, to be scanned against `rows`.

    `bar` is the value a row must match to matter: a radius, or the last column of a matrix with
    one line for each of `values`.
    """
    on_device = None if slots is None else stream.upload(slots)
    rounding = gpu.quantize_queries if on_gpu(stream) else cpu.quantize_queries
    return rounding(stream, values, on_device, rows, bar)


def widest_precision(stream: Stream) -> Precision:
    return "float16" if on_gpu(stream) else "float32"


def widest_params(
    stream: Stream, values: Array, metric: Metric, rows: RowIds | None
) -> QuantParams:
    """A frame of the widest precision for `values`, or for only its `rows`."""
    if not on_gpu(stream):
        return cpu.choose_params(stream, values, metric, rows)
    chosen = None if rows is None else stream.upload(rows)
    count = len(values if rows is None else rows)
    return gpu.choose_params(stream, values, metric, chosen, count, None)


def bytes_per_row(stream: Stream, width: int) -> int:
    """The most that rounding allocates for each row, temporary arrays included."""
    return code_bytes(width, widest_precision(stream)) + (48 if on_gpu(stream) else 8)


def fixed_bytes(stream: Stream, width: int) -> int:
    """The most that rounding allocates whatever the number of rows."""
    return plan.fixed_gpu_bytes(width) if on_gpu(stream) else 8 * width + 1024
