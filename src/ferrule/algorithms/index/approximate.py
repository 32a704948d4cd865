"""What approximate indexes share: choosing an effort, or exact search where that is cheaper."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.index import direct, recall_tuning
from ferrule.algorithms.index.base import Index
from ferrule.algorithms.index.post_filter import answer_filtered
from ferrule.algorithms.index.recall_tuning import Answer, checked_recall
from ferrule.algorithms.index.rows import StoredRows
from ferrule.algorithms.index.segment import Pending, Segment, Structure
from ferrule.algorithms.index.tuner import Tuner, exactly, loader_of
from ferrule.algorithms.index.tunings import BATCH, EXACT
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, quietly
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.results import Ids, Neighbors, Tuning
from ferrule.core.sizing import check_result_fits, fits, rows_that_fit
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.ops.common.best import Best
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.refine import PreparedSearch
from ferrule.ops.common.validate import validate
from ferrule.runtime import Array, Stream

DEFAULT_RECALL = 0.95

_WORKING_SHARE = 16  # a batch of queries takes at most a sixteenth of the device's memory
_MOST_PINNED_PLACES = 256  # queries x k
_SLACK = 64 << 10  # bytes, for the small arrays of a batch


class Request(NamedTuple):
    """One batch of queries for an approximate search."""

    queries: Array
    k: int
    effort: int
    allowed: Array | None = None  # uint8 by row: whether it may be returned
    hidden: Array | None = None  # int32 by query: the row that it is a copy of, while calibrating
    pinned: bool = False  # whether the answer may land in pinned memory, which is quicker for a few


class ApproximateIndex(Index[Structure]):
    """`_KNOB` names the argument that sets the effort."""

    _KNOB: ClassVar[str]

    @abstractmethod
    def _find(
        self, call: CallContext, rows: StoredRows, structure: Structure, request: Request
    ) -> Best:
        """Each query's best k by true distance, then row. An invalid query finds only padding.

        A query that finds too few rows is validated, and then answered by exact search.
        """

    @abstractmethod
    def _prepare(self, segment: Segment[Structure], k: int, effort: int) -> PreparedSearch:
        """What `_find` runs on the CPU, for any queries."""

    @abstractmethod
    def _bytes_per_query(self, structure: Structure, k: int, effort: int) -> int:
        """The most device memory that `_find` allocates for each query, its result included."""

    @abstractmethod
    def _efforts(self, stream: Stream, structure: Structure, k: int, passing: int) -> Sequence[int]:
        """The rising efforts that are cheaper than an exact search of `passing` rows."""

    @abstractmethod
    def _largest_k(self, structure: Structure) -> int:
        """The most neighbours that `_find` can return. Exact search answers above that."""

    def _fixed_bytes(self, structure: Structure, filtered: bool) -> int:
        """The most device memory that `_find` allocates whatever the number of queries."""
        return 0

    def _search(
        self,
        queries: Any,
        k: Any,
        where: Any,
        exclude: Any,
        effort: Any,
        recall: Any,
        **computing: Any,
    ) -> Neighbors:
        k = whole_number(k, "k")
        if effort is not None and recall is not None:
            raise InputError(f"search: give {self._KNOB} or recall, not both")
        effort = None if effort is None else whole_number(effort, self._KNOB)
        recall = DEFAULT_RECALL if recall is None else checked_recall(recall)
        plain = where is None and exclude is None and self._device.kind == "cpu"
        if plain and (found := self._directly(queries, k, effort, recall, **computing)):
            return found
        answer = partial(self._answer, effort, recall)
        return self._run_search(
            answer, queries, k, where, exclude, may_scan=effort is None, **computing
        )

    def _directly(
        self, queries: Any, k: int, effort: int | None, recall: float,
        device: Any, memory: Any, progress: Any, stream: Any,
    ) -> Neighbors | None:  # fmt: skip
        """None if the call does not suit the CPU's short path."""
        home, held = self._device, self._open("search")
        if not home.usable or progress is not False:
            return None
        if stream is not None or memory is not None or self._limit is not None:
            return None
        if not (device is home or (isinstance(device, str) and device in ("auto", "cpu"))):
            return None
        main, width = held.main, held.main.rows.width
        if k > min(main.passing, self._largest_k(main.structure)):
            return None
        if not direct.is_plain(queries, width, k):
            return None
        queries = queries.reshape(-1, width)
        if effort is None:
            tuned = direct.known_tuning(held, recall, k, len(queries))
        else:
            tuned = Tuning(self._KNOB, effort, None)
        if tuned is None or tuned.value is None:
            return None
        return direct.search_directly(held, queries, k, tuned, self._prepare)

    def _answer(
        self,
        effort: int | None,
        recall: float,
        asked: ChunkLoader,
        segment: Segment[Structure],
        k: int,
        ids: Ids,
        fast: bool,
    ) -> Neighbors | Pending:
        # Calibrating for a mask would cost a few queries more than their exact answer.
        few = segment.filtered and effort is None and asked.rows < recall_tuning.SAMPLE_QUERIES
        if few or segment.pairs is not None:
            return answer_filtered(partial(self._answer, effort), recall, asked, segment, k, ids)
        call, rows, due = asked.call, segment.rows, min(k, segment.passing)
        if not due or not asked.rows or due > self._largest_k(segment.structure):
            tuned = EXACT
        elif effort is not None:
            tuned = Tuning(self._KNOB, effort, None)
        elif asked.rows >= BATCH:
            answer = partial(self._answer_all, asked, segment, k, ids)
            return self._tuner(call, segment, due, recall).answer_batch(asked, answer)
        else:
            watch = segment.tunings.watches.get((recall, due, b""))
            if watch is None or (known := watch.unwatched(asked.rows)) is None:
                known = self._tuner(call, segment, due, recall).for_a_few(asked)
            tuned = known
        small_batch = fast and due == k and asked.rows * k <= _MOST_PINNED_PLACES
        if tuned.value is None or not small_batch or len((chunk := asked.load()).unreadable):
            return self._answer_all(asked, segment, k, ids, tuned)
        request = Request(chunk.values, k, tuned.value, segment.allowed, pinned=call.blocking)
        best = self._find(call, rows, segment.masked or segment.structure, request)

        def collect() -> Neighbors | None:
            fetch = Array.read if best.pinned else call.stream.download
            if (found := fetch(best.rows))[:, -1].min() < 0:
                return None
            if call.blocking:
                result = Neighbors(found, fetch(best.distances), rows.metric, ids)
            else:
                result = Neighbors(best.rows, best.distances, rows.metric, ids)
            result.tuning = tuned
            return result

        return collect

    def _answer_all(
        self,
        asked: ChunkLoader,
        segment: Segment[Structure],
        k: int,
        ids: Ids,
        tuned: Tuning,
        queued: Callable[[Array], object] | None = None,
    ) -> Neighbors:
        rows = segment.rows
        if tuned.value is None:
            return nearest(rows.loader(asked.call), asked, rows.metric, segment.mask, k, ids)
        found = self._find_all(segment, asked, k, tuned.value, None, queued)
        result = Neighbors(*found, rows.metric, ids)
        result.tuning = tuned
        return result

    def _find_all(
        self,
        segment: Segment[Structure],
        asked: ChunkLoader,
        k: int,
        effort: int,
        hidden: Array | None = None,
        queued: Callable[[Array], object] | None = None,
    ) -> tuple[Any, Any]:
        """The indices and distances for all queries, found in batches that fit.

        `queued` is called with distances that may stay on the device, while it still works on them.
        """
        rows, mask, allowed = segment.rows, segment.mask, segment.allowed
        call, stream, count = asked.call, asked.call.stream, asked.rows
        structure, due = segment.masked or segment.structure, min(k, segment.passing)
        fixed = self._fixed_bytes(structure, segment.filtered or allowed is not None) + _SLACK
        each = self._bytes_per_query(structure, due, effort) + 2 * asked.bytes_per_row
        most = min(count, call.device.limits.total_memory // _WORKING_SHARE // each)
        fixed += rows.count * segment.filtered
        size = rows_that_fit(call, fixed, each, most, "search this index")
        if segment.filtered and mask is not None:
            allowed = stream.upload(mask.view(np.uint8))

        check_result_fits(count * k * Best.BYTES, f"{count:,} x {k:,} neighbours", "Lower k.")
        answers, pinned = [], call.blocking and count * k <= _MOST_PINNED_PLACES
        may_stay = not call.blocking and size >= count and due == k  # on the device, as it is
        with closing(asked.chunks(size)) as groups:
            for group in groups:
                stop = group.first + len(group.values)
                own = None if hidden is None else hidden[group.first : stop]
                request = Request(group.values, due, effort, allowed, own, pinned)
                best = self._find(call, rows, structure, request)
                call.report("Searching", stop, count)
                if may_stay and _is_whole(stream, best, queued, segment, group):
                    return best.rows, best.distances
                fetch = Array.read if best.pinned else stream.download
                answers.append((fetch(best.rows), fetch(best.distances)))
                del best
                if answers[-1][0][:, -1].min() < 0 or len(group.unreadable):
                    _complete(asked, group, rows, mask, answers[-1])
        asked.warn_of_skipped()
        indices, distances = (
            answers[0] if size >= count else map(np.vstack, zip(*answers, strict=True))
        )
        if due < k:
            indices = np.pad(indices, [(0, 0), (0, k - due)], constant_values=-1)
            distances = np.pad(distances, [(0, 0), (0, k - due)], constant_values=rows.metric.worst)
        return call.deliver(indices), call.deliver(distances)

    def _tuner(
        self, call: CallContext, segment: Segment[Structure], k: int, recall: float
    ) -> Tuner:
        def efforts() -> Sequence[int]:
            if k >= self._largest_k(segment.structure):
                return []
            return self._efforts(call.stream, segment.structure, k, segment.passing)

        find = partial(self._find_all, segment)
        return Tuner(call, segment, k, recall, self._KNOB, efforts, find)

    def _calibrate_on(
        self, call: CallContext, queries: HostArray, main: Segment[Structure], k: int, recall: float
    ) -> Tuning:
        return self._tuner(call, main, min(k, main.passing), recall).calibrate(queries)

    def _without(
        self, call: CallContext, main: Segment[Structure], removed: Mask
    ) -> Segment[Structure]:
        left = main.without(removed)
        assert left.mask is not None
        left.allowed = call.stream.upload(left.mask.view(np.uint8))
        structure: Any = main.structure
        size = structure.groups.filter_bytes
        if size and for_device(call.stream, cpu=False, gpu=True) and fits(call, 2 * size):
            groups = structure.groups.passing(call.stream, left.allowed)  # or every search would
            left.masked, left.masked_bytes = replace(structure, groups=groups), size
        left.tunings = main.tunings.after((main.passing - left.passing) / max(main.passing, 1))
        return left

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file, whole or not at all, that `ferrule.load` reads on any device."""
        main = self._open("save").main
        for recall, k in main.tunings.asked:  # what `calibrate` found may have lapsed since
            with self._call() as call:
                self._tuner(call, main, min(k, main.passing), recall).watch()
        super().save(path)


def _is_whole(
    stream: Stream, best: Best, queued: Callable[[Array], object] | None, segment: Segment[Any],
    group: Chunk,
) -> bool:  # fmt: skip
    """Whether every query has k rows. What builds on the answer is queued before the wait."""
    has_padding = best.look_for_padding(stream)
    if queued is not None:
        queued(best.distances)
    if segment.meanwhile is not None:
        segment.meanwhile(best)
    return not len(group.unreadable) and not has_padding()


def _complete(
    asked: ChunkLoader, group: Chunk, rows: StoredRows, mask: Mask | None, answer: Answer
) -> None:
    """Refuses or skips a group's invalid queries, and answers exactly where too few were found."""
    found, distances = answer
    invalid = validate(asked.call.stream, group.values, rows.metric)[1]
    asked.account_for(group, invalid)
    short = found[:, -1] < 0
    for own in (invalid, group.unreadable):
        found[own], distances[own], short[own] = -1, rows.metric.worst, False
    if short.any():
        with quietly(asked.call) as inner:
            again = loader_of(inner, group.values, np.flatnonzero(short).astype(np.int32))
            found[short], distances[short] = exactly(again, rows, mask, found.shape[1])
