"""Copies chosen rows of a matrix into a new one on the device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ferrule.driver.host import usable_cores
from ferrule.ops.common.arrays import HostArray, RowIds, on_device, to_host
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.gather.pinned_rows import pinned_array_of
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, run_on_cpu
from ferrule.runtime import Array, Stream

_PIECE_BYTES = 4 << 20
_ROWS_PER_SHARED_FETCH = 8  # with more rows than this to each fetch, few fetches repeat
SHARING_BYTES = 4 * (2 + _ROWS_PER_SHARED_FETCH)  # for each fetch


def _fetch(stream: Stream, values: HostArray, rows: HostArray, chosen: Array) -> None:
    """Scattered rows arrive slowly from memory and more so from a disk, so threads share them."""
    step = max(1, _PIECE_BYTES // (values.shape[1] * values.itemsize))

    def fetch(start: int) -> None:
        stream.copy(chosen[start : start + step], values.take(rows[start : start + step], axis=0))

    if len(rows) <= step:
        fetch(0)
        return
    with ThreadPoolExecutor(min(usable_cores(), 12), "ferrule-fetch") as threads:
        list(threads.map(fetch, range(0, len(rows), step)))


def _gather_on_cpu(stream: Stream, values: Array, rows: Array, chosen: Array) -> None:
    def gather(values: HostArray, rows: HostArray, chosen: HostArray) -> None:
        np.take(values, rows, axis=0, out=chosen, mode="clip")

    run_on_cpu(stream, gather, reads=[values, rows], writes=[chosen])


def _gather_on_gpu(stream: Stream, values: Array, rows: Array, chosen: Array) -> None:
    if count := len(rows):
        kernel, row_bytes = gpu_kernel("gather"), values.shape[1] * values.dtype.itemsize
        stream.launch(kernel, ceil_div(count, 8), 256, values, row_bytes, rows, count, chosen)


def gather_rows(stream: Stream, values: Array | HostArray, rows: Array | HostArray) -> Array:
    """`values[rows]`, from a matrix on the host, or with `RowIds` on the device."""
    chosen = stream.empty((len(rows), values.shape[1]), values.dtype)
    if isinstance(values, Array):
        gather = for_device(stream, cpu=_gather_on_cpu, gpu=_gather_on_gpu)
        gather(stream, values, on_device(stream, rows), chosen)
    elif (pinned := pinned_array_of(values, stream.device)) is not None:
        _gather_on_gpu(
            stream, pinned, stream.upload(to_host(stream, rows).astype(np.int32)), chosen
        )
    else:
        _fetch(stream, values, to_host(stream, rows), chosen)
    return chosen


def gather_shortlists(stream: Stream, values: HostArray, rows: Array) -> tuple[Array, Array | None]:
    """`values[rows]` on a GPU, which holds `rows`. A row of -1 gives arbitrary values.

    Where many rows repeat, each is fetched once, and the second result says where its copy is.
    """
    if (pinned := pinned_array_of(values, stream.device)) is None:
        return gather_rows(stream, values, np.maximum(stream.download(rows), 0)), None
    count, copies = len(rows), None
    if len(values) <= _ROWS_PER_SHARED_FETCH * count:
        wanted, claims = rows, stream.zeros((len(values),), np.int32)
        rows, copies = stream.empty((count,), np.int32), stream.empty((count,), np.int32)
        kernel = gpu_kernel("share_fetches")
        stream.launch(kernel, ceil_div(count, 256), 256, wanted, count, claims, rows, copies)
    chosen = stream.empty((count, values.shape[1]), values.dtype)
    _gather_on_gpu(stream, pinned, rows, chosen)
    return chosen, copies


def _scatter_on_cpu(stream: Stream, values: Array, rows: Array, target: Array) -> None:
    def scatter(values: HostArray, rows: HostArray, target: HostArray) -> None:
        target[rows] = values

    run_on_cpu(stream, scatter, reads=[values, rows], writes=[target])


def _scatter_on_gpu(stream: Stream, values: Array, rows: Array, target: Array) -> None:
    if count := len(rows):
        kernel, row_bytes = gpu_kernel("scatter_rows"), values.nbytes // count
        stream.launch(kernel, ceil_div(count, 8), 256, values, row_bytes, rows, count, target)


def scatter_rows(stream: Stream, values: Array, rows: Array | RowIds, target: Array) -> None:
    """`target[rows] = values`, for `rows` that all differ."""
    scatter = for_device(stream, cpu=_scatter_on_cpu, gpu=_scatter_on_gpu)
    scatter(stream, values, on_device(stream, rows), target)


def concatenate(stream: Stream, *parts: Array | HostArray) -> Array:
    """The parts' rows, one part after another."""
    whole, start = stream.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype), 0
    for part in filter(len, parts):
        stream.copy(whole[start : start + len(part)], part)
        start += len(part)
    return whole
