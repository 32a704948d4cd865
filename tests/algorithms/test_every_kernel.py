"""Each algorithm once, on shapes that end inside a tile, and few enough rows for a sanitizer."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from ferrule.ops.common.best import Best
from ferrule.ops.common.gather import scatter_rows
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.scan import plan
from ferrule.ops.pca.chebyshev import filter_for
from tests.algorithms.bits import assert_nearest, differing, random_bits
from tests.algorithms.reference import gaussian

pytestmark = pytest.mark.sanitize


def squared_distances(queries, rows):
    return ((queries.astype("f8")[:, None] - rows[None]) ** 2).sum(axis=2)


def test_pairwise(gpu):
    rows, queries = gaussian(131, 37), gaussian(67, 37, seed=1)
    found = ferrule.pairwise(queries, rows, metric="sqeuclidean", device=gpu)
    assert_allclose(found, squared_distances(queries, rows), rtol=1e-12)


@pytest.mark.parametrize(("rows", "width", "k"), [(3, 1301, 7), (1, 70_001, 100)])
def test_top_k(gpu, rows, width, k):
    scores = gaussian(rows, width)
    found = ferrule.top_k(scores, k, device=gpu)
    assert_array_equal(found.indices, np.argsort(-scores, kind="stable")[:, :k])


def test_a_chebyshev_polynomial(gpu):
    matrix, block = gaussian(37, 37, dtype=np.float64), gaussian(9, 37, 1, np.float64)
    found = filter_for(matrix, gpu.stream()).times(block, degree=2)
    assert_allclose(found, 2 * block @ matrix @ matrix - block, atol=1e-10)


def test_pca(gpu):
    rows = gaussian(301, 131) * 0.8 ** np.arange(131).clip(0, 20)
    model = ferrule.pca(rows, 3, device=gpu)
    assert_allclose(model.explained_variance, np.linalg.eigvalsh(np.cov(rows.T))[:-4:-1], rtol=1e-4)
    points = model.transform(rows, device=gpu)
    assert_allclose(points, (rows - model.mean) @ model.components.T, atol=1e-4)


@pytest.mark.parametrize(("mainloop", "start"), [("portable", "k-means++"), ("", "a far centroid")])
def test_kmeans(gpu, monkeypatch, mainloop, start):
    monkeypatch.setenv("FERRULE_SCAN", mainloop)
    # Small data takes the ways of large: choosing a start on the card, and partitioning the rows.
    monkeypatch.setattr("ferrule.ops.kmeans.init._MOST_CLUSTERS_ON_HOST", 0)
    monkeypatch.setattr("ferrule.ops.kmeans.assign.gpu._FEWEST_PARTITIONED_POINTS", 0)
    monkeypatch.setattr("ferrule.ops.kmeans.assign.gpu._MOST_CANDIDATES", -1)
    monkeypatch.setattr("ferrule.ops.kmeans.update.gpu._FEWEST_SORTED_POINTS", 0)
    rows = gaussian(301, 19)
    init = start if start == "k-means++" else np.concatenate([rows[:31], rows[:1], rows[:1] + 99])
    found = ferrule.kmeans(rows, 33, init=init, iterations=1, device=gpu)
    assert_array_equal(found.labels, squared_distances(rows, found.centroids).argmin(axis=1))


def test_guessed_limits(gpu, monkeypatch):
    monkeypatch.setattr(plan, "_TWO_STAGE_QUERIES", 0)
    monkeypatch.setattr(plan, "stages_for", plan.stages_for.__wrapped__)
    rows, queries = gaussian(70_001, 3), gaussian(3, 3, seed=1)
    found = ferrule.knn(rows, queries, k=32, memory="1GiB", device=gpu)
    assert_array_equal(found.indices, squared_distances(queries, rows).argsort()[:, :32])


def test_rescoring(gpu, monkeypatch):
    monkeypatch.setenv("FERRULE_SCAN_PRECISION", "int8")
    monkeypatch.setattr("ferrule.ops.exact.refine._LEAST_RESCORED_BYTES", 0)
    rows, queries = gaussian(601, 131), gaussian(3, 131, seed=1)
    found = ferrule.knn(rows, queries, k=20, memory="1GiB", device=gpu)
    assert_array_equal(found.indices, squared_distances(queries, rows).argsort()[:, :20])


def test_rows_are_scattered_and_padding_is_found(gpu):
    stream, rows = gpu.stream(), gaussian(3, 5)
    scatter_rows(
        stream, stream.upload(rows), np.int32([4, 0, 2]), into := stream.zeros((5, 5), "f4")
    )
    assert_array_equal(stream.download(into)[[4, 0, 2]], rows)
    assert Best.cleared(stream, Metric.EUCLIDEAN, 7001, 11).look_for_padding(stream)()


def test_an_index_that_changed(gpu):
    rows = gaussian(601, 7)
    with ferrule.ExactIndex.build(rows[:500], device=gpu) as index:
        index.remove(rows=np.arange(3, 400))
        index.add(rows[500:])
        index.remove(rows=[505])
        found = index.search(rows[:9], k=3, stream=(stream := gpu.stream()))
        distances = squared_distances(rows[:9], rows)
        distances[:, [*range(3, 400), 505]] = np.inf
        assert_array_equal(stream.download(found.indices), distances.argsort()[:, :3])


def with_copies():
    rows = gaussian(401, 20)
    rows[300:] = rows[:101]
    return rows


def assert_finds_itself(index, rows, **effort):
    allowed = np.arange(len(rows)) % 7 != 1
    for queries, where in ((rows[:70], None), (rows[2:5], None), (rows[2:8], allowed)):
        found = index.search(queries, k=3, where=where, **effort)
        assert (found.distances[:, 0] == 0).mean() > 0.9
        assert_allclose(
            found.distances**2,
            np.take_along_axis(squared_distances(queries, rows), found.indices, axis=1),
        )


@pytest.mark.parametrize("code_bytes", [None, 5])
def test_ivf(gpu, code_bytes):
    rows = with_copies()
    with ferrule.IVFIndex.build(rows, lists=5, code_bytes=code_bytes, device=gpu) as index:
        assert_finds_itself(index, rows, probes=2)


def test_graph(gpu):
    rows = with_copies()
    with ferrule.GraphIndex.build(rows, device=gpu) as index:
        assert_finds_itself(index, rows, beam=32)


def test_borrowing_and_packing(gpu):
    rows, stream = gaussian(67, 35), gpu.stream()
    lists = pa.array([None, *rows.tolist()], pa.list_(pa.float32()))
    with pytest.raises(ferrule.InputError, match="null in row 0"):
        ferrule.pack(lists, stream=stream)
    packed = ferrule.pack(lists[1:], stream=stream, order="F", dtype="float64")
    assert_array_equal(stream.download(ferrule.pack(packed, stream=stream)), rows)
    assert_array_equal(stream.download(ferrule.pack(list(rows.T[:3]), stream=stream)), rows[:, :3])


@pytest.mark.parametrize("width", [5, 49, 131])
def test_packed_bits(gpu, width, monkeypatch):
    rows, queries = random_bits(531, width, 1), random_bits(131, width, 2)
    expected, how = differing(queries, rows), {"metric": "hamming", "device": gpu}
    assert_array_equal(ferrule.pairwise(queries, rows, **how), expected)
    assert_nearest(ferrule.knn(rows, queries[:2], **how), expected[:2], 10)
    monkeypatch.setattr("ferrule.ops.exact.direct.MOST_ELEMENTS", 0)
    assert_nearest(ferrule.knn(rows, queries, **how), expected, 10)
    with ferrule.ExactIndex.build(rows, **how) as index:
        assert_nearest(index.search(queries[:3]), expected[:3], 10)
