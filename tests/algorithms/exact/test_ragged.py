"""Every search kernel on small shapes that end inside a tile."""

import numpy as np
import pytest

import ferrule
from tests.algorithms.reference import assert_exact, assert_same, gaussian


@pytest.mark.parametrize(
    ("rows", "width", "queries", "k", "metric"),
    [
        (1, 1, 1, 2, "euclidean"),
        pytest.param(1801, 131, 5, 3, "cosine", marks=pytest.mark.sanitize),
        (257, 900, 129, 1, "inner_product"),
    ],
)
def test_ragged_shapes(scanner, rows, width, queries, k, metric):
    data, asked = gaussian(rows, width), gaussian(queries, width, seed=1)
    found = ferrule.knn(data, asked, k=k, metric=metric, device=scanner)
    assert_exact(found, data, asked, k, metric)
    with ferrule.ExactIndex.build(data, metric=metric, device=scanner) as index:
        np.testing.assert_array_equal(index.search(asked[:3], k).indices, found.indices[:3])


@pytest.mark.sanitize
def test_a_long_answer_a_rescan_and_duplicates(device, monkeypatch):
    data = gaussian(1301, 5)
    assert_exact(
        ferrule.knn(data, data[:2], k=1100, device=device), data, data[:2], 1100, "euclidean"
    )
    assert len(ferrule.duplicates(gaussian(9, 33)[np.arange(27) % 9], device=device)) == 27
    ones = np.ones((8301, 3), np.float32)
    plain = ferrule.knn(ones, ones[:8], k=2, device=device)
    monkeypatch.setattr("ferrule.ops.exact.scan.rescan_pairs", lambda stream, width: 1)
    assert_same(ferrule.knn(ones, ones[:8], k=2, device=device), plain)
    assert (plain.indices == [0, 1]).all()
