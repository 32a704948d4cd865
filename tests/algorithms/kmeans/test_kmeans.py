"""K-means as its users meet it: starts, sources, memory limits, hard inputs and refusals."""

import re
import signal
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.algorithms.kmeans import fit
from ferrule.errors import EmptyClustersWarning, SkippedRowsWarning
from ferrule.ops.kmeans.assign import cpu as cpu_assign
from ferrule.ops.kmeans.update import cpu as cpu_update
from ferrule.ops.native import cpu_kernels
from tests.algorithms.kmeans.reference import blobs, gaussian, lloyd, nearest, same_partition


def bits(result):
    return (
        result.labels.tobytes(),
        result.centroids.tobytes(),
        result.inertia,
        result.iterations,
        result.to_arrow()["distance"].to_pylist(),
    )


def least_memory(*arguments, **options):
    with pytest.raises(ferrule.InputError, match="too little to cluster") as refusal:
        ferrule.kmeans(*arguments, memory=1024, **options)
    return re.search(r"The least that works is (\w+)", str(refusal.value))[1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("count", "clusters"), [(1500, 30), (2400, 300)])
def test_the_default_start_finds_every_blob(device, metric, count, clusters):
    data, owners = blobs(count, 16, clusters, spread=100)
    result = ferrule.kmeans(data, clusters, metric=metric, device=device)
    assert same_partition(result.labels, owners)


def test_the_default_start_finds_a_few_far_rows(device):
    data = gaussian(5000, 4)
    data[[17, 4000, 4999]] = [[1e30], [-1e6], [1e3]]
    labels = ferrule.kmeans(data, 4, device=device).labels
    assert sorted(np.bincount(labels)) == [1, 1, 1, 4997]


def test_the_default_start_is_as_good_as_scikit_learns():
    cluster = pytest.importorskip("sklearn.cluster")
    data = blobs(6000, 8, 150, spread=3)[0]
    ours, theirs = (
        np.mean([nearest(data, start(seed))[1].sum() for seed in range(4)])
        for start in (
            lambda seed: ferrule.kmeans(data, 100, iterations=0, seed=seed, device="cpu").centroids,
            lambda seed: cluster.kmeans_plusplus(data, 100, random_state=seed)[0],
        )
    )
    assert ours < 1.04 * theirs


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_seed_decides_every_bit(device, init):
    data = gaussian(700, 10)
    first, again, other = (
        ferrule.kmeans(data, 12, init=init, seed=seed, iterations=5, device=device)
        for seed in (3, 3, 4)
    )
    assert bits(first) == bits(again)
    assert not np.array_equal(first.centroids, other.centroids)


@pytest.mark.parametrize("offset", [100, 1000])
def test_an_offset_changes_no_cluster(device, offset):
    data = blobs(800, 16, 10)[0]
    plain = ferrule.kmeans(data, 10, device=device)
    shifted = ferrule.kmeans(data + np.float32(offset), 10, device=device)
    assert same_partition(plain.labels, shifted.labels)
    assert shifted.inertia == pytest.approx(plain.inertia, rel=1e-4)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_more_clusters_than_distinct_rows(device, init, metric):
    data = np.tile([[0.1, 0.7], [5.3, 1 / 3], [-2.9, 4.1]], (100, 1))
    with pytest.warns(EmptyClustersWarning, match="5 of 8 clusters are empty.*too few distinct"):
        result = ferrule.kmeans(data, 8, init=init, metric=metric, device=device)
    assert np.isfinite(result.centroids).all() and result.iterations < 10
    assert same_partition(result.labels, np.arange(300) % 3)
    assert result.inertia <= (1e-28 if metric == "cosine" else 0)


def test_as_many_clusters_as_rows(device):
    result = ferrule.kmeans(gaussian(20, 3), 20, device=device)
    assert sorted(result.labels) == list(range(20)) and result.inertia == 0


def test_opposite_rows_under_cosine_keep_their_centroid(device):
    data = np.array([[1.0, 0], [-1, 0]])
    result = ferrule.kmeans(data, 1, metric="cosine", init=[[0.0, 2]], device=device)
    assert (result.centroids.tolist(), result.inertia) == ([[0, 1]], 2)


def test_float16_sums_do_not_overflow(device):
    data = np.random.default_rng(0).uniform(900, 1000, (3000, 4)).astype(np.float16)
    centroids = ferrule.kmeans(data, 1, device=device).centroids
    np.testing.assert_array_equal(centroids[0], data.astype(np.float64).mean(axis=0))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sorting_the_points_by_label_changes_no_bit(gpu, monkeypatch, metric, dtype):
    rows = (gaussian(5003, 133) * 10.0 ** np.linspace(0, -30, 133)).astype(dtype)
    rows[::11, 5] = np.nan

    def cluster(fewest):
        monkeypatch.setattr("ferrule.ops.kmeans.update.gpu._FEWEST_SORTED_POINTS", fewest)
        data = ferrule.vectors(rows, invalid="skip")
        with pytest.warns(SkippedRowsWarning):
            return ferrule.kmeans(data, 7, metric=metric, init="random", iterations=3, device=gpu)

    assert bits(cluster(fewest=0)) == bits(cluster(fewest=10**9))


