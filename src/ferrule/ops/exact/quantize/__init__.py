"""Step one of a search: quantized copies of rows and queries, with bounds on their errors."""

from ferrule.ops.common.dispatch import dispatch, for_device
from ferrule.ops.exact.batch import Precision
from ferrule.ops.exact.quantize import cpu, gpu
from ferrule.runtime import Stream

# Quantizes `values`, or only its rows `chosen` (in order, at least one).
# `k`, how many of them a query will usually get, guides the precision.
quantize_rows = dispatch(cpu=cpu.quantize_rows, gpu=gpu.quantize_rows)
# Quantizes `values`, or only its rows `slots`, to be scanned against `rows`. A row matters only if
# it is as good as `threshold`: a radius, or the last column of a matrix with a line for each query.
quantize_queries = gpu.quantize_queries  # on the CPU, the scan does it
# Parameters of the widest precision for `values`, or for only its rows `chosen`.
widest_params = dispatch(cpu=cpu.widest_params, gpu=gpu.widest_params)
# The most that quantizing allocates, temporaries included: for each row, and once.
bytes_per_row = dispatch(cpu=cpu.bytes_per_row, gpu=gpu.bytes_per_row)
fixed_bytes = dispatch(cpu=cpu.fixed_bytes, gpu=gpu.fixed_bytes)
# The most that `quantize_rows` takes for a row. The CPU widens codes only in its working memory.
first_bytes_per_row = dispatch(cpu=cpu.first_bytes_per_row, gpu=gpu.first_bytes_per_row)


def widest_precision(stream: Stream) -> Precision:
    return for_device(stream, cpu=cpu.WIDEST, gpu=gpu.WIDEST)
