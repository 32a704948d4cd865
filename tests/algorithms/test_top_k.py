"""top_k against a stable sort of Python numbers."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.errors import SkippedRowsWarning
from ferrule.ops.top_k.plan import plan_for
from tests.algorithms.reference import gaussian


def assert_best(found, scores, k, largest=True):
    assert found.indices.shape == found.values.shape == (len(scores), k)
    assert (found.indices.dtype, found.values.dtype) == (np.int64, scores.dtype)
    for row, indices, values in zip(scores, found.indices, found.values, strict=True):
        numbers = (row if row.dtype.kind in "iu" else row.astype(np.float64)).tolist()
        expected = sorted(range(len(row)), key=numbers.__getitem__, reverse=largest)[:k]
        assert indices.tolist() == expected + [-1] * (k - len(expected))
        assert values[: len(expected)].tobytes() == row[expected].tobytes()


def awkward_rows(width):
    noise = gaussian(1, width)[0]
    rising = np.sort(noise)
    return np.stack([noise, rising, rising[::-1], 0 * noise, np.round(noise), 1e6 + noise])


@pytest.mark.parametrize(
    ("width", "k"),
    [(1, 1), (5, 3), (100, 100), (513, 70), (3000, 1), (9000, 10), (9000, 700), (20_011, 2048)],
)
def test_random_sorted_constant_and_tied_rows(device, width, k):
    scores = awkward_rows(width)
    for largest in (True, False):
        assert_best(ferrule.top_k(scores, k, largest=largest, device=device), scores, k, largest)


@pytest.mark.parametrize("k", [3, 5000, 30_000, 70_001])
def test_one_row_wider_than_any_vector(device, k):
    scores = np.round(gaussian(1, 70_001) * 3000)
    assert_best(ferrule.top_k(scores[0], k, device=device), scores, k)


def test_wide_rows_are_scores_but_not_vectors():
    scores = gaussian(2, 70_000)
    assert_best(ferrule.top_k(scores, 4, device="cpu"), scores, 4)
    with pytest.raises(ferrule.InputError, match="70,000 values"):
        ferrule.knn(scores, device="cpu")


@pytest.mark.parametrize(
    "dtype", [*"bBhIqQefd", ml_dtypes.bfloat16], ids=lambda dtype: np.dtype(dtype).name
)
def test_every_type_with_its_extremes_and_padding(device, dtype):
    dtype = np.dtype(dtype)
    scores = np.random.default_rng(1).integers(0, 256, (2, 1500 * dtype.itemsize), np.uint8)
    scores = scores.view(dtype)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        scores[:, :4] = np.array([high - 1, high, low + 1, low], dtype)
    else:
        low, high = -np.inf, np.inf
        with np.errstate(invalid="ignore"):
            scores[np.isnan(scores)] = 1
        scores[:, :6] = [-0.0, 0.0, -0.0, low, high, high]
    for largest, worst in ((True, low), (False, high)):
        assert_best(ferrule.top_k(scores, 40, largest=largest, device=device), scores, 40, largest)
        found = ferrule.top_k(scores[:, :9], 12, largest=largest, device=device)
        assert_best(found, scores[:, :9], 12, largest)
        assert (found.values[:, 9:] == worst).all()


@pytest.mark.parametrize("largest", [True, False])
def test_the_first_nan_is_named(device, largest):
    scores = gaussian(4, 20_000)
    scores[2, 17_000], scores[2, 19_000], scores[3, 5] = -np.nan, np.nan, np.nan
    scores[2, :2] = np.inf, -np.inf
    with pytest.raises(ferrule.InputError, match="row 2 holds a NaN in column 17000"):
        ferrule.top_k(scores, 3, largest=largest, device=device)


def test_skipped_rows_get_padding_and_no_lines(device):
    table = pa.table({"name": list("abcd"), "v": [[1.0, 3], None, [np.nan, 0], [5.0, 4]]})
    with pytest.raises(ferrule.InputError, match="row 1"):
        ferrule.top_k(table, 1, device=device)
    with pytest.warns(SkippedRowsWarning, match="2 invalid rows"):
        found = ferrule.top_k(ferrule.vectors(table, id="name", invalid="skip"), 1, device=device)
    assert found.indices.tolist() == [[1], [-1], [-1], [0]]
    assert pa.table(found).to_pydict() == {
        "row": [0, 3], "rank": [1, 1], "index": [1, 0], "value": [3.0, 5.0], "id": ["a", "d"]
    }  # fmt: skip


def test_a_memory_limit_and_a_stream(device):
    scores, budget = gaussian(60, 1000), ferrule.Budget("64KiB")
    assert_best(ferrule.top_k(scores, 50, device=device, memory="40KiB"), scores, 50)
    with device.stream(budget=budget) as stream:
        found = ferrule.top_k(scores, 5, stream=stream)
        found.indices, found.values = map(stream.download, (found.indices, found.values))
    assert_best(found, scores, 5)
    with pytest.raises(ferrule.InputError, match="The least that works"):
        ferrule.top_k(scores, 5, device=device, memory=100)


def test_no_rows_and_bad_arguments(device):
    assert ferrule.top_k(np.empty((0, 4)), 2, device=device).indices.shape == (0, 2)
    with pytest.raises(ferrule.InputError, match="k is 0"):
        ferrule.top_k(gaussian(2, 4), 0, device=device)
    with pytest.raises(ferrule.InputError, match="largest is 'no'"):
        ferrule.top_k(gaussian(2, 4), 1, largest="no", device=device)
    with pytest.raises(ferrule.OutOfMemoryError, match="Lower k"):
        ferrule.top_k(gaussian(2, 4), 10**14, device=device)


@pytest.mark.parametrize("k", [1, 2048, 10**6])
def test_one_long_row_is_spread_over_the_card(k):
    assert plan_for(1, 10**8, k, 4, 132, 227 << 10).segments >= 3 * 132