def test_a_cluster_of_more_than_2_to_the_24_rows(device):
    data = np.resize(np.float32([1000.25, 1001.5, 999.125]), ((1 << 24) + 1001, 1))
    result = ferrule.kmeans(data, 1, init=[[0.0]], iterations=1, tolerance=0, device=device)
    assert result.centroids[0, 0] == data.sum(dtype=np.float64) / len(data)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["k-means++", "repeats"])
def test_no_bit_depends_on_memory(device, metric, init):
    data = gaussian(1500, 24)
    options = {"metric": metric, "device": device, "tolerance": 0.01}
    options["init"] = data[[0, 1, 1, 2, 2, 3, 4]] if init == "repeats" else init
    whole = ferrule.kmeans(data, 7, **options)
    least = least_memory(data, 7, **options)
    assert bits(ferrule.kmeans(data, 7, memory=least, **options)) == bits(whole)
    np.testing.assert_array_equal(whole.predict(data, memory=least, device=device), whole.labels)


def test_a_file_larger_than_memory_streams(device, tmp_path):
    data = blobs(12000, 64, 5)[0]
    path, column = tmp_path / "rows.parquet", pa.FixedSizeListArray.from_arrays(data.ravel(), 64)
    pq.write_table(pa.table({"v": column}), path, row_group_size=2500)
    budget = ferrule.Budget(data.nbytes // 3)
    with device.stream(budget=budget) as stream:
        labels = stream.download(ferrule.kmeans(path, 5, stream=stream).labels)
    np.testing.assert_array_equal(labels, ferrule.kmeans(data, 5, device=device).labels)


def test_memory_never_holds_rows_by_clusters(device):
    data = gaussian(4000, 4)
    with device.stream(budget=(budget := ferrule.Budget("1GiB"))) as stream:
        ferrule.kmeans(data, 1000, init="random", iterations=1, stream=stream)
    assert budget.peak < 4000 * 1000


def test_a_start_with_many_clusters_does_not_depend_on_where_the_rows_are(device):
    data, options = gaussian(2600, 3), {"iterations": 1, "device": device}
    streamed = ferrule.kmeans(data, 260, memory=least_memory(data, 260, **options), **options)
    assert bits(streamed) == bits(ferrule.kmeans(data, 260, **options))


def test_a_start_may_be_on_another_device(device):
    data = gaussian(100, 3)
    start = device.streams[0].upload(data[:4])
    found = ferrule.kmeans(data, 4, init=start, iterations=0, device="cpu")
    np.testing.assert_array_equal(found.centroids, data[:4])
    with pytest.raises(ferrule.InputError, match="init has 4 rows, but clusters is 3"):
        ferrule.kmeans(data, 3, init=start, device=device)


def test_with_a_stream_the_result_stays_on_the_device(device):
    data = gaussian(300, 5)
    expected = ferrule.kmeans(data, 4, init=data[:4], device=device)
    with device.stream() as stream:
        values = stream.upload(data)
        result = ferrule.kmeans(values, 4, init=values[:4], stream=stream)
        np.testing.assert_array_equal(stream.download(result.centroids), expected.centroids)
        for labels in (result.labels, result.predict(values, stream=stream)):
            np.testing.assert_array_equal(stream.download(labels), expected.labels)
        assert result.to_arrow() == expected.to_arrow()


def test_training_on_an_array(device):
    data, stream = gaussian(300, 5), device.streams[0]
    values = stream.upload(data)
    centroids = fit.train(stream, values, 6, iterations=3, init=data[:6])
    labels, expected, *_ = lloyd(data, data[:6], 3)
    np.testing.assert_allclose(centroids, expected, rtol=1e-14)
    np.testing.assert_array_equal(stream.download(fit.assign(stream, values, centroids)), labels)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_invalid_rows_are_named_or_skipped(device, streamed, init):
    data = blobs(600, 4, 3)[0]
    cells = data.tolist()
    cells[0], cells[300], cells[599] = None, [1, np.nan, 2, 3], [0.0] * 4
    table = pa.table({"name": [f"r{row}" for row in range(600)], "v": cells})
    options = {"metric": "cosine", "init": init, "device": device}
    options["memory"] = least_memory(table, 3, **options) if streamed else None
    with pytest.raises(ferrule.InputError, match="[Rr]ow 0 "):
        ferrule.kmeans(table, 3, **options)
    source = ferrule.vectors(table, id="name", invalid="skip")
    with pytest.warns(SkippedRowsWarning, match="skipped 3 invalid rows"):
        result = ferrule.kmeans(source, 3, **options)
    kept = np.setdiff1d(np.arange(600), [0, 300, 599])
    labels, costs = nearest(data[kept], result.centroids, "cosine")
    assert result.labels[[0, 300, 599]].tolist() == [-1] * 3
    assert pa.table(result).to_pydict() == {
        "row": kept.tolist(),
        "cluster": labels.tolist(),
        "distance": pytest.approx(costs.tolist()),
        "id": [f"r{row}" for row in kept],
    }
    with pytest.warns(SkippedRowsWarning):
        np.testing.assert_array_equal(result.predict(source, device=device), result.labels)


@pytest.mark.parametrize(("metric", "distance"), [("euclidean", 5), ("sqeuclidean", 25)])
def test_the_table_holds_distances_in_the_metric(metric, distance):
    result = ferrule.kmeans(np.array([[0, 0], [6, 8]]), 1, metric=metric, device="cpu")
    assert (result.to_arrow()["distance"].to_pylist(), result.inertia) == ([distance] * 2, 50)


def test_progress_counts_the_start_and_the_iterations():
    calls = []
    result = ferrule.kmeans(gaussian(200, 3), 5, device="cpu", progress=lambda *c: calls.append(c))
    assert ("Choosing a start", 5, 5) in calls and ("Clustering", 1, 100) in calls
    assert calls[-1] == ("Clustering", result.iterations, result.iterations)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": 11}, "10 rows, too few for 11 clusters"),
        ({"clusters": 0}, "clusters is 0"),
        ({"clusters": 2.5}, "whole number"),
        ({"metric": "dot"}, "Use euclidean or cosine"),
        ({"init": "best"}, 'use "k-means'),
        ({"init": np.ones((3, 3))}, "init has 3 rows, but clusters is 2"),
        ({"init": np.ones((2, 4))}, "init has width 4"),
        ({"init": np.array([[1, 2, 3], [1, np.inf, 1]])}, "row 1 of init holds an infinity"),
        ({"iterations": -1}, "iterations is -1"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"tolerance": np.nan}, "finite"),
        ({"seed": None}, "seed is None"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.kmeans(gaussian(10, 3), **{"clusters": 2, "device": "cpu", **options})


@pytest.mark.filterwarnings("ignore::ferrule.errors.SkippedRowsWarning")
def test_too_few_valid_rows_are_refused(device):
    source = ferrule.vectors(np.full((5, 2), np.nan), invalid="skip")
    with pytest.raises(ferrule.InputError, match="0 valid rows, too few for 2 clusters"):
        ferrule.kmeans(source, 2, device=device)


def test_predict_checks_the_width_and_takes_any_number_of_rows(device):
    data = gaussian(50, 3)
    result = ferrule.kmeans(data, 4, device=device)
    assert result.predict(data[7], device=device).tolist() == [result.labels[7]]
    assert result.predict(data[:0], device=device).shape == (0,)
    with pytest.raises(ferrule.InputError, match="width 2, but the centroids have width 3"):
        result.predict(data[:, :2], device=device)


def test_predict_matches_columns_by_name():
    x, y = gaussian(2, 60)
    result = ferrule.kmeans(pa.table({"x": x, "y": y}), 4, device="cpu")
    swapped = pa.table({"y": y, "x": x})
    np.testing.assert_array_equal(result.predict(swapped, device="cpu"), result.labels)


def test_a_start_is_matched_to_the_columns_by_name(device):
    data = pa.table({"x": [0.0, 1, 9], "y": [5.0, 6, 7], "z": [2.0, 3, 4]})
    start = pa.table({"z": [2.0, 4], "x": [0.0, 9], "y": [5.0, 7]})
    result = ferrule.kmeans(data, 2, init=start, iterations=0, device=device)
    assert result.centroids.tolist() == [[0, 5, 2], [9, 7, 4]]


def test_an_interrupt_does_not_wait_for_the_ambiguous_rows(monkeypatch):
    data = gaussian(4000, 64)
    data[::2] += 1e6  # leaves each row about 200 candidates
    calls, measure = [], cpu_kernels().nearest
    monkeypatch.setenv("FERRULE_THREADS", "2")
    monkeypatch.setattr(cpu_assign, "_BLOCK_PRODUCTS", 1)  # some 40 blocks

    def interrupting(*arguments):
        calls.append(None)
        if len(calls) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
        return measure(*arguments)

    monkeypatch.setattr(cpu_kernels(), "nearest", interrupting)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ferrule.kmeans(data, 400, init=data[:400], iterations=0, device="cpu")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 < len(calls) < 20


def test_no_bit_depends_on_the_length_of_the_cpus_tasks(monkeypatch):
    data = gaussian(1500, 6)
    whole = ferrule.kmeans(data, 7, device="cpu")
    monkeypatch.setenv("FERRULE_THREADS", "3")
    monkeypatch.setattr(cpu_assign, "_BLOCK_ELEMENTS", 3100)
    monkeypatch.setattr(cpu_assign, "_BLOCK_PRODUCTS", 1)
    monkeypatch.setattr(cpu_update, "_THREAD_ELEMENTS", 10)
    monkeypatch.setattr(cpu_update, "ELEMENTS_PER_TASK", 3100)
    assert bits(ferrule.kmeans(data, 7, device="cpu")) == bits(whole)
