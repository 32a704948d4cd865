"""An index at one moment. A change makes a new snapshot, and a search keeps the one it began on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import starmap
from typing import Any, Generic

import numpy as np

from ferrule.algorithms.index.catalog import Catalog
from ferrule.algorithms.index.rows import NAME, StoredRows
from ferrule.algorithms.index.segment import (
    ExactSegment,
    Pending,
    Segment,
    Structure,
    answer_exactly,
    improve_exactly,
)
from ferrule.core.exclusions import excluded_pairs, with_exclusions
from ferrule.core.filters import Filter, Selection
from ferrule.core.loader import ChunkLoader
from ferrule.core.results import Ids, Neighbors
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.best import Best, combine
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.gather import concatenate
from ferrule.ops.common.pair_filter import Exclusions
from ferrule.runtime import Array, Stream
from ferrule.tables.matrices import MatrixSource

Answerer = Callable[[ChunkLoader, Segment[Structure], int, Ids, bool], Neighbors | Pending]

_FEW_QUERIES = 128  # they have quicker ways, which answer for each segment by itself
_MOST_COPIED = 1 << 22  # queries x k


class Outline(MatrixSource):
    """An index as queries see it: it orders named dimensions and gives `[]` a width."""

    def __init__(self, rows: StoredRows) -> None:
        super().__init__(np.empty((0, rows.width), rows.values.dtype), NAME)
        self.columns_used, self.packed = rows.columns, rows.metric.counts_bits


@dataclass(frozen=True)
class Snapshot(Generic[Structure]):
    """The `main` segment has the index's kind of structure. Later rows wait in exact `tails`."""

    main: Segment[Structure]
    catalog: Catalog
    settings: Mapping[str, int]  # what another build needs beside the structure
    built: int  # the rows that `main` had when it was last built whole
    tails: tuple[ExactSegment, ...] = ()
    removed: int = 0  # rows that still have a place
    numbers: Array | None = None  # the catalog's, on the device

    @cached_property
    def plain(self) -> bool:
        """Whether the structure alone answers a search."""
        return not (self.tails or self.removed or self.catalog.shift)

    @cached_property
    def prepared(self) -> dict[Any, Any]:
        """What direct.py has made ready, by k and effort. It goes when the snapshot does."""
        return {}

    @property
    def segments(self) -> tuple[Segment[Any], ...]:
        return self.main, *self.tails

    @property
    def device_bytes(self) -> int:
        numbers = 0 if self.numbers is None else self.numbers.nbytes
        return numbers + sum(segment.device_bytes for segment in self.segments)

    def spans(self) -> Iterator[tuple[slice, Segment[Any]]]:
        """Each segment, and the places that it holds."""
        start = 0
        for segment in self.segments:
            yield slice(start, start + segment.rows.count), segment
            start += segment.rows.count

    def removed_places(self) -> Mask:
        removed = np.zeros(self.catalog.count, bool)
        for span, segment in self.spans():
            if segment.removed is not None:
                removed[span] = segment.removed
        return removed

    def filter(self, where: Any) -> Filter:
        """`where`, for the places."""
        catalog = self.catalog
        test = Filter.of(where)
        return (
            test.of_rows(catalog.all_numbers, catalog.source, catalog.given)
            if catalog.shift
            else test
        )

    def _selection(self, asked: ChunkLoader, where: Any, exclude: Any, ids: Ids) -> Selection:
        """By place."""
        catalog = self.catalog
        mask, pairs = self.filter(where).select(catalog.source, catalog.count, asked.source)
        if pairs is not None and pairs.queries == 1 and pairs.first_negated:
            # One query's tests are a mask, and so only the rows that pass are read.
            own = reduce(np.logical_and, [test.mask(0) for test in pairs.tests])
            mask, pairs = own if mask is None else mask & own, None
        if exclude is not None:
            excluded = excluded_pairs(exclude, asked.rows, catalog.given, ids, asked.call.stream)
            if catalog.shift:
                query, row = excluded.pairs.T
                places = catalog.places_of(row.astype(np.int64))
                excluded = Exclusions.of(query[places >= 0], places[places >= 0])
            pairs = with_exclusions(pairs, excluded, asked.rows, catalog.count)
        return Selection(mask, pairs)

    def answer(
        self, answer: Answerer[Structure], asked: ChunkLoader, k: int, where: Any, exclude: Any,
        fast: bool,
    ) -> Neighbors | Pending:  # fmt: skip
        """The best of all segments. `answer` searches the main one."""
        catalog = self.catalog
        ids = catalog.labels(asked.source)
        if where is None and exclude is None and self.plain:
            return answer(asked, self.main, k, ids, fast)
        mask, pairs = self._selection(asked, where, exclude, ids)

        def narrowed(span: slice, segment: Segment[Any]) -> tuple[int, Segment[Any]]:
            own = None if mask is None else mask[span]
            return span.start, segment.narrowed(own, pairs and pairs.of_rows(span))

        (_, main), *later = starmap(narrowed, self.spans())
        tails = [(first, tail) for first, tail in later if tail.passing]
        parts: list[tuple[int, Neighbors | Pending]]
        call, blocking = asked.call, asked.call.blocking
        if asked.rows > _FEW_QUERIES and k <= catalog.count and (tails or catalog.shift):
            call.blocking = blocking and not _may_stay(asked, k)  # it is fetched once it is whole
            parts = [(0, _answer_in_turn(answer, asked, main, tails, k, ids))]
        else:
            parts = [(0, answer(asked, main, k, ids, fast))]
            parts += [(first, answer_exactly(asked, own, k, ids, fast)) for first, own in tails]
        return partial(self._collect, call.stream, parts, fetch=blocking and not call.blocking)

    def _collect(
        self, stream: Stream, parts: list[tuple[int, Neighbors | Pending]], fetch: bool
    ) -> Neighbors | None:
        result, catalog, metric = None, self.catalog, self.main.rows.metric
        for first, part in parts:
            if (found := part() if callable(part) else part) is None:
                return None
            if result is None:
                result = found
            else:
                best, later = (result.indices, result.distances), (found.indices, found.distances)
                result.indices, result.distances = combine.merge(stream, metric, best, later, first)
        assert result is not None
        if self.numbers is not None and isinstance(result.indices, Array):
            combine.renumber(stream, result.indices, self.numbers, catalog.shift)
        elif self.numbers is not None:
            result.indices = combine.renumbered(result.indices, catalog.numbers, catalog.shift)
        if fetch:
            result.indices, result.distances = map(
                stream.download, (result.indices, result.distances)
            )
        return result


