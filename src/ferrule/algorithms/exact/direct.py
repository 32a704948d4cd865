"""The k nearest rows of a small search, without planning or quantizing."""

from typing import Any

import numpy as np

from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import fits
from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import host_views
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact import direct
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.direct import cpu
from ferrule.runtime import Array


def search_directly(
    rows: ChunkLoader, queries: ChunkLoader, metric: Metric, mask: Mask | None, k: int,
    quantized: QuantizedRows | None,
) -> tuple[Any, Any] | None:  # fmt: skip
    """The row numbers and distances, or None if the general search must answer.

    That one keeps to a memory limit, and deals with invalid rows.
    """
    call = rows.call
    if call.limit is not None or call.stream.budget is not None or rows.rows >= 2**31:
        return None
    passing = rows.rows if mask is None else int(np.count_nonzero(mask))
    search = for_device(call.stream, cpu=_on_cpu, gpu=_on_gpu)
    if found := search(rows, queries, metric, mask, passing, k, quantized):
        call.report("Searching", queries.rows, queries.rows)
    return found


def _loaded(loader: ChunkLoader) -> Array | None:
    """All rows, if they fit and could be read."""
    if loader.whole is None and not fits(loader.call, loader.chunk_bytes(loader.rows)):
        return None
    return None if len((chunk := loader.load()).unreadable) else chunk.values


def _on_gpu(
    rows: ChunkLoader, queries: ChunkLoader, metric: Metric, mask: Mask | None, passing: int,
    k: int, quantized: QuantizedRows | None,
) -> tuple[Any, Any] | None:  # fmt: skip
    call, stream = rows.call, rows.call.stream
    if not direct.suits(stream, passing, rows.width, queries.rows, k, quantized is not None):
        return None
    if (data := _loaded(rows)) is None or (asked := _loaded(queries)) is None:
        return None
    return direct.search(stream, data, mask, asked, queries is rows, metric, k, call.blocking)


def _host_matrix(loader: ChunkLoader) -> HostArray | None:
    if loader.on_host is not None and loader.call.blocking:
        return loader.on_host
    values = _loaded(loader)
    return None if values is None else host_views(loader.call.stream, reads=[values])[0]


def _on_cpu(
    rows: ChunkLoader, queries: ChunkLoader, metric: Metric, mask: Mask | None, passing: int,
    k: int, quantized: QuantizedRows | None,
) -> tuple[Any, Any] | None:  # fmt: skip
    if not cpu.suits(passing, rows.width, queries.rows, k, quantized is not None):
        return None
    if (asked := _host_matrix(queries)) is None:
        return None
    if quantized is not None and queries is not rows:
        best = cpu.search_quantized(quantized.on_host, asked, k)
    elif (data := _host_matrix(rows)) is not None:
        best = cpu.search(data, mask, asked, queries is rows, metric, k)
    else:
        return None
    return best and (rows.call.deliver(best.rows), rows.call.deliver(best.distances))
