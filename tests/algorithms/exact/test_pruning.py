"""Skipping pairs by proof: the plain scan's bits, and the pairs of a float64 brute force."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.algorithms.exact import pairs
from ferrule.algorithms.exact.pruning import planner
from ferrule.ops.common.metrics import Metric, parse_metric
from ferrule.ops.duplicates import lists_for
from ferrule.ops.duplicates.lists import Partition
from ferrule.ops.native import runnable_variants
from tests.algorithms.pruned import ALWAYS, NEVER, clustered, count_visits, set_speeds
from tests.algorithms.reference import all_distances, gaussian

DISTANCES = ["euclidean", "sqeuclidean", "cosine"]


def plainly(call, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        set_speeds(patch, NEVER)
        return call(*arguments, **options).to_arrow()


def pairs_of(table):
    return set(zip(table["query"].to_pylist(), table["neighbor"].to_pylist(), strict=True))


def assert_exact(data, queries, metric, device, rank, **options):
    """At the radius of the pair of that `rank`, and just below it."""
    matrix = all_distances(data, data if queries is None else queries, metric)
    if queries is None:
        matrix[np.tril_indices(len(data))] = np.inf
    options |= {"metric": metric, "device": device}
    wide = np.partition(matrix.ravel(), 2 * rank)[2 * rank]
    plain = plainly(ferrule.within, data, queries, radius=wide, **options)
    edge = np.sort(plain["distance"].to_numpy())[rank]
    for radius in (edge, np.nextafter(edge, 0)):
        found = ferrule.within(data, queries, radius=radius, **options).to_arrow()
        assert found.equals(plain.filter(pa.array(plain["distance"].to_numpy() <= radius)))
        surely, maybe = (np.argwhere(matrix <= radius * (1 + e)) for e in (-1e-9, 1e-9))
        assert set(map(tuple, surely)) <= pairs_of(found) <= set(map(tuple, maybe))


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(pruner, seed):
    rng = np.random.default_rng(seed)
    width, metric = [3, 17, 64, 100, 300, 450][seed], DISTANCES[seed % 3]
    dtype = [np.float32, np.float64, np.float16][seed // 2]
    data = clustered(int(rng.integers(500, 900)), width, seed, dtype) + dtype(seed % 2 * 5)
    assert_exact(data, None, metric, pruner, 300)


@pytest.mark.parametrize("metric", [*DISTANCES[:2], "cosine"])
def test_queries_of_another_type(pruner, metric):
    rows = clustered(1100, 40, 1, np.float64)
    assert_exact(rows[:700].astype(np.float32), rows[700:], metric, pruner, 500)


@pytest.mark.gpu
@pytest.mark.sanitize
@pytest.mark.parametrize("pruner", [("", "int8"), ("portable", "float16")], indirect=True)
def test_one_small_search(pruner):
    rows = clustered(701, 40, 1)
    found = ferrule.within(rows[:500], rows[500:], radius=0.2, metric="cosine", device=pruner)
    true = np.argwhere(all_distances(rows[:500], rows[500:], "cosine") <= 0.2)
    assert len(true) and pairs_of(found.to_arrow()) == set(map(tuple, true))


@pytest.mark.parametrize("scale", [1e-140, 1e-20, 1e30, 1e130])
def test_any_scale_and_outliers(pruner, scale):
    data = clustered(500, 8, 2, np.float64) * scale
    data[::50] *= 1e12
    data[1::100] = data[::100]
    assert_exact(data, None, "euclidean", pruner, 200)


def partitioned_by(monkeypatch, centroids, labels=None):
    train = planner.train_partition

    def train_partition(*given):
        partition, estimate = train(*given)
        return partition._replace(centroids=np.asarray(centroids, np.float64)), estimate

    monkeypatch.setattr(planner, "train_partition", train_partition)
    if labels is not None:
        monkeypatch.setattr(planner, "labelled", lambda *_: labels.astype(np.uint16))


@pytest.mark.parametrize("gap", [1e-3, 1, 1000])
def test_pairs_on_the_threshold_astride_a_boundary(pruner, monkeypatch, gap):
    """Each pair crosses the bisecting plane at a right angle, so the bound has no room to spare."""
    across = np.tile([0, 2.0**-30, 0.125, 0.25 - 2.0**-30, 0.25, 0.375, 0.5], 30)
    left = np.stack([-across, 2.0 * np.arange(len(across)), np.full(len(across), 7)], axis=1)
    data = np.concatenate([left, left + np.array([0.5, 0, 0])])
    partitioned_by(monkeypatch, [[-gap, 200, 7], [gap, 200, 7]])
    found = ferrule.within(data, radius=0.5, device=pruner).to_arrow()
    assert pairs_of(found) == {(row, row + len(left)) for row in range(len(left))}
    assert not len(ferrule.within(data, radius=np.nextafter(0.5, 0), device=pruner))


@pytest.mark.parametrize("kind", ["coinciding", "empty and huge", "far", "any labels", "many"])
def test_any_partition_gives_the_same_pairs(pruner, monkeypatch, kind):
    data, rng = clustered(700, 12, 3), np.random.default_rng(3)
    centroids = {
        "coinciding": np.repeat(data[:4], 5, axis=0),
        "empty and huge": np.concatenate([100 + gaussian(20, 12), data[:1]]),
        "far": 1e9 * gaussian(20, 12),
        "any labels": data[:20],
        "many": data[:600],
    }[kind]
    at_random = kind in ("coinciding", "any labels")
    partitioned_by(monkeypatch, centroids, rng.integers(20, size=700) if at_random else None)
    assert_exact(data, None, "euclidean", pruner, 400)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_rows_visit_few_lists_and_all_that_they_must(device, name):
    data, metric = clustered(900, 48, 4), parse_metric(name)
    wide = data.astype(np.float64)
    wide /= np.linalg.norm(wide, axis=1, keepdims=True) if metric is Metric.COSINE else 1
    centroids, reach = wide[:300], 0.1 if metric is Metric.COSINE else 0.7
    halves = all_distances(centroids, wide, "sqeuclidean") / 2
    labels = halves.argmin(axis=1)
    gaps = all_distances(centroids, centroids, "euclidean")[labels]
    excess = halves - halves.min(axis=1, keepdims=True) - reach * gaps
    stream, radius = device.streams[0], float(metric.value_of_sum(np.float64(4 * reach**2)))
    kind = lists_for(stream)
    lists = kind(stream, Partition(metric, radius, centroids), kind.least_work(300, 48))
    listed = lists.listed(stream.upload(data), None, labels.astype(np.uint16))
    visits = np.zeros((900, 300), bool)
    for places, marks in lists.regions_visited(listed, np.arange(300, dtype=np.int32)):
        visits[listed.rows[places]] = marks.T
    assert visits[excess <= 0].all()
    assert visits.mean() < 0.1
    np.testing.assert_array_equal(lists.count_visits(listed), visits.sum(axis=0))


def test_a_filter_and_skipped_rows(pruner):
    data, mask = clustered(800, 16, 5), np.random.default_rng(5).random(800) < 0.6
    data[7::90] = np.nan
    given = ferrule.vectors(data, invalid="skip")
    options = {"radius": 1.0, "where": mask, "device": pruner}
    for queries in (None, ferrule.vectors(data[::-1].copy(), invalid="skip")):
        with pytest.warns(UserWarning, match="skipped"):
            found = ferrule.within(given, queries, **options).to_arrow()
            assert len(found) > 100 and found.equals(
                plainly(ferrule.within, given, queries, **options)
            )
    with pytest.raises(ferrule.InputError, match="row 7 holds a NaN"):
        ferrule.within(data, radius=1, device=pruner)


def test_more_pairs_than_may_be_held_come_in_pieces(pruner, monkeypatch):
    monkeypatch.setattr(pairs, "MOST_PAIRS", 200)
    data = clustered(500, 6, 6)
    plain = plainly(ferrule.within, data, radius=1, device=pruner)
    pieces = list(ferrule.algorithms.exact.within.iter_within(data, radius=1, device=pruner))
    assert max(map(len, pieces)) <= 1600 < len(plain)
    assert pa.concat_tables(piece.to_arrow() for piece in pieces).equals(plain)


@pytest.mark.parametrize("source", ["matrix", "file"])
def test_rows_that_do_not_fit_are_streamed(pruner, source, tmp_path, monkeypatch):
    data = clustered(15_000, 64, 7, spread=0.6)
    plain, rooms = plainly(ferrule.duplicates, data, device=pruner), count_visits(monkeypatch)
    if source == "file":
        column = pa.FixedSizeListArray.from_arrays(pa.array(data.ravel()), 64)
        pq.write_table(pa.table({"vector": column}), data := tmp_path / "a.parquet", 700)
    memory = "4MiB" if pruner.kind == "cuda" else "1500KiB"
    found = ferrule.duplicates(data, device=pruner, memory=memory).to_arrow()
    assert len(plain) > 1000 and found.equals(plain)
    assert rooms[0].members < 12_000


@pytest.mark.parametrize(
    ("rows", "similarity", "skips"),
    [
        ("clustered", 0.99, True),
        ("cone", 0.99999, True),
        ("cone", 0.995, False),
        ("even", 0.9, False),
    ],
)
def test_a_sample_decides_whether_pairs_are_skipped(device, monkeypatch, rows, similarity, skips):
    """In a narrow cone of directions, a high similarity is still a wide radius."""
    set_speeds(monkeypatch, ALWAYS._replace(route=2, meet=3))
    data = gaussian(3000, 96) if rows == "even" else clustered(3000, 96)
    data, calls = data + np.float32(30 * (rows == "cone")), count_visits(monkeypatch)
    ferrule.within(data, data[:1500], radius=1 - similarity, metric="cosine", device=device)
    assert bool(calls) == skips


@pytest.mark.parametrize("variant", runnable_variants())
def test_every_instruction_set_skips_safely(monkeypatch, variant):
    set_speeds(monkeypatch, ALWAYS._replace(lists_per_root=4))
    monkeypatch.setenv("FERRULE_CPU", variant)
    calls = count_visits(monkeypatch)
    assert_exact(clustered(700, 70, 8), None, "cosine", "cpu", 300)
    assert calls
