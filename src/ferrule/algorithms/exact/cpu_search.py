"""`Search` on the CPU, where one pass of each thread scans, refines and merges."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ferrule.algorithms.exact.search import Search
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import ceil_div, host_views
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.batch import OwnRows, QuantizedRows
from ferrule.ops.exact.filtering.cpu import filter_fields
from ferrule.ops.exact.filtering.plan import in_key_order
from ferrule.ops.exact.quantize.cpu import TILE_ROWS, Tiles, centre_and_scale, first_precision
from ferrule.ops.exact.scan.cpu_rescan import HostSearch
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array


class CpuSearch(Search):
    def run(
        self, rows: QuantizedRows, slots: RowIds | None, advance: Callable[[int], object]
    ) -> RowIds:
        slots = self.all_or(in_key_order(self.filter, rows.keys, slots))
        return self.on_host(filter_fields(self.filter, rows)).run(rows.on_host, slots, advance)

    def all_or(self, slots: RowIds | None) -> RowIds:
        return np.arange(len(self.queries), dtype=np.int32) if slots is None else slots

    def on_host(self, fields: dict[str, Any]) -> HostSearch:
        (queries,) = host_views(self.stream, reads=[self.queries])
        pair_filter = cpu_kernels().PairFilter(own=self.own, own_shift=self.own_shift, **fields)
        goal = self.sink.cpu_goal(self.stream, self.first_row)
        return HostSearch(queries, goal, pair_filter, self.memory, self.filter)


class Sweep:
    """A search of rows whose codes do not all fit, for all queries or those at the rising `slots`.

    A small piece takes about as long as choosing a centre or waiting for the stream. So the pieces
    share one centre and one buffer, and the stream is not used between them.
    """

    def __init__(self, search: CpuSearch, slots: RowIds | None) -> None:
        self._search, self._slots = search, search.all_or(slots)
        self._on_host = search.on_host(filter_fields(search.filter))

    def pieces(
        self, values: Array, metric: Metric, chosen: RowIds | None, most: int
    ) -> Iterator[tuple[slice, Tiles]]:
        """Spans that cover `values`, each with the codes of up to `most` of its `chosen` rows."""
        stream, precision = self._search.stream, first_precision(metric)
        count, width = len(values if chosen is None else chosen), values.shape[1]
        step, first, around = _even_step(count, most), 0, None
        (stored,) = host_views(stream, reads=[values])
        if not metric.counts_bits:
            around = centre_and_scale(stored, metric, chosen, memory=self._search.memory)
        # Always of one size, so that the pool hands the same memory to the next sweep.
        codes = stream.empty((Tiles.nbytes(most, width, precision),), np.uint8)
        (room,) = host_views(stream, writes=[codes])
        for start in range(0, count, step):
            stop = min(start + step, count)
            rows = np.arange(start, stop, dtype=np.int32) if chosen is None else chosen[start:stop]
            span = slice(first, len(values) if stop == count else int(rows[-1]) + 1)
            used = room[: Tiles.nbytes(len(rows), width, precision)]
            yield span, Tiles(stored, metric, rows, precision, around, used)
            first = span.stop

    def run(self, span: slice, tiles: Tiles, advance: Callable[[int], object]) -> RowIds:
        """Searches one piece. For the first, it returns all queries that are invalid."""
        slots = self._slots
        if span.start and self._search.own == OwnRows.DROP_UP_TO_OWN:
            slots = slots[: slots.searchsorted(span.stop - 1 - self._search.own_shift)]
            advance(len(self._slots) - len(slots))
        return self._on_host.run(tiles, slots, advance)


def _even_step(count: int, most: int) -> int:
    """The rows in each of the fewest pieces of up to `most`, rounded up to whole tiles."""
    tiles = ceil_div(count, TILE_ROWS)
    return ceil_div(tiles, ceil_div(tiles, ceil_div(most, TILE_ROWS))) * TILE_ROWS
