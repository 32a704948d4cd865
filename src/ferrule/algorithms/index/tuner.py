"""Makes `recall=` true: calibrates, and checks samples of real queries against exact search."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.index import recall_tuning, stand_ins
from ferrule.algorithms.index.recall_tuning import Answer
from ferrule.algorithms.index.rows import StoredRows
from ferrule.algorithms.index.segment import Segment
from ferrule.algorithms.index.tunings import (
    EXACT,
    FULL_SAMPLE,
    LARGEST_SAMPLE,
    Checked,
    Key,
    Profile,
    Watch,
    effort_of,
    measured,
)
from ferrule.core.context import CallContext, quietly
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.results import Ids, Neighbors, Tuning
from ferrule.ops.common.arrays import HostArray, Mask, RowIds, to_host
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.metrics import Metric
from ferrule.runtime import Array
from ferrule.tables.matrices import MatrixSource, ResidentSource

_FEWEST_ROWS = 4096  # below this, exact search is at least as quick
_REMEMBERED = 256
_PROFILED_QUERIES = 512
_MOST_SHORTFALL = 0.02  # that two standard errors of a full sample may leave open
_DOUBT = 1.5  # standard errors by which a few single queries must fall short to count

RecallAt = Callable[[int], tuple[float, float]]


def loader_of(call: CallContext, matrix: Array | HostArray, rows: RowIds) -> ChunkLoader:
    values = gather_rows(call.stream, matrix, rows)
    return ChunkLoader(call, ResidentSource(values, "the queries"), Chunk(0, values))


def exactly(asked: ChunkLoader, rows: StoredRows, mask: Mask | None, k: int) -> Answer:
    result = nearest(rows.loader(asked.call), asked, rows.metric, mask, k, Ids())
    return result.indices, result.distances


@dataclass(slots=True)
class Tuner:
    """For one call. `find(queries, k, effort, hidden)` searches the segment's structure."""

    call: CallContext
    segment: Segment[Any]
    k: int
    recall: float
    knob: str
    useful_efforts: Callable[[], Sequence[int]]
    find: Callable[[ChunkLoader, int, int, Array | None], Answer]

    def watch(self) -> Watch:
        """Calibrates the first time, on the queries given to `calibrate` or else on rows."""
        tunings, key = self.segment.tunings, self._key()
        if (watch := tunings.watches.get(key)) is None:
            with tunings.lock:
                if (watch := tunings.watches.get(key)) is None:
                    watch = self._calibrated(tunings.queries)
                    if len(tunings.watches) >= _REMEMBERED:  # which takes that many filters
                        old = list(tunings.watches.items())
                        tunings.watches = {k: w for k, w in old[: _REMEMBERED // 2] if not k[2]}
                    tunings.watches[key] = watch
        return watch

    def calibrate(self, sample: HostArray) -> Tuning:
        tunings = self.segment.tunings
        with tunings.lock:
            watch = self._calibrated(sample)
            # Other recalls and ks that stood on rows alone are better calibrated on these queries.
            kept = list(tunings.watches.items())
            watches = {key: one for key, one in kept if one.floor.measured_on == "queries"}
            tunings.watches, tunings.queries = watches | {self._key(): watch}, sample
            tunings.asked = tuple(dict.fromkeys([*tunings.asked, (self.recall, max(self.k, 1))]))
        return watch.floor

    def for_a_few(self, asked: ChunkLoader) -> Tuning:
        """Too few to judge alone, they are checked together with those before and after them."""
        watch = self.watch()
        if (tuned := watch.unwatched(asked.rows)) is not None:
            return tuned
        queries = stand_ins.sample_queries(asked, self.segment.rows.metric, asked.rows)
        with self.segment.tunings.lock:
            if (sample := watch.singles.collect(queries)) is not None:
                full = len(sample) >= FULL_SAMPLE
                watch.current = self._checked(
                    sample, watch.floor if full else watch.current, not full
                )
            return watch.current

    def answer_batch(self, asked: ChunkLoader, answer: Callable[..., Neighbors]) -> Neighbors:
        """`answer(tuning, queued)` at the latest effort, and again if these queries need more."""
        watch = self.watch()
        if watch.floor.value is None:
            return answer(EXACT)
        used = watch.current
        result, profile = self._profiled(asked, answer, used)
        if profile is None:
            return result
        sample = None
        if (needed := watch.recognise(profile, asked.rows)) is None:
            queries = stand_ins.sample_queries(asked, self.segment.rows.metric, LARGEST_SAMPLE)
            with self.segment.tunings.lock:
                sample = watch.batches.collect(queries)
                if sample is None:
                    needed = watch.tuning_for(profile)
                else:
                    needed = self._checked(sample, watch.floor, doubting=False)
        if effort_of(needed) > effort_of(used) or (sample is not None and needed[:2] != used[:2]):
            del result
            result, profile = self._profiled(asked, answer, needed)
        elif used.value is not None and needed.recall and needed.measured_on:
            # More effort than was needed finds at least as much.
            result.tuning = measured(self.knob, used.value, needed.recall, needed.measured_on)
        if sample is not None and profile is not None:
            watch.remember(Checked(profile, needed, len(sample)))
        watch.current = needed
        return result

    def _profiled(
        self, asked: ChunkLoader, answer: Callable[..., Neighbors], tuning: Tuning
    ) -> tuple[Neighbors, Profile | None]:
        stream, gathered = self.call.stream, {}
        chosen = stand_ins.spread_over(asked.rows, _PROFILED_QUERIES)

        def gather(distances: Array) -> None:
            some = gather_rows(stream, distances, chosen)
            gathered[distances] = on_host = stream.device.pinned(some.shape, some.dtype)
            stream.copy(on_host, some)

        result = answer(tuning, gather)
        if isinstance(distances := result.distances, Array):
            if distances not in gathered:
                gather(distances)
            return result, Profile.of(gathered[distances].read(), self.k)
        return result, Profile.of(distances[chosen], self.k)

    def _key(self) -> Key:
        segment, digest = self.segment, b""
        if segment.filtered and segment.mask is not None:
            digest = hashlib.blake2b(np.packbits(segment.mask).data).digest()
        return self.recall, max(self.k, 1), digest

    def _calibrated(self, queries: HostArray | None) -> Watch:
        too_few = self.segment.passing < max(_FEWEST_ROWS, 2 * self.k)
        if self.recall == 1 or too_few or not (efforts := self.useful_efforts()):
            return Watch(EXACT, EXACT)
        self.call.report("Calibrating", 0, 1)
        with quietly(self.call) as inner:
            if queries is None:
                floor = self._least(efforts, self._trial_of_rows(inner), "rows")
                watch = Watch(floor, floor)
            else:
                asked = _loader_over(inner, queries)
                floor = self._least(efforts, self._trial(asked), "queries")
                watch = Watch(floor, floor)
                if floor.value is not None:
                    profile = Profile.of(self.find(asked, self.k, floor.value, None)[1], self.k)
                    assert profile is not None
                    known = [Checked(profile, floor, len(queries))]
                    watch = Watch.resumed(floor, floor, known)
        self.call.report("Calibrating", 1, 1)
        return watch

    def _checked(self, sample: HostArray, least: Tuning, doubting: bool) -> Tuning:
        """The least effort from `least` on that gives these queries the recall."""
        if least.value is None:
            return least
        self.call.report("Checking recall", 0, 1)
        with quietly(self.call) as inner:
            recall_at = self._trial(_loader_over(inner, sample))
            recall, error = recall_at(least.value)
            margin = max(0, 2 * error - _MOST_SHORTFALL) if len(sample) >= FULL_SAMPLE else 0
            if doubting and recall + _DOUBT * error >= self.recall:
                tuned = least
            elif recall - margin >= self.recall:
                tuned = measured(self.knob, least.value, recall, "queries")
            else:
                efforts = [effort for effort in self.useful_efforts() if effort > least.value]
                tuned = self._least(efforts, recall_at, "queries")
        self.call.report("Checking recall", 1, 1)
        return tuned

    def _least(self, efforts: Sequence[int], recall_at: RecallAt, sample: str) -> Tuning:
        reached = recall_tuning.least_effort(efforts, recall_at, self.recall)
        return EXACT if reached is None else measured(self.knob, *reached, sample)

    def _trial(self, asked: ChunkLoader, own: RowIds | None = None) -> RecallAt:
        """Each query is searched as if the index did not hold its `own` row."""
        rows, k = self.segment.rows, self.k + (own is not None)
        hidden = None if own is None else asked.call.stream.upload(own)
        trial = recall_tuning.Trial(rows.metric, own, exactly(asked, rows, self.segment.mask, k))
        return lambda effort: trial.recall(self.find(asked, k, effort, hidden))

    def _trial_of_rows(self, call: CallContext) -> RecallAt:
        segment, rows = self.segment, self.segment.rows
        sample = recall_tuning.sample_of(rows.valid_rows(), self.k)
        if segment.removed is not None and not segment.removed[sample].all():
            sample = sample[~segment.removed[sample]]
        asked = loader_of(call, rows.values, sample)
        # Copies are near in space, whatever their products are.
        metric = Metric.EUCLIDEAN if rows.metric.is_product else rows.metric
        near = nearest(rows.loader(call), asked, metric, rows.valid, stand_ins.NEAR, Ids())
        values = to_host(call.stream, asked.load().values)
        del asked
        queries = stand_ins.away_from_copies(values, metric, near.distances)
        return self._trial(_loader_over(call, queries), sample)


def _loader_over(call: CallContext, queries: HostArray) -> ChunkLoader:
    return ChunkLoader(call, MatrixSource(queries, "the queries"))
