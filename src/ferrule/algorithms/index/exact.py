"""An exact index: rows that are loaded and rounded once, and searched many times."""

from dataclasses import replace
from typing import Any, Self

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.exact.search import TYPICAL_K
from ferrule.algorithms.index.base import Index, Sections
from ferrule.algorithms.index.rows import StoredRows, own_rows
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.loader import ChunkLoader
from ferrule.core.progress import Progress
from ferrule.core.results import Ids, Neighbors
from ferrule.core.sizing import MOST_ROWS_AT_ONCE
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.mainloop import TILE_ROWS
from ferrule.ops.common.metrics import parse_metric
from ferrule.ops.exact import quantize, scan, small_batch
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.scan.plan import bytes_for
from ferrule.runtime import Stream


class ExactIndex(Index[QuantizedRows | None]):
    """Gives the answers of `knn` without reading and rounding the rows each time. See `build`."""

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
        rows, rounded = replace(rows, lengths=None), None  # the rounded copy has its own
        if 0 < rows.count <= MOST_ROWS_AT_ONCE and (rows.valid is None or rows.valid.any()):
            chosen = None if rows.valid is None else rows.usable()
            rounded = quantize.quantize_rows(call.stream, rows.on_device, rows.metric, chosen)
        return cls(call, rows, rounded)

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
        k, (rows, rounded) = whole_number(k, "k"), self._open("search")
        memory = self._spare_memory if memory is None else memory
        short_way = where is None and memory is None
        while True:
            with CallContext(
                queries,
                device=device,
                memory=memory,
                progress=progress,
                stream=stream,
                home=self._device,
                like=self._like,
            ) as call:
                asked, mask = rows.queries(call), rows.valid
                if where is not None:
                    # Rounding only the rows that pass keeps filters out of the scan.
                    mask, rounded = rows.passing(where), None
                ids = Ids(asked.source.ids(), rows.ids)
                answer = _queue_few(asked, rounded, k) if short_way and rounded else None
                if answer is None:
                    return nearest(rows.loader(call), asked, rows.metric, mask, k, ids, rounded)
            # The call was cleaned up while the card worked. An invalid query, or very many ties,
            # send it round again.
            *found, unanswered = answer
            if not unanswered.read()[0]:
                indices, distances = (part.read() for part in found) if stream is None else found
                return Neighbors(indices, distances, rows.metric, ids)
            short_way = False

    def _structure_bytes(self, structure: QuantizedRows | None) -> int:
        if structure is None:
            return 0
        parts = structure.codes, structure.terms, structure.tile_terms, structure.lengths
        return structure.params.centre.nbytes + sum(p.nbytes for p in parts if p is not None)

    def _export(
        self, stream: Stream, structure: QuantizedRows | None
    ) -> tuple[dict[str, int], Sections]:
        return {}, {}  # each device rounds in its own way, and does so quickly

    @classmethod
    def _restore(cls, call: CallContext, contents: Contents) -> Self:
        extra = _quantized_bytes(call.stream, contents.count, contents.width)
        return cls._over(call, contents.rows(call, extra))


def _queue_few(queries: ChunkLoader, rows: QuantizedRows, k: int) -> small_batch.Answer | None:
    call = queries.call
    if call.stream.budget is not None or not small_batch.suits(call.stream, rows, queries.rows, k):
        return None
    chunk = queries.load()
    if len(chunk.unreadable):
        return None
    return small_batch.search_few(call.stream, rows, chunk.values, k, pinned=call.blocking)


def _quantized_bytes(stream: Stream, rows: int, width: int) -> int:
    """For the rounded copy, and then for searching it with one query."""
    tiles, precision = max(1, ceil_div(rows, TILE_ROWS)), quantize.widest_precision(stream)
    search = bytes_for(scan.shape_for(stream, tiles, width, precision, TYPICAL_K), 1)
    fixed = quantize.fixed_bytes(stream, width) + search + 16 * width + 16384
    return rows * quantize.bytes_per_row(stream, width) + fixed
