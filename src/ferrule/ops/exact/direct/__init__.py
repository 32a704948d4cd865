"""A float64 brute force in two launches on a GPU, for searches too small to pay for quantizing."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.float64 import float64_cost
from ferrule.ops.common.kernels import ceil_div, element_name, padded_width, subwarp_kernel
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import packing
from ferrule.runtime import Array, Stream

# Reading this many elements takes less time than the host needs to queue a quantized search.
MOST_ELEMENTS = 1 << 28

_WINDOW, _MOST_K, _MOST_LISTS = 256, 128, 1024  # as in direct.cu
_LEAST_WINDOW = 8
_MOST_WIDTH = 4096  # the query is held in shared memory
_MOST_PLACES = 4096  # of the answer, which is pinned
_READS_TO_QUANTIZE = 2


def suits(stream: Stream, rows: int, width: int, queries: int, k: int, quantized: bool) -> bool:
    """Whether this is the quickest way. `rows` pass the filter, and may be `quantized` already."""
    reads = queries - (0 if quantized else _READS_TO_QUANTIZE)
    small = 0 < queries * k <= _MOST_PLACES and k <= _MOST_K and width <= _MOST_WIDTH
    elements = max(reads, 0) * rows * padded_width(width)
    quick = rows > 0 and elements * float64_cost(stream) < MOST_ELEMENTS
    return small and quick


def search(
    stream: Stream, values: Array, mask: Mask | None, queries: Array, drop_own: bool,
    metric: Metric, k: int, to_host: bool,
) -> tuple[Any, Any] | None:  # fmt: skip
    """The best rows and their distances. Blocks.

    None if a row or query is invalid, or if too many rows are left for the merge.
    """
    (rows, width), count, device = values.shape, len(queries), stream.device
    # Enough lists to fill the card, and for the k-th best of their heads to be a tight bound.
    lists = min(max(2 * k, 4 * device.limits.multiprocessors // count), _MOST_LISTS)
    window = min(max(ceil_div(rows, lists), _LEAST_WINDOW), _WINDOW)
    lists = min(lists, ceil_div(rows, window))
    found, places = stream.empty((count, lists, k, 2), np.int64), count * k
    # A flag and then the answer, in one array: at this size each further one shows in the time.
    answer = device.pinned((1 + 2 * places * to_host,), np.int64)
    bits = None if mask is None else stream.upload(np.packbits(mask, bitorder="little"))
    query_type = element_name(queries.dtype)
    subwarp_kernel("direct_scan", values.dtype, width, QUERY=query_type, **packing(metric, width))(
        stream, (lists, count), _WINDOW, shared=8 * padded_width(width),
        metric=metric, values=values, rows=rows, width=width, mask=bits, window=window,
        queries=queries, drop_own=drop_own, k=k, lists=found, unanswered=answer,
    )  # fmt: skip
    if to_host:
        best = answer[1:], answer[1 + places :]
    else:
        best = stream.empty((count, k), np.int64), stream.empty((count, k), np.float64)
    merge = subwarp_kernel("direct_merge", values.dtype, width, QUERY=query_type)
    stream.launch(merge, count, ceil_div(lists, 32) * 32, metric, found, lists, k, *best, answer)
    if (words := answer.read())[0]:
        return None
    if not to_host:
        return best
    numbers, distances = words[1:].reshape(2, count, k)
    return numbers, distances.view(np.float64)
