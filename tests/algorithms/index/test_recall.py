"""`recall=`: what it delivers on queries that the index never saw, and when it searches exactly."""

import numpy as np
import pytest

import ferrule
from ferrule.algorithms.index import recall_tuning as tuning
from ferrule.algorithms.index import tuner
from tests.algorithms.index.kinds import KINDS, approximate_kinds, embeddings
from tests.algorithms.reference import assert_exact, gaussian


def recall_of(found, data, queries):
    """For many queries at once. The margin covers the cancellation in this reference."""
    data, queries = data.astype(np.float64), queries.astype(np.float64)
    norms, tenths = (data**2).sum(axis=1), []
    for block in np.array_split(queries, 20):
        squares = norms - 2 * block @ data.T + (block**2).sum(axis=1, keepdims=True)
        tenths.append(np.partition(squares, 9)[:, 9:10])
    return np.mean(found.distances**2 <= np.vstack(tenths) + 1e-9)


@approximate_kinds
def test_the_recall_asked_for_is_delivered_on_held_out_queries(device, kind):
    points, _ = embeddings(24000, 0, hidden=7)
    points[::4] = points[1::4]
    queries, data = np.split(np.random.default_rng(1).permutation(points), [1500])
    settings = {"lists": 400} if kind.class_name == "IVFIndex" else {}
    index = kind.build(data, device, **settings)
    tunings = []
    for recall in (0.9, 0.95, 0.99):
        found = index.search(queries, recall=recall)
        assert recall_of(found, data, queries) >= recall - 0.01, found.tuning
        tunings.append(found.tuning)
    assert tunings[0].setting in kind.knob and 0.9 <= tunings[0].recall < 1
    assert index.search(queries[0]).tuning == tunings[1]


def test_a_filter_gets_a_calibration_of_its_own(device):
    data, queries = embeddings(24000, tuning.SAMPLE_QUERIES, hidden=4)
    index, mask = ferrule.IVFIndex.build(data, lists=400, device=device), data[:, 0] > -0.5
    plain, filtered = (index.search(queries, recall=0.9, where=where) for where in (None, mask))
    assert filtered.tuning != plain.tuning
    assert recall_of(filtered, data[mask], queries) >= 0.89


def test_a_calibration_is_made_once(monkeypatch):
    data, queries = embeddings(5000, 1, hidden=2)
    index, real, calls = ferrule.IVFIndex.build(data, device="cpu"), tuner.exactly, []
    monkeypatch.setattr(tuner, "exactly", lambda *given: calls.append(1) or real(*given))
    first, second = index.search(queries), index.search(queries, recall=0.95)
    assert len(calls) == 1 and first.tuning == second.tuning
    assert str(first.tuning).startswith(f"probes={first.tuning.value} (recall 0.9")


@pytest.mark.parametrize(
    ("rows", "arguments"),
    [(1000, {}), (6000, {"recall": 1}), (6000, {"recall": 0.999})],
    ids=["a small index", "a recall of 1", "a recall out of reach"],
)
def test_exact_search_answers_where_it_is_cheaper(rows, arguments):
    data, queries = gaussian(rows, 48), gaussian(5, 48, seed=1)
    found = ferrule.IVFIndex.build(data, device="cpu").search(queries, **arguments)
    assert found.tuning == ("exact", None, 1) and str(found.tuning) == "exact search"
    assert_exact(found, data, queries, 10, "euclidean")


def test_an_explicit_effort_is_used_however_small_the_index():
    data, queries = gaussian(1000, 48), gaussian(50, 48, seed=1)
    found = KINDS["ivf"].build(data, "cpu").search(queries, probes=1)
    assert found.tuning == ("probes", 1, None)
    assert recall_of(found, data, queries) < 0.7


@pytest.mark.parametrize("needed", [1, 2, 7, 30, 200, 201])
def test_the_least_effort_is_found(needed):
    efforts = tuning.ladder(1, 200)
    found = tuning.least_effort(efforts, lambda effort: (0.96 * (effort >= needed), 0), 0.95)
    assert found == next(((effort, 0.96) for effort in efforts if effort >= needed), None)


def test_a_noisy_measurement_must_clear_the_target_by_more():
    assert tuning.least_effort([1, 2], lambda effort: (0.89 + effort / 50, 0.01), 0.9)[0] == 2
