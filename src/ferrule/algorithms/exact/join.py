"""Brings queries and rows together within a memory limit, for every kind of exact search."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ferrule.algorithms.exact.cpu_search import CpuSearch, Sweep
from ferrule.algorithms.exact.search import TYPICAL_K, Search, Sink, widest_shape
from ferrule.core.context import CallContext
from ferrule.core.loader import NONE, Chunk, ChunkLoader
from ferrule.core.sizing import (
    MOST_ROWS_AT_ONCE,
    Needs,
    divide,
    fits,
    reads_in_place,
    require_memory,
)
from ferrule.ops.common.arrays import Mask, RowIds
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.pair_filter import PairFilter
from ferrule.ops.common.validate import validate
from ferrule.ops.exact import filtering, quantize, scan
from ferrule.ops.exact.batch import OwnRows, QuantizedRows
from ferrule.ops.exact.filtering import reuse
from ferrule.ops.exact.filtering.plan import layout_for
from ferrule.ops.exact.scan import plan

_OVERFLOW_BYTES = 64 << 20  # beyond a batch's lists, for the rare queries that overflow them
_SEEN_ENOUGH = 8  # times the rows to come
_SMALL_ARRAYS = 4096  # bytes
_EVEN_SHARE = 0.2  # where fewer rows pass, a stage may see far more of a class than its share
_PIECES_PER_SWEEP = 16  # that share the cost of choosing a centre
_SPARE_COPIES = 8  # an index keeps its readied rows only if there is room for this many
# Scanning for this many queries takes as long as quantizing.
_QUANTIZING_QUERIES = {"cpu": 500, "gpu": 3000}

S = TypeVar("S", bound=Search)


def search_call(data: Any, queries: Any, metric: Metric, **options: Any) -> CallContext:
    inputs = [data] if queries is None else [data, queries]
    return CallContext(*inputs, packed=metric.counts_bits, **options)


def open_loaders(call: CallContext) -> tuple[ChunkLoader, ChunkLoader]:
    """The rows and the queries of a call. Without queries, both are the same loader."""
    loaders = [ChunkLoader(call, source) for source in call.sources]
    loaders[-1].check_width(loaders[0].width, loaders[0].source.name)
    return loaders[0], loaders[-1]


def _span(chunk: Chunk) -> slice:
    return slice(chunk.first, chunk.first + len(chunk.values))


class Join:
    """`queries` against the rows of `data` that `mask` passes, for their best `k` (0: a radius).

    `answer` is the device memory that the caller needs for each query of a group. `quantized` is
    all of `data`, if that has been quantized before. Only the pairs that `pairs` passes are found.
    The rows are numbered from `after`, and a sink has seen so many others before them.
    """

    def __init__(
        self,
        data: ChunkLoader,
        queries: ChunkLoader,
        metric: Metric,
        mask: Mask | None,
        *,
        k: int = 0,
        answer: int = 0,
        quantized: QuantizedRows | None = None,
        pairs: PairFilter | None = None,
        after: int = 0,
    ) -> None:
        self.call, self.data, self.queries = data.call, data, queries
        self.metric, self.mask, self.k, self.pairs = metric, mask, k, pairs
        self.own, self._after = OwnRows.KEEP_ALL, after
        if queries is data:
            self.own = OwnRows.DROP_OWN if k else OwnRows.DROP_UP_TO_OWN
        if quantized is not None and pairs is not None and pairs.tests:
            quantized = self._with_keys(quantized, pairs)
        self._quantized, self._done, self.report = quantized, 0, self.call.report
        self._has_rows = False  # whether any has taken part: only scans check the queries
        action = f"search {data.rows:,} rows of width {data.width}"
        self._in_place = reads_in_place(self.call)
        self.division = divide(self.call, self._needs(answer), action)

    def _with_keys(self, quantized: QuantizedRows, pairs: PairFilter) -> QuantizedRows:
        """The rows are quantized anew, in the order of the keys, if the scan then skips enough."""
        call, stream, layout = self.call, self.call.stream, layout_for(pairs, rough=True)
        saved = pairs.queries * (1 - layout.share)
        in_order = layout.lead is not None and saved > for_device(stream, **_QUANTIZING_QUERIES)
        if (rows := reuse.recall(quantized, pairs, layout, in_order)) is not None:
            return rows
        keys = filtering.footprint(pairs)
        size = (keys.quantized_row + keys.stored_row) * pairs.rows + keys.fixed
        copy = quantize.bytes_per_row(stream, quantized.width, self.metric.counts_bits) * pairs.rows
        copy += quantize.fixed_bytes(stream, quantized.width)
        if in_order and fits(call, 2 * (size + copy)):
            rows, size = self._quantize(self.data.load()), size + copy
            assert rows is not None
        else:
            require_memory(call, size, "filter the rows")
            rows = filtering.with_keys(stream, quantized, pairs, layout)
        if call.limit is None and stream.budget is None and fits(call, _SPARE_COPIES * size):
            reuse.remember(quantized, pairs, rows)
        return rows

    def _needs(self, answer: int) -> Needs:
        stream, data, queries = self.call.stream, self.data, self.queries
        chosen = data.rows if self.mask is None else int(np.count_nonzero(self.mask))
        fresh, shape = not self._quantized, widest_shape(stream, chosen, data.width, self.k)
        useful = 2 * plan.bytes_for(shape, queries.rows) + _OVERFLOW_BYTES
        keys = filtering.footprint(self.pairs)
        codes = quantize.first_bytes_per_row(stream, data.width, self.metric)
        return Needs(
            rows=data.rows,
            chosen=chosen,
            stored_row=data.bytes_per_row + keys.stored_row * fresh,
            quantized_row=(codes + keys.quantized_row) * fresh,
            fixed=quantize.fixed_bytes(stream, data.width) * fresh + keys.fixed + _SMALL_ARRAYS,
            queries=queries.rows,
            stored_query=queries.bytes_per_row,
            answer=answer + keys.query,
            least_work=plan.bytes_for(shape, 1),
            most_work=min(useful, scan.most_working_bytes(stream)),
            queries_are_rows=queries is data,
            in_place=self._in_place,
        )

    def _quantize(self, chunk: Chunk) -> QuantizedRows | None:
        chosen = chunk.chosen(self.mask)
        rows = None
        if chosen is None or len(chosen):
            pairs = self.pairs and self.pairs._replace(excluded=None).of_rows(_span(chunk))
            rows = filtering.quantize_rows(
                self.call.stream, chunk.values, self.metric, chosen, pairs, self.k or TYPICAL_K
            )
        self.data.account_for(chunk, NONE if rows is None else rows.invalid, self.mask)
        return rows

    def _chunks_of(self, loader: ChunkLoader, size: int) -> Generator[Chunk, None, None]:
        return loader.views(size) if self._in_place else loader.chunks(size)

    def chunks(self) -> Generator[Chunk, None, None]:
        """The rows, as many at a time as there is room to quantize."""
        if self.division.rows_stay:
            self.data.load()
        return self._chunks_of(self.data, self.division.rows)

    def groups(self) -> Generator[Chunk, None, None]:
        """The queries, in groups whose answers fit. Afterwards it reports the skipped rows."""
        if self.division.rows_stay and self._quantized is None:
            self._quantized = self._quantize(self.data.load())
        yield from self._chunks_of(self.queries, self.division.queries)
        self.data.warn_of_skipped()
        if self.queries is not self.data:
            self.queries.warn_of_skipped()

    def search(
        self, group: Chunk, slots: RowIds | None, sink: Sink, asked: Mask | None = None
    ) -> None:
        """Gives `sink` the pairs of a group's queries, or of those at `slots`, with all rows.

        An unreadable query is no fault if `asked` leaves it out.
        """
        done = self._done
        try:
            if self.division.rows_stay:
                everything = slice(0, self.data.rows)
                invalid = self._search_rows(group, slots, sink, everything, self._quantized)
            else:
                invalid = self._search_chunks(group, slots, sink)
        except BaseException:
            self._done = done  # the caller may try again with fewer queries
            raise
        if not self._has_rows:
            invalid = validate(self.call.stream, group.values, self.metric)[1]
            invalid = invalid if slots is None else np.intersect1d(invalid, slots)
        self.queries.account_for(group, invalid, asked)

    def _search_chunks(self, group: Chunk, slots: RowIds | None, sink: Sink) -> RowIds:
        search, size, invalid = self._search_chunk, self.division.rows, NONE
        # A sweep takes the rows in their own order, but tests have them ordered by their keys.
        if self.call.device.kind == "cpu" and not (self.pairs and self.pairs.tests):
            search = self._sweep
            if self._in_place or not self.data.bytes_per_row:
                size = min(_PIECES_PER_SWEEP * size, MOST_ROWS_AT_ONCE)
        with closing(self._chunks_of(self.data, size)) as chunks:
            for chunk in chunks:
                found = search(group, slots, sink, chunk)
                invalid = found if len(found) else invalid
        return invalid

    def _search_chunk(self, group: Chunk, slots: RowIds | None, sink: Sink, chunk: Chunk) -> RowIds:
        return self._search_rows(group, slots, sink, _span(chunk), self._quantize(chunk))

    def _sweep(self, group: Chunk, slots: RowIds | None, sink: Sink, chunk: Chunk) -> RowIds:
        chosen, invalid = chunk.chosen(self.mask), NONE
        if chosen is not None and not len(chosen):
            return self._search_chunk(group, slots, sink, chunk)
        sweep = Sweep(self._prepare(CpuSearch, group, sink, _span(chunk)), slots)
        for span, tiles in sweep.pieces(chunk.values, self.metric, chosen, self.division.rows):
            if len(tiles.invalid) or len(chunk.unreadable):
                part = chunk.part(span.start, span.stop)
                self.data.account_for(part, tiles.invalid - np.int32(span.start), self.mask)
            self._has_rows |= tiles.count > 0
            found = sweep.run(span, tiles, partial(self._advance, span.stop - span.start))
            invalid = invalid if span.start else self._unless_refused(group, found)
        return invalid

    def _unless_refused(self, group: Chunk, invalid: RowIds) -> RowIds:
        if len(invalid) and not self.queries.source.skip_invalid:
            self.queries.account_for(group, invalid)
        return invalid

    def _search_rows(
        self, group: Chunk, slots: RowIds | None, sink: Sink, span: slice,
        rows: QuantizedRows | None,
    ) -> RowIds:  # fmt: skip
        advance = partial(self._advance, span.stop - span.start)
        if rows is None or not rows.count:
            advance(len(group.values if slots is None else slots))
            return NONE
        self._has_rows = True
        even = rows.keys is None or rows.keys.lead is None or rows.keys.share >= _EVEN_SHARE
        kind = for_device(self.call.stream, cpu=CpuSearch, gpu=Search)
        search = self._prepare(kind, group, sink, span, even)
        return self._unless_refused(group, search.run(rows, slots, advance))

    def _prepare(
        self, kind: type[S], group: Chunk, sink: Sink, span: slice, even: bool = True
    ) -> S:
        first, pairs = span.start, self.pairs and self.pairs.of_queries(_span(group)).of_rows(span)
        return kind(
            self.call.stream, group.values, sink, self.division.work,
            self._after + first, self.own, group.first - first,
            may_guess=self._after + first == 0 and even, filter=pairs,
            tight=self._after >= _SEEN_ENOUGH * self.data.rows,
        )  # fmt: skip

    def _advance(self, rows: int, queries: int) -> None:
        self._done += rows * queries
        self.report("Searching", self._done // self.data.rows, self.queries.rows)
