"""An exact index: rows that are loaded and quantized once, and searched many times."""

from dataclasses import replace
from typing import Any, Self

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.exact.search import TYPICAL_K, widest_shape
from ferrule.algorithms.index.base import Index, Pending, Scope, Sections
from ferrule.algorithms.index.rows import StoredRows, own_rows
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import Ids, Neighbors
from ferrule.core.sizing import MOST_ROWS_AT_ONCE
from ferrule.ops.common.metrics import parse_metric
from ferrule.ops.exact import quantize, small_batch
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.scan.plan import bytes_for
from ferrule.runtime import Stream

_QUERY_ITEM_BYTES = 8  # a query may be float64, and is loaded through two buffers
_SLACK = 16 << 10  # for a search's small arrays


class ExactIndex(Index[QuantizedRows | None]):
    """Gives the answers of `knn` without reading and quantizing the rows each time. See `build`."""

    _KIND = "exact"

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
        kind = parse_metric(metric)
        with CallContext(
            data, device=device, memory=memory, progress=progress, stream=stream
        ) as call:
            loader = ChunkLoader(call, call.sources[0])
            extra = _quantized_bytes(call.stream, loader.rows, loader.width)
            return cls._over(call, own_rows(loader, kind, extra))

    @classmethod
    def _over(cls, call: CallContext, rows: StoredRows) -> Self:
        rows, quantized = replace(rows, lengths=None), None  # the quantized copy has its own
        if 0 < rows.count <= MOST_ROWS_AT_ONCE and (rows.valid is None or rows.valid.any()):
            chosen = None if rows.valid is None else rows.valid_rows()
            quantized = quantize.quantize_rows(call.stream, rows.on_device, rows.metric, chosen)
        return cls(call, rows, quantized)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Any = None,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
    ) -> Neighbors:
        """The `k` nearest rows to each query. `where` is a boolean mask over the index's rows."""
        return self._run_search(
            _answer, queries, whole_number(k, "k"), where, memory,
            device=device, progress=progress, stream=stream,
        )  # fmt: skip

    def _structure_bytes(self, structure: QuantizedRows | None) -> int:
        if structure is None:
            return 0
        parts = structure.codes, structure.terms, structure.tile_terms, structure.lengths
        return structure.params.centre.nbytes + sum(p.nbytes for p in parts if p is not None)

    def _export(
        self, stream: Stream, structure: QuantizedRows | None
    ) -> tuple[dict[str, int], Sections]:
        return {}, {}  # each device quantizes in its own way, and does so quickly

    @classmethod
    def _restore(cls, call: CallContext, contents: Contents) -> Self:
        extra = _quantized_bytes(call.stream, contents.count, contents.width)
        return cls._over(call, contents.rows(call, extra))


def _answer(
    asked: ChunkLoader, scope: Scope[QuantizedRows | None], k: int, ids: Ids, fast: bool
) -> Neighbors | Pending:
    call, rows = asked.call, scope.rows
    # Quantizing only the rows that pass keeps filters out of the scan.
    quantized = None if scope.filtered else scope.structure
    if not (fast and quantized and small_batch.suits(call.stream, quantized, asked.rows, k)) or len(
        (chunk := asked.load()).unreadable
    ):
        return nearest(rows.loader(call), asked, rows.metric, scope.mask, k, ids, quantized)
    indices, distances, unanswered = small_batch.search(
        call.stream, quantized, chunk.values, k, pinned=call.blocking
    )

    def collect() -> Neighbors | None:
        if unanswered.read()[0]:
            return None
        if call.blocking:
            return Neighbors(indices.read(), distances.read(), rows.metric, ids)
        return Neighbors(indices, distances, rows.metric, ids)

    return collect


def _quantized_bytes(stream: Stream, rows: int, width: int) -> int:
    """For the quantized copy, and then for searching it with one query."""
    search = bytes_for(widest_shape(stream, rows, width, TYPICAL_K), 1)
    fixed = quantize.fixed_bytes(stream, width) + search + 2 * _QUERY_ITEM_BYTES * width + _SLACK
    return rows * quantize.bytes_per_row(stream, width) + fixed
