"""An exact index: rows that are loaded and quantized once, and searched many times."""

from dataclasses import replace
from typing import Any, Self

from ferrule.algorithms.index.base import Index
from ferrule.algorithms.index.rows import StoredRows, indexing, own_rows
from ferrule.algorithms.index.segment import (
    ExactSegment,
    answer_exactly,
    exact_segment,
    exact_without,
    quantized_bytes,
)
from ferrule.algorithms.index.snapshot import Snapshot
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.algorithms.index.storage.saving import Sections
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import Neighbors
from ferrule.core.sizing import require_memory
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.metrics import parse_metric
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.runtime import Stream


class ExactIndex(Index[QuantizedRows | None]):
    """Gives the answers of `knn` without reading and quantizing the rows each time. See `build`."""

    _KIND, _MOST_ROWS = "exact", None

    @classmethod
    def build(
        cls,
        data: Any,
        *,
        metric: str = "euclidean",
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Self:
        """Copies `data` to the device. `memory` limits the index and its searches together."""
        kind = parse_metric(metric, bits=True)
        with CallContext(
            data, device=device, memory=memory, progress=progress, stream=stream,
            packed=kind.counts_bits,
        ) as call:  # fmt: skip
            loader = ChunkLoader(call, call.sources[0])
            extra = quantized_bytes(call.stream, loader.rows, loader.width, kind)
            return cls._built(call, _over(call, own_rows(loader, kind, extra)))

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Any = None,
        exclude: Any = None,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Neighbors:
        """The `k` nearest rows to each query. `where` and `exclude` are as in `knn`."""
        return self._run_search(
            answer_exactly, queries, whole_number(k, "k"), where, exclude, memory,
            device=device, progress=progress, stream=stream,
        )  # fmt: skip

    def _rebuilt(
        self, call: CallContext, rows: StoredRows, held: Snapshot[QuantizedRows | None]
    ) -> ExactSegment:
        size = quantized_bytes(call.stream, rows.count, rows.width, rows.metric)
        require_memory(call, size, indexing(rows.loader(call)))
        return _over(call, rows)

    def _without(self, call: CallContext, main: ExactSegment, removed: Mask) -> ExactSegment:
        return exact_without(main, removed)

    def _export(self, stream: Stream, main: ExactSegment) -> tuple[dict[str, int], Sections]:
        return {}, {}  # each device quantizes in its own way, and does so quickly

    @classmethod
    def _restore(cls, call: CallContext, contents: Contents) -> ExactSegment:
        metric = contents.host_rows.metric
        extra = quantized_bytes(call.stream, contents.count, contents.width, metric)
        return _over(call, contents.rows(call, extra))


def _over(call: CallContext, rows: StoredRows) -> ExactSegment:
    return exact_segment(call, replace(rows, lengths=None))  # the quantized copy has its own
