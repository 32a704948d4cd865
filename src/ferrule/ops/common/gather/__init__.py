"""Copies chosen rows of a matrix into a new one on the device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ferrule.driver.host import usable_cores
from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu, run_on_cpu
from ferrule.runtime import Array, Stream

_PIECE_BYTES = 4 << 20


def _fetch(stream: Stream, values: HostArray, rows: RowIds) -> Array:
    """Scattered rows arrive slowly from memory and more so from a disk, so threads share them."""
    chosen = stream.empty((len(rows), values.shape[1]), values.dtype)
    step = max(1, _PIECE_BYTES // (values.shape[1] * values.itemsize))

    def fetch(start: int) -> None:
        stream.copy(chosen[start : start + step], values.take(rows[start : start + step], axis=0))

    if len(rows) <= step:
        fetch(0)
        return chosen
    with ThreadPoolExecutor(min(usable_cores(), 12), "ferrule-fetch") as threads:
        list(threads.map(fetch, range(0, len(rows), step)))
    return chosen


def gather_rows(stream: Stream, values: Array | HostArray, rows: RowIds) -> Array:
    """`values[rows]`, from a matrix on the device or on the host."""
    if not isinstance(values, Array):
        return _fetch(stream, values, rows)
    count, width = len(rows), values.shape[1]
    numbers, chosen = stream.upload(rows), stream.empty((count, width), values.dtype)

    def gather(values: HostArray, numbers: HostArray, chosen: HostArray) -> None:
        np.take(values, numbers, axis=0, out=chosen, mode="clip")

    if not on_gpu(stream):
        run_on_cpu(stream, gather, reads=[values, numbers], writes=[chosen])
    elif count:
        kernel, row_bytes = (
            gpu_kernel("gather"),
            width * values.dtype.itemsize,
        )
        stream.launch(kernel, ceil_div(count, 8), 256, values, row_bytes, numbers, count, chosen)
    return chosen
