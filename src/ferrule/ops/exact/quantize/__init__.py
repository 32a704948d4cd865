"""Step one of a search: quantized copies of rows and queries, with bounds on their errors."""

from ferrule.ops.common.dispatch import dispatch, for_device
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import Precision
from ferrule.ops.exact.quantize import cpu, gpu
from ferrule.runtime import Stream

# Quantizes `values`, or only its rows `chosen` (in order, at least one). `k` guides the precision.
quantize_rows = dispatch(cpu=cpu.quantize_rows, gpu=gpu.quantize_rows)
# Quantizes `values`, or only its rows `slots`, to be scanned against `rows`. A row matters only if
# it is as good as `threshold`: a radius, or the last column of a matrix with a line for each query.
quantize_queries = gpu.quantize_queries  # on the CPU, the scan does it
# Parameters of the widest precision for `values`, or for only its rows `chosen`.
widest_params = dispatch(cpu=cpu.widest_params, gpu=gpu.widest_params)
# The most that quantizing allocates, temporaries included: for each row, and once.
bytes_per_row = dispatch(cpu=cpu.bytes_per_row, gpu=gpu.bytes_per_row)
fixed_bytes = dispatch(cpu=cpu.fixed_bytes, gpu=gpu.fixed_bytes)


def first_bytes_per_row(stream: Stream, width: int, metric: Metric) -> int:
    """The most that `quantize_rows` takes. The CPU widens codes only in its working memory."""
    if stream.device.kind == "cpu":
        return cpu.first_bytes_per_row(width, metric)
    return bytes_per_row(stream, width, metric.counts_bits)


def widest_precision(stream: Stream) -> Precision:
    return for_device(stream, cpu=cpu.WIDEST, gpu=gpu.WIDEST)
