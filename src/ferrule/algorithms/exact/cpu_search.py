"""`Search` on the CPU, where one pass of each thread scans, refines and merges."""

from collections.abc import Callable

import numpy as np

from ferrule.algorithms.exact.search import Search
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.kernels import host_views
from ferrule.ops.exact.batch import QuantizedRows
from ferrule.ops.exact.filtering.cpu import filter_fields
from ferrule.ops.exact.filtering.plan import in_key_order
from ferrule.ops.exact.scan.cpu_rescan import HostSearch


class CpuSearch(Search):
    def run(
        self, rows: QuantizedRows, slots: RowIds | None, advance: Callable[[int], object]
    ) -> RowIds:
        tiles, queries = rows.on_host, host_views(self.stream, reads=[self.queries])[0]
        slots = in_key_order(self.filter, rows.keys, slots)
        slots = np.arange(len(queries), dtype=np.int32) if slots is None else slots
        fields = filter_fields(self.filter, rows)
        pair_filter = tiles.kernels.PairFilter(own=self.own, own_shift=self.own_shift, **fields)
        goal = self.sink.cpu_goal(self.stream, self.first_row)
        search = HostSearch(queries, goal, pair_filter, self.memory, self.filter)
        return search.run(tiles, slots, advance)
