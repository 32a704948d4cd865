"""Inverted files: rows in lists around centroids, of which a query visits only the nearest."""

from typing import Any

from numpy.typing import NDArray

from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import on_gpu
from ferrule.ops.ivf import cpu, gpu
from ferrule.ops.ivf.lists import Lists
from ferrule.runtime import Array, Stream


def search(
    stream: Stream,
    lists: Lists,
    values: Array | NDArray[Any],
    lengths: Array | None,
    queries: Array,
    k: int,
    probes: int,
    allowed: Array | None,
    pinned: bool,
) -> Best:
    """The best `k` of `values` that `allowed` passes, among each query's `probes` nearest lists."""
    if on_gpu(stream):
        return gpu.search(stream, lists, values, lengths, queries, k, probes, allowed, pinned)
    return cpu.search(stream, lists, values, queries, k, probes, allowed)
