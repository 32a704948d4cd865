"""PCA against a float64 singular value decomposition of the centred rows."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.algorithms.pca.covariance import scatter_of
from ferrule.algorithms.pca.fit import pca_of_scatter
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.errors import SkippedRowsWarning
from tests.algorithms.reference import gaussian


def stats_of(data, device):
    with CallContext(data, device=device) as call:
        return scatter_of(ChunkLoader(call, call.sources[0]))


def spread(rows, width, seed=0):
    """Rows whose variances fall steadily, along directions that mix all columns."""
    rotation = np.linalg.qr(gaussian(width, width, seed + 1, np.float64))[0]
    return gaussian(rows, width, seed, np.float64) * 0.8 ** np.arange(width) @ rotation


def assert_right(model, data, separated=0):
    """The first `separated` components must also point the right way."""
    centred = data.astype(np.float64) - (mean := data.astype(np.float64).mean(axis=0))
    _, singular, directions = np.linalg.svd(centred, full_matrices=False)
    count = len(model.components)
    squares = np.pad(singular**2, (0, count))
    variances = squares[:count] / max(len(data) - 1, 1)
    assert np.abs(model.explained_variance - variances).max() <= 1e-6 * variances[0]
    shares = squares[:count] / (squares.sum() or 1)
    np.testing.assert_allclose(model.explained_variance_ratio, shares, atol=1e-6)
    np.testing.assert_allclose(model.mean, mean, rtol=1e-13, atol=1e-13 * np.abs(centred).max())
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(count), atol=1e-12)
    for found, expected in zip(model.components[:separated], directions, strict=False):
        expected *= np.sign(expected[np.abs(expected).argmax()])
        assert np.linalg.norm(found - expected) < 1e-5


@pytest.mark.parametrize("offset", [0, 10, 1000])
@pytest.mark.parametrize(("rows", "width"), [(2500, 20), (400, 130), (300, 270)])
def test_variances_and_directions_at_any_offset(device, offset, rows, width):
    data = (spread(rows, width) + offset).astype(np.float32)
    assert_right(ferrule.pca(data, 5, device=device), data, separated=5)


@pytest.mark.parametrize("offset", [100, 1000])
def test_blobs_keep_their_components_under_an_offset(device, offset):
    centres = np.repeat(gaussian(4, 16, 1) * [[8], [4], [2], [1]], 150, axis=0)
    blobs = (np.round((centres + gaussian(600, 16)) * 1024) / 1024).astype(np.float32)
    plain, moved = (ferrule.pca(blobs + shift, 3, device=device) for shift in (0, offset))
    np.testing.assert_allclose(moved.components, plain.components, atol=1e-6)
    np.testing.assert_allclose(moved.explained_variance, plain.explained_variance, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        (np.float16, 200, 400),
        (ml_dtypes.bfloat16, 1, 0),
        (np.uint8, 30, 128),
        (np.int32, 100, 2**30),
        (np.float32, 1e-30, 0),
        (np.float32, 8e37, 0),
        (np.float64, 1, 1e8),
        (np.float64, 1e-140, 0),
        (np.float64, 1e140, 0),
    ],
)
def test_element_types_and_magnitudes(device, dtype, scale, offset):
    data = (spread(500, 6) * scale + offset).astype(dtype)
    assert_right(ferrule.pca(data, 3, device=device), data, separated=3)


def test_small_columns_keep_their_digits_beside_huge_ones_and_outliers(device):
    data = (spread(3000, 6) * [1e5, 1, 1, 1e-6, 1, 1]).astype(np.float32)
    data[1500, 1] = 1e6
    expected = np.cov(data.astype(np.float64).T) * 2999
    sizes = np.sqrt(expected.diagonal())
    error = stats_of(data, device=device).scatter - expected
    assert np.abs(error / np.outer(sizes, sizes)).max() < 1e-6


def test_more_rows_than_float32_can_count(device):
    data = np.tile(np.array([[1000, 3], [998, 1], [999, 2]], np.float16), (2**24 // 3 + 99, 1))
    model = ferrule.pca(data, 1, device=device)
    np.testing.assert_allclose(model.mean, [999, 2], rtol=1e-14)
    np.testing.assert_allclose(model.explained_variance, [4 / 3], rtol=5e-6)


@pytest.mark.parametrize(
    "data",
    [
        np.insert(spread(200, 7), 3, 0.1, axis=1),
        gaussian(300, 2) @ gaussian(2, 8, 1),
        gaussian(5, 8),
        gaussian(12, 20_000),
        np.full((50, 8), 0.5),
        gaussian(1, 8),
    ],
    ids=["constant column", "rank 2", "5 rows", "wide", "identical rows", "one row"],
)
def test_degenerate_data_gives_orthonormal_components(device, data):
    assert_right(ferrule.pca(data, 8, device=device), data, separated=int(np.ptp(data, 0).any()))


def test_the_same_bits_on_every_run_and_from_every_source(device, tmp_path):
    data = spread(2100, 12).astype(np.float32)
    table = pa.table({"v": pa.FixedSizeListArray.from_arrays(data.ravel(), 12)})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=333)
    first = ferrule.pca(data, 4, device=device)
    for source in (data, table, tmp_path / "rows.parquet", device.streams[0].upload(data)):
        again = ferrule.pca(source, 4, device=device)
        assert again.components.tobytes() == first.components.tobytes()
        assert again.explained_variance.tobytes() == first.explained_variance.tobytes()


def test_drifting_rows_three_times_the_memory_limit(device):
    data = spread(6000, 16) + np.linspace(0, 50, 6000)[:, None] * gaussian(1, 16, 5)
    table = pa.table({f"x{i}": column for i, column in enumerate(data.T)})
    seen = []
    model = ferrule.pca(table, 2, device=device, memory=250_000, progress=lambda *a: seen.append(a))
    assert_right(model, data, separated=1)
    assert len(seen) > 3 and seen[-1][1:] == (6000, 6000)
    limited = model.transform(table, device=device, memory=100_000)
    np.testing.assert_allclose(limited, (data - model.mean) @ model.components.T, atol=1e-11)
    with pytest.raises(ferrule.InputError, match="The least that works"):
        ferrule.pca(table, 2, device=device, memory=1000)


@pytest.mark.parametrize(("width", "count"), [(3, 3), (100, 70)])
def test_transform_and_its_inverse(device, width, count):
    data = (spread(150, width) + 1000).astype(np.float32)
    model = ferrule.pca(data, count, device=device)
    points = model.transform(data, device=device)
    np.testing.assert_allclose(points, (data - model.mean) @ model.components.T, atol=1e-12)
    back = model.inverse_transform(points, device=device)
    np.testing.assert_allclose(back, points @ model.components + model.mean, rtol=1e-14)
    np.testing.assert_allclose(back, data, atol=1e-2)
    assert model.transform(data[:0], device=device).shape == (0, count)
    with pytest.raises(ferrule.InputError, match="width 2"):
        model.inverse_transform(points[:, :2], device=device)


def test_named_columns_are_matched_by_name():
    data = spread(30, 3)
    table = pa.table(dict(zip("abc", data.T, strict=True)))
    model = ferrule.pca(table, 2, device="cpu")
    reordered = model.transform(table.select(["c", "a", "b"]), device="cpu")
    np.testing.assert_array_equal(reordered, model.transform(data, device="cpu"))


def test_results_stay_on_a_stream(device):
    data = spread(100, 5)
    blocking = ferrule.pca(data, 2, device=device)
    with device.stream() as stream:
        model = ferrule.pca(data, 2, stream=stream)
        points = stream.download(model.transform(data, stream=stream))
        np.testing.assert_array_equal(stream.download(model.components), blocking.components)
    np.testing.assert_array_equal(points, blocking.transform(data, device=device))


@pytest.mark.parametrize(("rows", "width"), [(100, 4), (40, 50)])
def test_invalid_rows_are_named_or_skipped(device, rows, width):
    data, bad = spread(rows, width), [0, 7, 33, rows - 1]
    lists = data.tolist()
    lists[7][1], lists[33][0], lists[-1][2] = np.nan, -np.inf, 1e200
    with pytest.raises(ferrule.InputError, match="row 7 holds a NaN"):
        ferrule.pca(np.array(lists), 2, device=device)
    source = ferrule.vectors(pa.array([None, *lists[1:]]), invalid="skip")
    with pytest.warns(SkippedRowsWarning, match="4 invalid rows"):
        model = ferrule.pca(source, 2, device=device)
    assert_right(model, np.delete(data, bad, axis=0), separated=2)
    with pytest.warns(SkippedRowsWarning):
        points = model.transform(source, device=device)
    assert np.flatnonzero(np.isnan(points).any(axis=1)).tolist() == bad


def test_merged_scatter_gives_the_whole(device):
    data = spread(300, 6) + 1000 + np.arange(300)[:, None] / 100
    parts = [stats_of(rows, device=device) for rows in np.split(data, [0, 1, 120])]
    whole = parts[0].merged(parts[1]).merged(parts[2].merged(parts[3]))
    assert_right(pca_of_scatter(whole, 3), data, separated=2)


def test_refusals(device):
    for data, count, message in [
        (gaussian(9, 4), 5, "Ask for 4 or fewer"),
        (gaussian(9, 4), 0.95, "whole number"),
        (gaussian(0, 4), 2, "no valid rows"),
        (ferrule.vectors(np.full((9, 2), np.nan), invalid="skip"), 1, "no valid rows"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            ferrule.pca(data, count, device=device)


@pytest.mark.parametrize("shape", [(40, 5), (5, 40)])
def test_progress_reaches_the_last_row(shape):
    reports = []
    data = np.random.default_rng(0).normal(size=shape)
    ferrule.pca(data, 2, device="cpu", progress=lambda *report: reports.append(report))
    assert reports[-1][1:] == (len(data), len(data))
