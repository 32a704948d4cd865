"""What an index has learned about the effort that a recall takes, and when to look again.

Calibration sets a floor. Real queries may be harder, so samples of them are checked against exact
search: a batch whenever its distances are unlike those of the batches checked before, and all
queries at intervals that grow.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ferrule.core.results import Tuning
from ferrule.ops.common.arrays import Floats, HostArray

EXACT = Tuning()
BATCH = 32  # from so many queries on, their distances show whether they are of a new kind
FULL_SAMPLE = 256
LARGEST_SAMPLE = 1024

_FIRST_SAMPLE = 16
_REST = 4096  # queries between the first two samples, and four times as many each time after
_LONGEST_REST = 1 << 20
_KNOWN_BATCHES = 16
_FREE_SURPRISES = 8  # after so many, a surprise is checked only once the last check is paid for
_PAYS_FOR_A_CHECK = 64  # queries answered for each one in a sample
_MOST_DRIFT = 0.1  # the share of rows that may come or go before all is calibrated again
_DRIFT_STEP = 0.02  # and before batches are checked again

Key = tuple[float, int, bytes]  # the recall, k, and a digest of the filter's mask


class Profile(NamedTuple):
    """The mean and the spread of some queries' nearest and k-th distances."""

    means: Sequence[float]
    spreads: Sequence[float]
    queries: int

    @classmethod
    def of(cls, distances: Floats, k: int) -> "Profile | None":
        ends = np.array([distances[:, 0], distances[:, k - 1]])
        if not np.isfinite(ends[1]).all():
            ends = ends[:, np.isfinite(ends[1])]
        if not (count := ends.shape[1]):
            return None
        scale = np.abs(ends[1]).max() or 1.0  # so that no square overflows
        ends /= scale
        means = np.add.reduce(ends, axis=1) / count
        ends -= means[:, None]
        spreads = np.sqrt(np.vecdot(ends, ends) / count)
        return cls((means * scale).tolist(), (spreads * scale).tolist(), count)

    def resembles(self, other: "Profile") -> bool:
        """Whether the means differ by no more than chance, and a twentieth of the spread."""
        allowed = 3.5 * math.sqrt(1 / self.queries + 1 / other.queries) + 0.05
        return all(
            abs(mean - theirs) <= allowed * max(spreads) + 1e-9 * abs(mean)
            for mean, theirs, *spreads in zip(
                self.means, other.means, self.spreads, other.spreads, strict=True
            )
        )


class Checked(NamedTuple):
    """The tuning that a `sample` of so many queries of this profile needed."""

    profile: Profile
    tuning: Tuning
    sample: int


@dataclass(slots=True)
class Sampler:
    """Collects queries until it has a full sample, and then lets `rest` of them pass."""

    rest: int = 0
    next_rest: int = _REST
    due: int = _FIRST_SAMPLE
    parts: list[HostArray] = field(default_factory=list)

    def restart(self) -> None:
        self.rest, self.due, self.parts = 0, _FIRST_SAMPLE, []

    def collect(self, queries: HostArray) -> HostArray | None:
        """All that it has, each time that is four times as much as the last time."""
        self.parts.append(queries)
        if sum(map(len, self.parts)) < self.due:
            return None
        sample = np.concatenate(self.parts)[-LARGEST_SAMPLE:]
        self.due = min(4 * len(sample), FULL_SAMPLE)
        if len(sample) >= FULL_SAMPLE:
            self.rest = max(self.next_rest, len(sample) ** 2 * (len(queries) >= BATCH))
            self.next_rest = min(4 * self.next_rest, _LONGEST_REST)
            self.due, self.parts = FULL_SAMPLE, []
        return sample


@dataclass(slots=True)
class Watch:
    """For one recall and k. `current` is what the latest queries needed: the `floor` or more."""

    floor: Tuning
    current: Tuning
    known: list[Checked] = field(default_factory=list)
    singles: Sampler = field(default_factory=Sampler)
    batches: Sampler = field(default_factory=Sampler)
    credit: int = _FREE_SURPRISES * _PAYS_FOR_A_CHECK * LARGEST_SAMPLE

    @classmethod
    def resumed(cls, floor: Tuning, current: Tuning, known: list[Checked]) -> "Watch":
        """It rests at first if a full sample of real queries has been checked."""
        if all(checked.sample < FULL_SAMPLE for checked in known):
            return cls(floor, current, known)
        return cls(floor, current, known, Sampler(_REST), Sampler(LARGEST_SAMPLE**2))

    def unwatched(self, count: int) -> Tuning | None:
        """The tuning for fewer than BATCH queries, or None if it wants to see them."""
        if self.singles.rest <= 0 and self.floor.value is not None:
            return None
        self.singles.rest -= count
        return self.current

    def recognise(self, profile: Profile, count: int) -> Tuning | None:
        """The tuning for a batch of this profile, or None if it wants to see the batch."""
        least = BATCH if count < FULL_SAMPLE else max(FULL_SAMPLE, min(count, LARGEST_SAMPLE) // 2)
        least = min(least, profile.queries)
        self.credit = min(self.credit + count, _FREE_SURPRISES * _PAYS_FOR_A_CHECK * LARGEST_SAMPLE)
        for checked in reversed(self.known):
            if checked.sample >= least and profile.resembles(checked.profile):
                self.batches.rest -= count
                return checked.tuning if self.batches.rest > 0 else None
        if self.credit < 0 and self.known:
            return self.tuning_for(profile)
        self.credit -= _PAYS_FOR_A_CHECK * LARGEST_SAMPLE
        self.batches.restart()
        return None

    def tuning_for(self, profile: Profile) -> Tuning:
        """That of the latest batch like it, or else the most that any has needed."""
        alike = [checked for checked in self.known if profile.resembles(checked.profile)]
        tunings = [checked.tuning for checked in alike[-1:] or self.known]
        return max(tunings, key=effort_of, default=self.current)

    def remember(self, checked: Checked) -> None:
        others = [old for old in self.known if not old.profile.resembles(checked.profile)]
        self.known = [*others[1 - _KNOWN_BATCHES :], checked]


def measured(setting: str, value: int, recall: float, on: str) -> Tuning:
    tuning = Tuning(setting, value, recall)
    tuning.measured_on = on
    return tuning


def effort_of(tuning: Tuning) -> float:
    return math.inf if tuning.value is None else tuning.value


@dataclass(slots=True)
class Tunings:
    """`queries` are from the last `calibrate`, and `asked` its recalls and ks, and earlier ones."""

    watches: dict[Key, Watch] = field(default_factory=dict)
    queries: HostArray | None = None
    asked: tuple[tuple[float, int], ...] = ()
    drift: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def after(self, share: float) -> "Tunings":
        """What still holds once this share of the structure's rows has come or gone."""
        drift = self.drift + share
        if drift > _MOST_DRIFT:
            return Tunings({}, self.queries, self.asked)
        watches = dict(self.watches)
        if drift // _DRIFT_STEP > self.drift // _DRIFT_STEP:
            for key, old in watches.items():
                watches[key] = Watch(old.floor, old.current, singles=Sampler(due=FULL_SAMPLE // 4))
        return Tunings(watches, self.queries, self.asked, drift, self.lock)