def _may_stay(asked: ChunkLoader, k: int) -> bool:
    """Whether a GPU has room for the whole answer, twice."""
    call = asked.call
    unlimited = call.limit is None and call.stream.budget is None
    on_gpu = for_device(call.stream, cpu=False, gpu=True)
    return unlimited and on_gpu and asked.rows * k <= _MOST_COPIED


def _answer_in_turn(
    answer: Answerer[Structure], asked: ChunkLoader, main: Segment[Structure],
    tails: list[tuple[int, ExactSegment]], k: int, ids: Ids,
) -> Neighbors:  # fmt: skip
    """Each tail improves the answer so far, which rules out most of its rows.

    Queueing that takes the host longer than it takes a GPU, so it is done on a copy of the main
    segment's answer while the GPU still works on that. The copy counts if that answer stands.
    """
    stream, copies = asked.call.stream, {}

    def improved(found: combine.Found) -> combine.Found:
        for first, tail in tails:
            improve_exactly(asked, tail, first, found)
        return found

    def meanwhile(best: Best) -> None:
        copy = concatenate(stream, best.rows), concatenate(stream, best.distances)
        copies[best.rows] = improved(copy)

    if tails and _may_stay(asked, k):
        main = replace(main, meanwhile=meanwhile)
    result = answer(asked, main, k, ids, False)
    assert isinstance(result, Neighbors)
    found = copies.get(result.indices) if isinstance(result.indices, Array) else None
    result.indices, result.distances = found or improved((result.indices, result.distances))
    return result
