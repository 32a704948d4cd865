"""`recall=`: what it delivers on queries that the index never saw, and when it searches exactly."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule.algorithms.index import recall_tuning as tuning
from ferrule.algorithms.index import tuner
from ferrule.algorithms.index.recall_tuning import ladder
from ferrule.core.context import on_host
from tests.algorithms.index.kinds import KINDS, approximate_kinds, embeddings
from tests.algorithms.reference import assert_exact, gaussian


def recall_of(found, data, queries):
    """For many queries at once. The margin covers the cancellation in this reference."""
    data, queries = data.astype(np.float64), queries.astype(np.float64)
    norms, k, limits = (data**2).sum(axis=1), found.distances.shape[1], []
    for block in np.array_split(queries, 20):
        squares = norms - 2 * block @ data.T + (block**2).sum(axis=1, keepdims=True)
        limits.append(np.partition(squares, k - 1)[:, k - 1 : k].copy())
    return np.mean(found.distances**2 <= np.vstack(limits) + 1e-9)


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


def factors(count, seed, shift=0.0):
    """Twelve Gaussian factors mapped to width 32, and a little noise."""
    mapping, random = gaussian(12, 32, seed=99), np.random.default_rng(seed)
    points = random.standard_normal((count, 12)) @ mapping + shift
    return (points + 0.1 * random.standard_normal((count, 32))).astype(np.float32)


def from_elsewhere(count, seed):
    """Queries that vary in other directions than the rows do."""
    return factors(count, seed) * 0.3 + 3 * gaussian(count, 32, seed=seed).astype(np.float32)


def each_twice():
    return np.tile(factors(6000, 0), (2, 1)), factors(500, 1), 1


def each_twelve_times_nearly():
    noise = 0.05 * gaussian(12000, 32).astype(np.float32)
    return np.repeat(factors(1000, 0), 12, axis=0) + noise, factors(500, 1), 10


def in_another_region():
    return factors(12000, 0), factors(500, 1, shift=12 * gaussian(1, 32)), 10


@pytest.fixture
def any_effort(monkeypatch):
    """On so few rows exact search is often cheaper, and it would prove nothing."""
    monkeypatch.setattr(ferrule.IVFIndex, "_efforts", lambda _, __, ivf, *___: ladder(1, ivf.count))
    monkeypatch.setattr(ferrule.GraphIndex, "_efforts", lambda *given: ladder(given[3] + 1, 2048))


@approximate_kinds
@pytest.mark.parametrize("case", [each_twice, each_twelve_times_nearly, in_another_region])
def test_recall_is_true_where_rows_flatter_it(device, kind, case, any_effort, tmp_path):
    data, queries, k = case()
    kind.build(data, device, **{"code_bytes": 16} if "code_bytes" in kind.settings else {}).save(
        tmp_path / "index"
    )
    found = ferrule.load(tmp_path / "index", device=device).search(queries, k)
    reached = recall_of(found, data, queries)
    assert reached >= 0.93 and found.tuning.recall == pytest.approx(reached)
    assert found.tuning.setting in kind.knob and found.tuning.measured_on == "queries"

    index = ferrule.load(tmp_path / "index", device=device)
    answers = [index.search(query, k) for query in queries]
    assert answers[0].tuning.measured_on == "rows"
    found.distances = np.vstack([answer.distances for answer in answers])
    assert recall_of(found, data, queries) >= 0.93
    if case is not in_another_region:  # even before any query has been seen
        setting, value, _ = answers[0].tuning
        assert recall_of(index.search(queries, k, **{setting: value}), data, queries) >= 0.9


@pytest.fixture
def checks(monkeypatch):
    """The number of queries in each exact search that a tuner makes."""
    real, sizes = tuner.exactly, []
    monkeypatch.setattr(tuner, "exactly", lambda *a: sizes.append(a[0].rows) or real(*a))
    return sizes


@pytest.mark.parametrize("on_stream", [False, True])
def test_only_a_new_kind_of_batch_is_checked(device, any_effort, checks, on_stream):
    data, near, far = factors(12000, 0), factors(3000, 1), from_elsewhere(3000, 2)
    index, stream = ferrule.IVFIndex.build(data, lists=200, device=device), device.streams[0]

    def search(queries):
        found = index.search(queries, stream=stream if on_stream else None)
        found.distances = on_host(found.distances)
        assert recall_of(found, data, queries) >= 0.93
        return found.tuning.value

    easy = search(near[:1500])
    assert search(near[1500:]) == easy and checks == [tuning.SAMPLE_QUERIES, 1024]
    assert (hard := search(far[:1500])) > easy and len(checks) == 3
    assert [search(far[1500:]), search(near[:100]), search(near[:100])] == [hard, hard, easy]
    assert search(far[:200]) == hard and len(checks) == 3


def test_single_queries_are_checked_less_and_less_often(any_effort, checks):
    index = ferrule.IVFIndex.build(factors(6000, 0), device="cpu")
    for queries in np.split(factors(8000, 1), 1000):
        index.search(queries)
    assert checks == [tuning.SAMPLE_QUERIES, 16, 64, 256, 256]


@approximate_kinds
def test_calibrating_on_queries_is_saved_and_outlives_changes(kind, any_effort, checks, tmp_path):
    data, queries, path = factors(12000, 0), from_elsewhere(1200, 2), tmp_path / "index"
    index = kind.build(data[:5000], "cpu")
    tuned = index.calibrate(queries[:600], recall=0.9)
    assert tuned.measured_on == "queries" and tuned.recall >= 0.9 and checks == [600]
    index.save(path)
    index = ferrule.load(path, device="cpu")
    for asked in queries[600], queries[600:]:
        found = index.search(asked, recall=0.9)
        assert (found.tuning, found.tuning.measured_on, checks) == (tuned, "queries", [600])
    assert recall_of(found, data[:5000], queries[600:]) >= 0.88

    index.add(data[5000:])
    index.save(path)
    found = ferrule.load(path, device="cpu").search(queries[600:], recall=0.9)
    assert recall_of(found, data, queries[600:]) >= 0.88 and checks == [600, 600]


def test_what_a_search_found_out_is_saved_too(checks, tmp_path):
    data, queries = embeddings(6000, 300, hidden=2)
    index = ferrule.IVFIndex.build(data, device="cpu")
    before = index.search(queries).tuning
    index.save(tmp_path / "index")
    checks.clear()
    assert ferrule.load(tmp_path / "index", device="cpu").search(queries).tuning == before
    assert before.setting == "probes" and not checks


@pytest.mark.parametrize("name", ["exact", "ivf"])
def test_bad_calibrations(name):
    data, queries = embeddings(100, 3)
    index = KINDS[name].build(data, "cpu")
    assert index.calibrate(queries) == ("exact", None, 1)
    for arguments, message in [
        ({"queries": queries[:, :5]}, "have width 5"),
        ({"queries": queries * [[1], [np.nan], [1]]}, "row 1 holds a NaN"),
        ({"queries": []}, "no valid queries"),
        ({"k": 0}, "k is 0"),
        ({"recall": 2}, "at most 1"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            index.calibrate(**{"queries": queries} | arguments)


def test_a_tuning_is_three_values_that_know_their_sample():
    data, queries = embeddings(6000, 1, hidden=2)
    tuned = ferrule.IVFIndex.build(data, device="cpu").search(queries).tuning
    setting, value, recall = copy = pickle.loads(pickle.dumps(tuned))
    assert copy == (setting, value, recall) and copy.measured_on == "rows"
    assert str(copy).endswith("on a sample of rows)") and "measured_on='rows'" in repr(copy)
