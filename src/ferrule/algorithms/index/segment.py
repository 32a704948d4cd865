"""A run of an index's rows with a structure over them, and the exact search of one."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

import numpy as np

from ferrule.algorithms.exact.join import Join
from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.exact.search import TYPICAL_K, widest_shape
from ferrule.algorithms.index.rows import StoredRows
from ferrule.algorithms.index.tunings import Tunings
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.core.results import Ids, Neighbors
from ferrule.core.sizing import MOST_ROWS_AT_ONCE
from ferrule.errors import OutOfMemoryError
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.best import Best
from ferrule.ops.common.best.combine import Found
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.exact import quantize, small_batch
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.filtering.reuse import held_bytes
from ferrule.ops.exact.merge_topk import TopKSink
from ferrule.ops.exact.scan.plan import bytes_for
from ferrule.runtime import Array, Stream

Structure = TypeVar("Structure")
# An answer that the device is still working on. Called, it waits; None means "search again".
Pending = Callable[[], Neighbors | None]

_QUERY_ITEM_BYTES = 8  # a query may be float64, and is loaded through two buffers
_USUAL_K = 10
_SLACK = 16 << 10  # for a search's small arrays


@dataclass(slots=True)
class Segment(Generic[Structure]):
    """Its rows count from 0. A search under a filter looks at a `narrowed` copy."""

    rows: StoredRows
    structure: Structure
    structure_bytes: int
    mask: Mask | None  # the rows that may be returned; None is all
    passing: int
    removed: Mask | None = None
    due: bool = False  # whether the next exact search is to make the structure
    share: float = 1  # that a tail has of the index's rows, and so of a query's neighbours
    filtered: bool = False
    allowed: Array | None = None  # `mask` on the device, where a search takes it from there
    masked: Structure | None = None  # a view of the structure whose groups hold only those rows
    masked_bytes: int = 0
    tunings: Tunings = field(default_factory=Tunings)
    quantizing: threading.Lock = field(default_factory=threading.Lock)
    pairs: PairFilter | None = None  # which of its rows each query may get
    original: "Segment[Structure] | None" = None  # the same before any filter
    meanwhile: Callable[[Best], object] | None = None  # gets a batch's answer once it is queued

    @classmethod
    def over(cls, rows: StoredRows, structure: Structure, structure_bytes: int) -> Self:
        passing = rows.count if rows.valid is None else int(np.count_nonzero(rows.valid))
        return cls(rows, structure, structure_bytes, rows.valid, passing)

    @property
    def device_bytes(self) -> int:
        mask = 0 if self.allowed is None else self.allowed.nbytes + self.masked_bytes
        readied = held_bytes(self.structure) if isinstance(self.structure, QuantizedRows) else 0
        return self.rows.device_bytes + self.structure_bytes + mask + readied

    def narrowed(self, mask: Mask | None, pairs: PairFilter | None = None) -> Self:
        if mask is None:
            return self if pairs is None else replace(self, pairs=pairs, original=self)
        mask = mask if self.mask is None else mask & self.mask
        passing = int(np.count_nonzero(mask))
        return replace(
            self,
            mask=mask,
            passing=passing,
            filtered=True,
            allowed=None,
            masked=None,
            masked_bytes=0,
            pairs=pairs,
            original=self,
        )

    def without(self, removed: Mask) -> Self:
        """Also without these rows, which stay in the structure."""
        left = self.narrowed(~removed)
        removed = removed if self.removed is None else removed | self.removed
        return replace(left, removed=removed, filtered=False, original=None)


ExactSegment = Segment[QuantizedRows | None]


def quantized_bytes(stream: Stream, rows: int, width: int, metric: Metric) -> int:
    """For the quantized copy, and then for searching it with one query."""
    search = bytes_for(widest_shape(stream, rows, width, TYPICAL_K), 1)
    fixed = quantize.fixed_bytes(stream, width) + search + 2 * _QUERY_ITEM_BYTES * width + _SLACK
    return rows * quantize.bytes_per_row(stream, width, metric.counts_bits) + fixed


def exact_segment(call: CallContext, rows: StoredRows) -> ExactSegment:
    quantized = _quantized(call.stream, rows, rows.valid)
    return Segment.over(rows, quantized, _size_of(quantized))


def _size_of(quantized: QuantizedRows | None) -> int:
    if quantized is None:
        return 0
    parts = quantized.codes, quantized.terms, quantized.tile_terms, quantized.lengths
    return quantized.params.centre.nbytes + sum(part.nbytes for part in parts if part is not None)


def _quantized(
    stream: Stream, rows: StoredRows, mask: Mask | None, share: float = 1
) -> QuantizedRows | None:
    resident = isinstance(rows.values, Array) and 0 < rows.count <= MOST_ROWS_AT_ONCE
    if not resident or not (mask is None or mask.any()):
        return None
    chosen = None if mask is None else np.flatnonzero(mask).astype(np.int32)
    return quantize.quantize_rows(stream, rows.on_device, rows.metric, chosen, k=_USUAL_K * share)


def exact_without(segment: ExactSegment, removed: Mask) -> ExactSegment:
    """The next search quantizes the rows that are left, so that many removals cost one pass."""
    return replace(segment.without(removed), structure=None, due=True)


def _scanned(call: CallContext, segment: ExactSegment) -> QuantizedRows | None:
    """None under a mask: quantizing only the rows that pass keeps it out of the scan."""
    if segment.filtered:
        return None
    kept = segment.original or segment
    # Not on the call's stream: this takes the room that the index set aside, not the search's.
    with kept.quantizing, suppress(OutOfMemoryError):  # which others may have taken since
        if kept.due:
            kept.structure = _quantized(call.device.streams[0], kept.rows, kept.mask, kept.share)
            kept.structure_bytes, kept.due = _size_of(kept.structure), False
    return kept.structure


def improve_exactly(asked: ChunkLoader, segment: ExactSegment, after: int, found: Found) -> None:
    """Merges a segment that follows `after` rows into their answer, which rules out most of it."""
    call, rows, k = asked.call, segment.rows, found[0].shape[1]
    join = Join(
        rows.loader(call), asked, rows.metric, segment.mask, k=k, after=after, pairs=segment.pairs,
        answer=k * Best.BYTES * call.blocking, quantized=_scanned(call, segment),
    )  # fmt: skip
    with closing(join.groups()) as groups:
        for group in groups:
            span = slice(group.first, group.first + len(group.values))
            own = found[0][span], found[1][span]
            best = [*map(call.stream.upload, own)] if call.blocking else own
            join.search(group, group.chosen(None), TopKSink(Best(rows.metric, best[0], best[1])))
            if call.blocking:
                call.stream.copy(own[0], best[0])
                call.stream.copy(own[1], best[1])
            del best


def answer_exactly(
    asked: ChunkLoader, segment: ExactSegment, k: int, ids: Ids, fast: bool
) -> Neighbors | Pending:
    call, rows = asked.call, segment.rows
    quantized = _scanned(call, segment) if segment.due or segment.filtered else segment.structure
    if not (fast and quantized and small_batch.suits(call.stream, quantized, asked.rows, k)) or len(
        (chunk := asked.load()).unreadable
    ):
        loader, pairs = rows.loader(call), segment.pairs
        return nearest(loader, asked, rows.metric, segment.mask, k, ids, quantized, pairs)
    wait = small_batch.queue(call.stream, quantized, chunk.values, k, to_host=call.blocking)
    return pending(wait, rows.metric, ids)


def pending(wait: Callable[[], Found | None], metric: Metric, ids: Ids) -> Pending:
    return lambda: None if (found := wait()) is None else Neighbors(*found, metric, ids)
