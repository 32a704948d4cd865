"""No bit of a distance depends on the batch, on either side of the 8,192 that NumPy buffers."""

import numpy as np
import pytest

import ferrule
from tests.algorithms.reference import gaussian


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("width", [8192, 8193, 20_001])
def test_a_pair_has_one_distance_in_every_call_and_batch(device, width, metric):
    rows, queries = gaussian(7, width), gaussian(5, width, seed=1)
    options = {"metric": metric, "device": device}
    every = ferrule.pairwise(queries, rows, **options)
    found = ferrule.knn(rows, queries, k=7, **options)
    assert (found.distances == np.take_along_axis(every, found.indices, axis=1)).all()
    for query, row in ((0, 0), (3, 6)):
        alone = ferrule.knn(rows[row], queries[query], k=1, **options).distances
        assert alone == ferrule.pairwise(queries[query], rows[row], **options) == every[query, row]


@pytest.mark.parametrize("width", [8192, 8193, 20_001])
def test_the_cpu_adds_in_its_own_order_and_not_in_one_of_numpys(width):
    """NumPy's own sums of more than 8,192 terms changed with its version."""
    rows, queries = gaussian(20, width, dtype=np.float64), gaussian(1, width, 1, np.float64)
    terms = np.pad((rows - queries) ** 2, [(0, 0), (0, -width % 16)]).reshape(20, -1, 16)
    lanes = terms.cumsum(axis=1)[:, -1]
    for half in (8, 4, 2, 1):
        lanes = lanes[:, :half] + lanes[:, half:]
    assert (ferrule.pairwise(queries, rows, metric="sqeuclidean", device="cpu") == lanes.T).all()
