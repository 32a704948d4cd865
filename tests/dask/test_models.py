"""K-means and PCA on a cluster."""

import gc
import time

import numpy as np
import pytest

import ferrule
import ferrule.dask
from ferrule.errors import SkippedRowsWarning
from tests.dask.support import same_table, sample, write_files


def same_clusters(client, data, clusters, **how):
    found = ferrule.dask.kmeans(client, data, clusters, **how)
    expected = ferrule.kmeans(data, clusters, **how)
    same_table(found, expected)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.centroids, expected.centroids)
    assert (found.inertia, found.iterations) == (expected.inertia, expected.iterations)
    return found


@pytest.mark.parametrize(("metric", "init"), [("euclidean", "k-means++"), ("cosine", "random")])
def test_kmeans_equals_the_local_result(client, files, kind, metric, init):
    docs = ferrule.vectors(files, id="name")
    assert same_clusters(client, docs, 5, metric=metric, init=init, device=kind).iterations > 1


def test_kmeans_stops_when_no_label_changes_and_refills_an_empty_cluster(client, files, kind):
    start = np.vstack([3 * np.eye(12)[:5], np.full(12, 100)])
    found = same_clusters(client, files, 6, init=start, tolerance=0, device=kind)
    assert 1 < found.iterations < 100
    squares = ((sample()[:, None] - found.centroids) ** 2).sum(axis=2)
    np.testing.assert_array_equal(found.labels, squares.argmin(axis=1))
    assert set(found.labels) == set(range(6))


def test_kmeans_over_many_shards(client, files, small_tasks):
    same_clusters(client, files, 4, init="random", iterations=1, device="cpu")


def test_kmeans_reads_rows_once_if_they_fit_and_frees_them(client, tmp_path):
    docs = write_files(tmp_path / "docs", sample())
    expected = ferrule.kmeans(docs, 5, init="random", iterations=2, device="cpu")

    def remove_the_files(stage, done, total):
        if stage == "Clustering" and docs.exists():
            docs.rename(tmp_path / "moved")

    how = {"init": "random", "iterations": 2, "device": "cpu", "progress": remove_the_files}
    same_table(ferrule.dask.kmeans(client, docs, 5, **how), expected)

    def held_bytes():
        gc.collect()
        return ferrule.dask.holding._held_bytes()

    deadline = time.monotonic() + 60
    while any(client.run(held_bytes).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_kmeans_runs_in_the_least_memory_that_the_local_call_needs(client, files):
    how = {"init": "random", "iterations": 1, "device": "cpu"}
    with pytest.raises(ferrule.InputError, match="memory=1KiB is too little"):
        ferrule.dask.kmeans(client, files, 5, memory=1024, **how)
    with pytest.raises(ferrule.InputError, match="too little") as refusal:
        ferrule.kmeans(files, 5, memory=1024, **how)
    same_clusters(client, files, 5, memory=str(refusal.value).split()[-1].rstrip("."), **how)


def test_pca_agrees_with_the_local_result_and_with_an_svd(client, files, kind):
    found = ferrule.dask.pca(client, files, 4, device=kind)
    expected = ferrule.pca(files, 4, device=kind)
    for name in ("components", "mean", "explained_variance", "explained_variance_ratio"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=0, atol=1e-5)
    rows = sample().astype(np.float64)
    values = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)[:4]
    np.testing.assert_allclose(found.explained_variance, values**2 / (len(rows) - 1), rtol=1e-5)


def test_skipped_rows(client, tmp_path):
    rows = list(sample())
    rows[200], rows[500] = None, rows[0] * np.inf
    docs = ferrule.vectors(write_files(tmp_path / "docs", rows), invalid="skip")
    with pytest.warns(SkippedRowsWarning, match="skipped 2 .* the first is row 200"):
        mean = ferrule.dask.pca(client, docs, 2, device="cpu").mean
    np.testing.assert_allclose(mean, np.delete(sample(), [200, 500], 0).mean(0, dtype=float))
    with pytest.warns(SkippedRowsWarning, match="skipped 2 .* the first is row 200") as told:
        labels = same_clusters(client, docs, 5, init="random", iterations=1, device="cpu").labels
    assert sum(warning.category is SkippedRowsWarning for warning in told) == 2  # one for each call
    assert list(np.flatnonzero(labels < 0)) == [200, 500]
