"""Every pair within a radius."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from ferrule.algorithms.exact.join import Join, open_loaders, search_call
from ferrule.algorithms.exact.knn import ids_of, selection
from ferrule.core.arguments import finite_number
from ferrule.core.context import DeviceSpec, Memory
from ferrule.core.loader import Chunk
from ferrule.core.output import OutputPath, search_to_file
from ferrule.core.progress import Progress
from ferrule.core.results import Matches
from ferrule.core.sizing import check_result_fits
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask, RowIds, RowNumbers
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.exact.batch import PAIRS, Counters, Pairs, QuantizedQueries
from ferrule.ops.exact.scan.cpu import Within
from ferrule.runtime import Stream

# The most pairs held at once while streaming, unless a single query has more.
MOST_PAIRS = 1 << 22
PAIR_BYTES = 24


class Found(NamedTuple):
    query: RowNumbers
    neighbor: RowNumbers
    value: NDArray[np.float64]

    @classmethod
    def joined(cls, pieces: "list[Found]") -> "Found":
        nothing = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *pieces, strict=True)))


class _TooManyPairs(Exception):
    pass


class _Collector:
    """Keeps the refined pairs that are within the radius, on the host."""

    k = 0

    def __init__(self, metric: Metric, radius: float, first_query: int, limited: bool) -> None:
        self.metric, self.threshold = metric, radius
        self.first_query, self.limited = first_query, limited
        self.pieces: list[Found] = []
        self.count = 0

    def merge(self, stream: Stream, queries: QuantizedQueries, pairs: Pairs, first: int) -> None:
        count = min(Counters.read(stream, queries).pairs, pairs.capacity)
        stream.copy(queries.counters[PAIRS : PAIRS + 1], np.zeros(1, np.uint64))
        value = stream.download(pairs.distances[:count])
        near = value >= self.threshold if self.metric.is_product else value <= self.threshold
        self._count(int(np.count_nonzero(near)))
        query = stream.download(pairs.queries[:count])[near]
        if queries.slots is not None:
            query = stream.download(queries.slots)[query]
        neighbor = stream.download(pairs.rows[:count])[near] + np.int64(first)
        self.pieces.append(Found(query + np.int64(self.first_query), neighbor, value[near]))

    def cpu_goal(self, stream: Stream, first: int) -> Within:
        def collect(query: RowIds, neighbor: RowIds, value: NDArray[np.float64]) -> None:
            self._count(len(value))
            numbers = query + np.int64(self.first_query), neighbor + np.int64(first)
            self.pieces.append(Found(*numbers, value.copy()))

        return Within(self.threshold, collect)

    def _count(self, more: int) -> None:
        self.count += more
        if self.limited and self.count > MOST_PAIRS:
            raise _TooManyPairs

    def in_order(self) -> Found:
        query, neighbor, value = Found.joined(self.pieces)
        order = np.lexsort((neighbor, self.metric.sign * value, query))
        return Found(query[order], neighbor[order], value[order])


def _try_queries(join: Join, group: Chunk, slots: RowIds, radius: float) -> Found | None:
    collector = _Collector(join.metric, radius, group.first, limited=len(slots) > 1)
    try:
        join.search(group, slots, collector)
    except _TooManyPairs:
        return None
    return collector.in_order()


def pairs_within(
    join: Join, radius: float, asked: Mask | None = None
) -> Generator[Found, None, None]:
    """The pairs of all queries, or of those that `asked` passes, in order and in bounded pieces.

    Between pieces, the caller may take queries out of `asked`.
    """
    size = join.division.queries
    with closing(join.groups()) as groups:
        for group in groups:
            slots = group.chosen(asked)
            slots = np.arange(len(group.values), dtype=np.int32) if slots is None else slots
            while True:
                found = _try_queries(join, group, slots[:size], radius)
                if found is None:
                    size = max(1, min(size, len(slots)) // 8)
                    continue
                slots = slots[size:]
                if len(found.query) < MOST_PAIRS // 4:
                    size = min(2 * size, join.division.queries)
                yield found
                if asked is not None:
                    slots = slots[asked[group.first :][slots]]
                if not len(slots):
                    break


def checked_radius(radius: Any, metric: Metric) -> float:
    value = finite_number(radius, "radius")
    if value < 0 and not metric.is_product:
        raise InputError(f"radius is {radius!r}, but no {metric.label} distance is below 0")
    return value


@overload
def within(data: Any, queries: Any = None, *, output: None = None, **how: Any) -> Matches: ...


@overload
def within(data: Any, queries: Any = None, *, output: OutputPath, **how: Any) -> Path | str: ...


def within(  # type: ignore[misc]
    data: Any,
    queries: Any = None,
    *,
    radius: float,
    metric: str = "euclidean",
    where: Any = None,
    device: DeviceSpec = "auto",
    memory: Memory = None,
    progress: Progress = False,
    stream: Stream | None = None,
    output: OutputPath | None = None,
) -> Matches | Path | str:
    """Every pair of a query and a row at distance <= `radius` (inner product: >= `radius`).

    Without `queries`, each pair of rows appears once, the lower row as the query.
    With `output`, the table is streamed to that file, and its path is returned.
    """
    kind = parse_metric(metric)
    radius = checked_radius(radius, kind)
    options = {"device": device, "memory": memory, "progress": progress, "stream": stream}
    if output is not None:
        how = {"radius": radius, "metric": metric, "where": where}
        return search_to_file(iter_within, data, queries, output, **how, **options)
    with search_call(data, queries, **options) as call:
        rows, asked = open_loaders(call)
        ids, pieces, count = ids_of(rows, asked), [], 0
        mask, pairs = selection(rows, asked, where, None, ids)
        with closing(pairs_within(Join(rows, asked, kind, mask, pairs=pairs), radius)) as found:
            for piece in found:
                pieces.append(piece)
                count += len(piece.query)
                advice = "Narrow the radius, or stream them to a file with `output` (-o)."
                check_result_fits(count * PAIR_BYTES, f"the first {count:,} pairs", advice)
        return Matches(*Found.joined(pieces), kind, ids)


def iter_within(
    data: Any,
    queries: Any = None,
    *,
    radius: float,
    metric: str = "euclidean",
    where: Any = None,
    **options: Any,
) -> Iterator[Matches]:
    """`within` for one group of queries after another."""
    kind = parse_metric(metric)
    radius = checked_radius(radius, kind)
    with search_call(data, queries, **options) as call:
        rows, asked = open_loaders(call)
        ids = ids_of(rows, asked)
        mask, pairs = selection(rows, asked, where, None, ids)
        with closing(pairs_within(Join(rows, asked, kind, mask, pairs=pairs), radius)) as found:
            for piece in found:
                yield Matches(*piece, kind, ids)
        if not asked.rows:
            yield Matches(*Found.joined([]), kind, ids)
