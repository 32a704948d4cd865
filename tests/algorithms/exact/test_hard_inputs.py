"""Inputs on which inexact searches go wrong."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import ferrule
from tests.algorithms.reference import METRICS, assert_exact, assert_same, gaussian


def check(device, data, queries, k, metric="euclidean", **options):
    result = ferrule.knn(data, queries, k=k, metric=metric, device=device, **options)
    assert_exact(result, data, queries, k, metric, options.get("where"))
    if queries is not None and not options:  # an index takes a shorter way for a small batch
        with ferrule.ExactIndex.build(data, metric=metric, device=device) as index:
            assert_same(index.search(queries, k), result)
    return result


def test_a_large_offset_does_not_cancel(scanner):
    data = np.array([[0, 0], [3, 4], [100, 97]], np.float32) + np.float32(1e6)
    result = ferrule.knn(data, data[0], k=3, metric="sqeuclidean", device=scanner)
    assert result.distances.tolist() == [[0, 25, 19409]]


def stretch_one_column(rows):
    return rows * np.where(np.arange(rows.shape[1]) == 3, 1e5, 1)


def add_outliers(rows):
    return rows * np.where(np.arange(len(rows)) % 700 == 5, 1e25, 1)[:, None]


DISTORTIONS = {
    "plus-10": lambda rows: rows + 10,
    "plus-1000": lambda rows: rows + 1000,
    "narrow-at-1000": lambda rows: 1000 + 0.01 * rows,
    "one-long-column": stretch_one_column,
    "tiny": lambda rows: rows * 1e-30,
    "huge": lambda rows: rows * 1e30,
    "outliers": add_outliers,
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_offsets_and_scales_under_every_metric(scanner, distortion):
    rows = DISTORTIONS[distortion](gaussian(2020, 40)).astype(np.float32)
    for metric in METRICS:
        check(scanner, rows[20:], rows[:20], 10, metric)


@pytest.mark.parametrize("scale", [1e-200, 1e-140, 1e140])
def test_the_ends_of_float64(scanner, scale):
    rows = gaussian(610, 20, dtype=np.float64) * scale
    for metric in ["euclidean", "inner_product"] + ["cosine"] * (scale > 1e-145):
        result = ferrule.knn(rows[10:], rows[:10], k=5, metric=metric, device=scanner)
        if scale == 1e-200:  # every product underflows, so all rows tie
            assert (result.indices == np.arange(5)).all() and not result.distances.any()
        else:
            assert_exact(result, rows[10:], rows[:10], 5, metric)


def test_queries_of_another_magnitude(scanner):
    data = gaussian(1500, 24)
    queries = gaussian(6, 24, seed=1) * np.array([1e-30, 1e-6, 1e-2, 1e2, 1e6, 0])[:, None]
    for metric in ("euclidean", "inner_product"):
        check(scanner, data, queries, 7, metric)
    check(scanner, data * np.float32(1e-30), queries * 1e30, 7, "inner_product")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_that_nearly_coincide(scanner, metric):
    base = gaussian(300, 64)
    data = np.concatenate([base, base + np.float32(1e-4) * gaussian(300, 64, seed=1) / 8])
    result = check(scanner, data, None, 3, metric)
    assert (result.indices[:, 0] == (np.arange(600) + 300) % 600).all()


def test_identical_rows_come_lowest_first(scanner):
    data = gaussian(8000, 32)
    copies = np.sort(np.random.default_rng(1).choice(8000, 5000, replace=False))
    data[copies] = data[copies[0]]
    for metric in METRICS:
        result = check(scanner, data, data[copies[:2]], 10, metric)
        assert (result.indices == copies[:10]).all()
        assert metric == "inner_product" or not result.distances.any()


def test_all_rows_identical(scanner):
    data = np.tile(gaussian(1, 17), (12_000, 1))
    result = ferrule.knn(data, gaussian(130, 17, seed=1), k=10, device=scanner, memory="64MiB")
    assert (result.indices == np.arange(10)).all()


def test_a_self_search_of_many_identical_rows(device):
    count = 200_000 if device.kind == "cuda" else 5000
    result = ferrule.knn(np.tile(gaussian(1, 8), (count, 1)), k=3, device=device)
    assert result.indices[:4].tolist() == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert (result.indices[4:] == [0, 1, 2]).all() and not result.distances.any()


@pytest.mark.parametrize("direction", [1, -1])
def test_rows_sorted_by_distance(scanner, direction):
    data, query = gaussian(20_000, 16), gaussian(1, 16, seed=1)
    data = data[np.argsort(((data - query) ** 2).sum(axis=1))[::direction]]
    check(scanner, data, query, 10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_tight_clusters_far_apart(scanner, metric, monkeypatch):
    monkeypatch.setattr("ferrule.ops.exact.scan.rescan_pairs", lambda stream, width: 1)
    centres = 1000 * gaussian(2, 12)
    rows = centres[np.arange(20_030) % 2] + np.float32(1e-3) * gaussian(20_030, 12, seed=1)
    check(scanner, rows[30:], rows[:30], 5, metric)


def test_identical_rows_are_returned_but_never_the_row_itself(scanner):
    data = gaussian(150, 20)[np.arange(450) % 150]
    result = check(scanner, data, None, 4)
    assert result.indices[160, :2].tolist() == [10, 310]


@pytest.mark.parametrize("k", [1, 2049, 40_000, 41_000, 41_007])
def test_any_k(device, k):
    check(device, gaussian(41_000, 8), gaussian(2, 8, seed=1), k)


def test_padding_under_inner_product(device):
    check(device, gaussian(5, 8), None, 7, "inner_product")


@pytest.mark.parametrize("width", [1, 2, 3, 17, 100, 257, 400, 640, 1536, 4097])
def test_any_width(scanner, width):
    rows = gaussian(530, width)
    for metric in ("euclidean", "cosine"):
        check(scanner, rows[5:], rows[:5], 6, metric)


def test_one_row_no_rows_and_no_queries(device):
    data = gaussian(4, 9)
    check(device, data[:1], data, 3)
    check(device, data[:1], None, 3)
    check(device, data[:0], data, 3)
    assert check(device, data, data[:0], 3).to_arrow().num_rows == 0


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.uint8, np.int32, np.uint64]
)
def test_every_element_type(device, dtype):
    rows = gaussian(720, 36, dtype=np.float64)
    if np.dtype(dtype).kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        rows = np.random.default_rng(0).integers(low, high, rows.shape, dtype, endpoint=True)
    rows = rows.astype(dtype)
    for metric in METRICS:
        check(device, rows[20:], rows[:20], 5, metric)
    check(device, rows, gaussian(3, 36), 5)


@pytest.mark.parametrize("passing", ["three", "farthest", "none", "most"])
def test_filters(device, passing):
    data, queries = gaussian(3000, 16), gaussian(4, 16, seed=1)
    farthest = np.argmax(((data - queries[0]) ** 2).sum(axis=1))
    rows = {"three": [5, 1700, 2999], "farthest": [farthest], "none": [], "most": range(9, 3000)}
    mask = np.isin(np.arange(3000), rows[passing])
    check(device, data, queries, 10, where=mask)
    check(device, data[:300], None, 10, where=mask[:300])
    with ferrule.ExactIndex.build(data, metric="cosine", device=device) as index:
        assert_exact(index.search(queries, 10, where=mask), data, queries, 10, "cosine", mask)


def test_more_than_two_to_the_31_elements(device, tmp_path):
    count, width = 2**21 + 3, 1024
    data = np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", np.int8, (count, width))
    data[-1] = 7
    # With a filter only some rows are quantized, but all addresses are as large.
    where = None if device.kind == "cuda" else np.arange(count) % 4099 == (count - 1) % 4099
    result = ferrule.knn(data, np.full(width, 7), k=2, where=where, device=device)
    assert result.indices[0, 0] == count - 1
    assert result.distances.tolist() == [[0, 7 * 32]]


@pytest.mark.parametrize("memory", [None, "2MiB"])
@pytest.mark.parametrize("search", [ferrule.knn, partial(ferrule.within, radius=1)])
def test_a_bad_query_is_refused_even_if_no_row_passes(device, search, memory):
    data, queries = gaussian(20_000, 32), gaussian(3, 32)
    queries[1, 0], options = np.nan, {"where": np.zeros(len(data), bool), "memory": memory}
    with pytest.raises(ferrule.InputError, match=r"row 1 .*NaN"):
        search(data, queries, device=device, **options)
    with pytest.warns(ferrule.SkippedRowsWarning):
        search(data, ferrule.vectors(queries, invalid="skip"), device=device, **options)
