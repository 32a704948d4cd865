"""Random searches against the brute force, and what must not change an answer."""

import numpy as np
import pytest

import ferrule
from tests.algorithms.reference import METRICS, assert_exact, assert_same, gaussian


def random_rows(rng, count, width):
    """Clusters, offsets, uneven columns, uneven norms and repeats, mixed at random."""
    rows = rng.standard_normal((count, width)) * 10 ** rng.uniform(-3, 0)
    clusters = rng.standard_normal((rng.integers(1, 30), width))
    rows += clusters[rng.integers(len(clusters), size=count)]
    if rng.random() < 0.3:
        rows *= 10 ** rng.uniform(-2, 2, width)
    if rng.random() < 0.3:
        rows *= 10 ** rng.uniform(-2, 2, (count, 1))
    if rng.random() < 0.3:
        rows += 10 ** rng.uniform(0, 4)
    if rng.random() < 0.3:
        rows = rows[rng.integers(count // 3 + 1, size=count)]
    return (rows * 10 ** rng.uniform(-20, 20)).astype(rng.choice([np.float32, np.float64]))


@pytest.mark.parametrize("seed", range(16))
def test_knn_equals_the_brute_force(scanner, seed):
    rng = np.random.default_rng(seed)
    count, asked = int(2 ** rng.uniform(1, 13)), int(2 ** rng.uniform(0, 7.5))
    rows = random_rows(rng, count + asked, int(2 ** rng.uniform(1, 8.5)))
    data, queries = rows[asked:], None if count < 400 and seed % 3 == 0 else rows[:asked]
    k, metric = int(2 ** rng.uniform(0, 7)), METRICS[seed % 4]
    mask = rng.random(count) < rng.random() if rng.random() < 0.3 else None
    result = ferrule.knn(data, queries, k=k, metric=metric, where=mask, device=scanner)
    assert_exact(result, data, queries, k, metric, mask)
    if queries is not None:
        with ferrule.ExactIndex.build(data, metric=metric, device=scanner) as index:
            assert_same(index.search(queries, k, where=mask), result)


def test_many_queries_through_every_stage(scanner):
    data, queries = gaussian(100_000, 12), gaussian(600, 12, seed=1)
    result = ferrule.knn(data, queries, k=10, device=scanner)
    few = ferrule.knn(data, queries[::25], k=10, device=scanner)
    assert_exact(few, data, queries[::25], 10, "euclidean")
    np.testing.assert_array_equal(result.indices[::25], few.indices)
    np.testing.assert_array_equal(result.distances[::25], few.distances)


@pytest.mark.parametrize("metric", METRICS)
def test_no_bit_depends_on_batching_or_the_index(device, metric):
    data, queries = gaussian(3000, 50), gaussian(40, 50, seed=1)
    whole = ferrule.knn(data, queries, metric=metric, device=device)
    one = ferrule.knn(data[:2999], queries[7], k=2999, metric=metric, device=device)
    shared = whole.indices[7] < 2999
    np.testing.assert_array_equal(one.distances[0, : shared.sum()], whole.distances[7, shared])
    with ferrule.ExactIndex.build(data, metric=metric, device=device) as index:
        assert_same(index.search(queries, 10), whole)


@pytest.mark.gpu
def test_every_gpu_scan_gives_the_same_bits_and_the_cpu_the_same_rows(monkeypatch):
    data, queries = gaussian(70_000, 200), gaussian(700, 200, seed=1)
    planned = ferrule.knn(data, queries, device="cuda")
    np.testing.assert_array_equal(ferrule.knn(data, queries, device="cpu").indices, planned.indices)
    for mainloop in ("", "portable", "portable-small", "portable-turing"):
        for precision in ("int8", "float16"):
            monkeypatch.setenv("FERRULE_SCAN", mainloop)
            monkeypatch.setenv("FERRULE_SCAN_PRECISION", precision)
            assert_same(ferrule.knn(data, queries, device="cuda"), planned)
