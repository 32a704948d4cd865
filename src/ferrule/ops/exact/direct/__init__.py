"""A float64 brute force in two launches on a GPU, for searches too small to pay for quantizing."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.float64 import float64_cost
from ferrule.ops.common.kernels import ceil_div, element_name, padded_width, subwarp_kernel
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import packing
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

# Reading this many elements takes less time than the host needs to queue a quantized search.
MOST_ELEMENTS = 1 << 28

_WINDOW, _MOST_K, _MOST_LISTS = 256, 128, 1024  # as in direct.cu
_LEAST_WINDOW = 8
_MOST_WIDTH = 4096  # the query is held in shared memory
_MOST_PLACES = 4096  # of the answer, which is pinned
_READS_TO_QUANTIZE = 2

Found = tuple[Any, Any] | None


class Answer:
    """Where a kernel writes each query's best k, unless it sets `unanswered`.

    For the host all three are one pinned array: at this size each further one shows in the time.
    """

    def __init__(self, stream: Stream, count: int, k: int, to_host: bool) -> None:
        self._stream, self._shape, self._to_host = stream, (count, k), to_host
        self.unanswered = stream.device.pinned((1 + 2 * count * k * to_host,), np.int64)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """For the rows and the distances. They are made when the card is busy already."""
        words, empty = self.unanswered, self._stream.empty
        if self._to_host:
            return words[1:], words[1 + len(words) // 2 :]
        return empty(self._shape, np.int64), empty(self._shape, np.float64)

    def collect(self) -> Found:
        if (words := self.unanswered.read())[0]:
            return None
        if not self._to_host:
            return self.places
        rows, distances = words[1:].reshape(2, *self._shape)
        return rows, distances.view(np.float64)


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
) -> Found:  # fmt: skip
    """The best rows and their distances. Blocks.

    None if a row or query is invalid, or if too many rows are left for the merge.
    """
    bits = None if mask is None else packed(mask)[0]
    return queue(stream, values, bits, queries, drop_own, metric, k, to_host)()


def packed(mask: Mask) -> tuple[NDArray[np.uint8], int]:
    """A bit for each row, and how many rows pass."""
    words = np.empty(ceil_div(len(mask), 64), np.uint64)
    passing = cpu_kernels().pack_mask(np.ascontiguousarray(mask), len(mask), words)
    return words.view(np.uint8), passing


def queue(
    stream: Stream, values: Array, bits: NDArray[np.uint8] | None, queries: Array, drop_own: bool,
    metric: Metric, k: int, to_host: bool,
) -> Callable[[], Found]:  # fmt: skip
    """Starts `search`, and returns a function that waits for its answer."""
    (rows, width), count, device = values.shape, len(queries), stream.device
    # Enough lists to fill the card, and for the k-th best of their heads to be a tight bound.
    lists = min(max(2 * k, 4 * device.limits.multiprocessors // count), _MOST_LISTS)
    window = min(max(ceil_div(rows, lists), _LEAST_WINDOW), _WINDOW)
    lists = min(lists, ceil_div(rows, window))
    found = stream.empty((count, lists, k, 2), np.int64)
    mask = None if bits is None else stream.upload(bits)
    query_type = element_name(queries.dtype)
    subwarp_kernel("direct_scan", values.dtype, width, QUERY=query_type, **packing(metric, width))(
        stream, (lists, count), _WINDOW, shared=8 * padded_width(width),
        metric=metric, values=values, rows=rows, width=width, mask=mask, window=window,
        queries=queries, drop_own=drop_own, k=k, lists=found,
    )  # fmt: skip
    answer = Answer(stream, count, k, to_host)  # once the card is busy
    stream.launch(
        subwarp_kernel("direct_merge", values.dtype, width, QUERY=query_type),
        count, ceil_div(lists, 32) * 32,
        metric, found, lists, k, *answer.places, answer.unanswered,
    )  # fmt: skip
    return answer.collect
