"""An index's tunings as JSON. Those for a filter are not saved."""

from typing import Any

from ferrule.algorithms.index.tunings import EXACT, Checked, Profile, Tunings, Watch, measured
from ferrule.core.results import Tuning


def described(tunings: Tunings, device: str) -> dict[str, Any]:
    def described(tuning: Tuning) -> list[Any]:
        return [*tuning, tuning.measured_on]

    saved = [
        {
            "recall": recall,
            "k": k,
            "floor": described(watch.floor),
            "current": described(watch.current),
            "batches": [[*one.profile, described(one.tuning), one.sample] for one in watch.known],
        }
        for (recall, k, digest), watch in list(tunings.watches.items())
        if not digest
    ]
    return {"device": device, "drift": tunings.drift, "asked": tunings.asked, "tunings": saved}


def restored(description: Any, device: str | None) -> Tunings:
    """Raises one of Python's usual errors for what `described` cannot have written."""
    asked = tuple((_share(recall), _count(k)) for recall, k in description["asked"])
    tunings = Tunings(asked=asked, drift=_share(description["drift"]))
    for saved in description["tunings"]:
        floor, current = _tuning(saved["floor"]), _tuning(saved["current"])
        known = [
            Checked(
                Profile(_pair(means), _pair(spreads), _count(count)), _tuning(one), _count(size)
            )
            for means, spreads, count, one, size in saved["batches"]
        ]
        # Efforts hold on any device, but whether exact search is cheaper does not.
        if device in (None, description["device"]) or None not in (floor.value, current.value):
            key = _share(saved["recall"]), _count(saved["k"]), b""
            tunings.watches[key] = Watch.resumed(floor, current, known)
    return tunings


def _tuning(saved: Any) -> Tuning:
    match saved:
        case ["exact", None, _, _]:
            return EXACT
        case ["probes" | "beam" as setting, value, recall, "rows" | "queries" as sample]:
            return measured(setting, _count(value), _share(recall), sample)
    raise ValueError(saved)


def _count(value: Any) -> int:
    if type(value) is not int or not 0 < value < 2**31:
        raise ValueError(value)
    return value


def _share(value: Any) -> float:
    if not 0 <= value <= 1:
        raise ValueError(value)
    return float(value)


def _pair(values: Any) -> list[float]:
    first, second = values
    return [float(first), float(second)]
