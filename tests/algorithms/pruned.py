"""The fixture `pruner`: a device that skips pairs on inputs of any size, for every main loop."""

import numpy as np
import pytest

from ferrule.algorithms.exact import radius
from ferrule.algorithms.exact.pruning import partition
from ferrule.core.devices import default_device
from ferrule.ops.duplicates import CpuLists, GpuLists
from ferrule.ops.duplicates.plan import Speeds

ALWAYS = Speeds(fewest_pairs=0, route=0, meet=0, visit=0, row=1e-6, lists_per_root=1)
NEVER = ALWAYS._replace(fewest_pairs=float("inf"))


def set_speeds(monkeypatch, speeds):
    for kind in (CpuLists, GpuLists):
        monkeypatch.setattr(kind, "SPEEDS", speeds)


def count_visits(monkeypatch):
    """A list that grows whenever rows visit lists."""
    calls, visit = [], radius.visit
    monkeypatch.setattr(radius, "visit", lambda *given: calls.append(given[3]) or visit(*given))
    return calls


def clustered(count, width, seed=0, dtype=np.float32, spread=0.25):
    """Rows around a few centres. A fifth are near-copies of others, at any small distance."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((12, width))[rng.integers(12, size=count)]
    rows += spread * rng.standard_normal((count, width))
    copies = rng.choice(count, count // 5, replace=False)
    noise = rng.uniform(0, spread / 2, (len(copies), 1)) * rng.standard_normal((len(copies), width))
    rows[copies] = rows[rng.integers(count, size=len(copies))] + noise
    return rows.astype(dtype)


@pytest.fixture(
    params=[
        pytest.param(None, id="cpu"),
        *(
            pytest.param((loop, codes), id=f"{loop or 'native'}-{codes}", marks=pytest.mark.gpu)
            for loop in ("", "portable", "portable-turing")
            for codes in ("int8", "float16")
        ),
    ],
    name="pruner",
)
def pruner_fixture(request, monkeypatch):
    set_speeds(monkeypatch, ALWAYS)
    calls = count_visits(monkeypatch)
    if request.param is not None:
        loop, codes = request.param
        monkeypatch.setenv("FERRULE_SCAN", loop)
        monkeypatch.setattr(partition, "_INT8_WIDTHS", range(4097 * (codes == "int8")))
        monkeypatch.setattr(partition, "_PAIRS_PER_REFINEMENT", 0)
    yield default_device("cpu" if request.param is None else "cuda")
    assert calls, "no pairs were skipped"
