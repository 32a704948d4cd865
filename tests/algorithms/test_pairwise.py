"""pairwise against a brute force, and against knn to the bit."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.errors import SkippedRowsWarning
from tests.algorithms.reference import METRICS, all_distances, gaussian, rounding_allowance


def assert_right(matrix, a, b, metric):
    expected = all_distances(b, a, metric)
    assert (matrix.shape, matrix.dtype) == (expected.shape, np.float64)
    assert (np.abs(matrix - expected) <= rounding_allowance(b, a, metric, expected)).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [1, 17, 100, 256, 257, 700])
def test_the_distances_are_those_of_knn_to_the_bit(device, metric, width):
    a, b = gaussian(5, width, 1, np.float64) + 3, gaussian(70, width, 2, np.float64) + 3
    matrix = ferrule.pairwise(a, b, metric=metric, device=device)
    assert_right(matrix, a, b, metric)
    near = ferrule.knn(b, a, k=len(b), metric=metric, device=device)
    np.testing.assert_array_equal(np.take_along_axis(matrix, near.indices, 1), near.distances)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_against_itself_it_is_symmetric_with_a_zero_diagonal(device, metric):
    data = 1000 + gaussian(130, 24) / 100
    matrix = ferrule.pairwise(data, metric=metric, device=device)
    assert_right(matrix, data, data, metric)
    np.testing.assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()


def test_an_offset_of_a_million(device):
    data = np.array([[0, 0], [3, 4], [100, 97]], np.float32) + np.float32(1e6)
    matrix = ferrule.pairwise(data[0], data, metric="sqeuclidean", device=device)
    assert matrix.tolist() == [[0, 25, 19409]]


def test_the_two_sides_may_have_different_types(device):
    a = (gaussian(67, 9) * 30).astype(np.int8)
    b = gaussian(3, 9, 1).astype(ml_dtypes.bfloat16)
    assert_right(ferrule.pairwise(a, b, device=device), a, b, "euclidean")


@pytest.mark.parametrize("other", [None, gaussian(150, 40, 1)], ids=["itself", "other"])
def test_no_bit_depends_on_memory_or_on_the_stream(device, other):
    data = gaussian(200, 40)
    whole = ferrule.pairwise(data, other, device=device)
    limited = ferrule.pairwise(data, other, device=device, memory="120KiB")
    np.testing.assert_array_equal(limited, whole)
    with device.stream() as stream:
        on_device = ferrule.pairwise(data, other, stream=stream, memory="120KiB")
        np.testing.assert_array_equal(stream.download(on_device), whole)


def test_invalid_rows_are_named_or_become_nan(device):
    column = pa.array([[3.0, 4], None, [0.0, 0], [np.inf, 1], [6.0, 8]])
    with pytest.raises(ferrule.InputError, match="row 1 is null"):
        ferrule.pairwise(column, device=device)
    with pytest.raises(ferrule.InputError, match="row 0 is all zeros"):
        ferrule.pairwise([[1, 1]], column[2:], metric="cosine", device=device)
    with pytest.warns(SkippedRowsWarning, match="2 invalid rows"):
        matrix = ferrule.pairwise(ferrule.vectors(column, invalid="skip"), device=device)
    np.testing.assert_array_equal(matrix[0], [0, np.nan, 5, np.nan, 5])
    assert np.isnan(matrix[[1, 3]]).all()


def test_refusals_and_empty_sides(device):
    many = np.ones((2_000_000, 1), np.int8)
    with pytest.raises(ferrule.OutOfMemoryError, match="2,000,000 x 2,000,000 distances"):
        ferrule.pairwise(many, device=device)
    with device.stream() as stream, pytest.raises(ferrule.OutOfMemoryError, match="knn and within"):
        ferrule.pairwise(many, stream=stream)
    with pytest.raises(ferrule.InputError, match="The least that works"):
        ferrule.pairwise(many[:5], device=device, memory=100)
    with pytest.raises(ferrule.InputError, match="width 3"):
        ferrule.pairwise(gaussian(2, 3), gaussian(2, 4), device=device)
    assert ferrule.pairwise(many[:0], many[:5], device=device).shape == (0, 5)
