"""What approximate indexes share: choosing an effort, or exact search where that is cheaper."""

import hashlib
import threading
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.index import recall_tuning
from ferrule.algorithms.index.base import Index, Pending, Scope, Structure
from ferrule.algorithms.index.recall_tuning import Answer
from ferrule.algorithms.index.rows import StoredRows
from ferrule.core.arguments import finite_number, whole_number
from ferrule.core.context import CallContext, on_host
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.results import Ids, Neighbors, Tuning
from ferrule.core.sizing import check_result_fits, rows_that_fit
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, Mask, RowIds
from ferrule.ops.common.best import Best
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.validate import validate
from ferrule.runtime import Array, Stream
from ferrule.tables.matrices import ResidentSource

DEFAULT_RECALL = 0.95
EXACT = Tuning()

_FEWEST_ROWS = 4096  # below this, exact search is at least as quick
_WORKING_SHARE = 16  # a batch of queries takes at most a sixteenth of the device's memory
_REMEMBERED_TUNINGS = 256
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

    def __init__(self, call: CallContext, rows: StoredRows, structure: Structure) -> None:
        super().__init__(call, rows, structure)
        self._tunings: dict[tuple[float, int, bytes], Tuning] = {}
        self._most_working_bytes = call.device.limits.total_memory // _WORKING_SHARE
        self._calibrating = threading.Lock()

    @abstractmethod
    def _find(
        self, call: CallContext, rows: StoredRows, structure: Structure, request: Request
    ) -> Best:
        """Each query's best k by true distance, then row. An invalid query finds only padding.

        A query that finds too few rows is validated, and then answered by exact search.
        """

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
        self, queries: Any, k: Any, where: Any, effort: Any, recall: Any, **computing: Any
    ) -> Neighbors:
        k = whole_number(k, "k")
        if effort is not None and recall is not None:
            raise InputError(f"search: give {self._KNOB} or recall, not both")
        effort = None if effort is None else whole_number(effort, self._KNOB)
        recall = DEFAULT_RECALL if recall is None else _checked_recall(recall)
        return self._run_search(
            partial(self._answer, effort, recall), queries, k, where, **computing
        )

    def _answer(
        self,
        effort: int | None,
        recall: float,
        asked: ChunkLoader,
        scope: Scope[Structure],
        k: int,
        ids: Ids,
        fast: bool,
    ) -> Neighbors | Pending:
        call, rows, due = asked.call, scope.rows, min(k, scope.passing)
        if not due or not asked.rows or due > self._largest_k(scope.structure):
            tuned = EXACT
        elif effort is not None:
            tuned = Tuning(self._KNOB, effort, None)
        elif scope.filtered and asked.rows < recall_tuning.SAMPLE_QUERIES:
            tuned = EXACT  # calibrating for this filter would cost more than the exact answer
        else:
            tuned = self._tuned(call, scope, due, recall)
        if tuned.value is None:
            return nearest(rows.loader(call), asked, rows.metric, scope.mask, k, ids)
        small_batch = fast and due == k and asked.rows * k <= _MOST_PINNED_PLACES
        if not small_batch or len((chunk := asked.load()).unreadable):
            result = Neighbors(*self._find_all(asked, scope, k, tuned.value), rows.metric, ids)
            result.tuning = tuned
            return result
        request = Request(chunk.values, k, tuned.value, pinned=call.blocking)
        best = self._find(call, rows, scope.structure, request)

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

    def _find_all(
        self,
        asked: ChunkLoader,
        scope: Scope[Structure],
        k: int,
        effort: int,
        hidden: Array | None = None,
    ) -> tuple[Any, Any]:
        """The indices and distances for all queries, found in batches that fit."""
        rows, structure, mask, passing, filtered = scope
        call, stream, count, due = asked.call, asked.call.stream, asked.rows, min(k, passing)
        fixed = rows.count * filtered + self._fixed_bytes(structure, filtered) + _SLACK
        each = self._bytes_per_query(structure, due, effort) + 2 * asked.bytes_per_row
        most = min(count, self._most_working_bytes // each)
        size = rows_that_fit(call, fixed, each, most, "search this index")
        allowed = stream.upload(mask.view(np.uint8)) if filtered and mask is not None else None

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
                if may_stay and not len(group.unreadable) and not best.has_padding(stream):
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

    def _tuned(self, call: CallContext, scope: Scope[Structure], k: int, recall: float) -> Tuning:
        digest = b""
        if scope.filtered and scope.mask is not None:
            digest = hashlib.blake2b(np.packbits(scope.mask).data).digest()
        key = recall, k, digest
        if (tuned := self._tunings.get(key)) is None:
            with self._calibrating:
                if (tuned := self._tunings.get(key)) is None:
                    tuned = self._calibrate(call, scope, k, recall)
                    if len(self._tunings) >= _REMEMBERED_TUNINGS:
                        self._tunings.clear()
                    self._tunings[key] = tuned
        return tuned

    def _calibrate(
        self, call: CallContext, scope: Scope[Structure], k: int, recall: float
    ) -> Tuning:
        """Searches for sample rows as if the index did not hold them."""
        rows, structure, mask, passing, _ = scope
        if recall == 1 or passing < max(_FEWEST_ROWS, 2 * k) or k >= self._largest_k(structure):
            return EXACT
        if not (efforts := self._efforts(call.stream, structure, k, passing)):
            return EXACT
        call.report("Calibrating", 0, 1)
        sample = recall_tuning.sample_of(rows.valid_rows(), k)
        with _quietly(call) as inner:
            hidden = inner.stream.upload(sample)
            asked = _loader_of(inner, rows.values, sample)
            trial = recall_tuning.Trial(rows.metric, sample, _exactly(asked, rows, mask, k + 1))

            def recall_at(effort: int) -> tuple[float, float]:
                found = self._find_all(asked, scope, k + 1, effort, hidden)
                return trial.recall((on_host(found[0]), on_host(found[1])))

            reached = recall_tuning.least_effort(efforts, recall_at, recall)
        call.report("Calibrating", 1, 1)
        return EXACT if reached is None else Tuning(self._KNOB, *reached)


def _checked_recall(recall: Any) -> float:
    if not 0 < (share := finite_number(recall, "recall")) <= 1:
        raise InputError(f"recall is {recall!r}, but must be above 0 and at most 1, such as 0.95")
    return share


def _quietly(call: CallContext) -> CallContext:
    """The same stream and memory, for a step that blocks and reports no progress."""
    inner = CallContext(memory=call.limit, stream=call.stream)
    inner.blocking = True
    return inner


def _loader_of(call: CallContext, matrix: Array | HostArray, rows: RowIds) -> ChunkLoader:
    values = gather_rows(call.stream, matrix, rows)
    return ChunkLoader(call, ResidentSource(values, "the queries"), Chunk(0, values))


def _exactly(asked: ChunkLoader, rows: StoredRows, mask: Mask | None, k: int) -> Answer:
    result = nearest(rows.loader(asked.call), asked, rows.metric, mask, k, Ids())
    return result.indices, result.distances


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
        with _quietly(asked.call) as inner:
            again = _loader_of(inner, group.values, np.flatnonzero(short).astype(np.int32))
            found[short], distances[short] = _exactly(again, rows, mask, found.shape[1])
