"""From a given start, k-means equals a float64 Lloyd, however hard the rows are to tell apart."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule.core.devices import default_device
from ferrule.ops.common.metrics import parse_metric
from ferrule.ops.kmeans.assign import points_for, upload_centroids
from ferrule.ops.native import runnable_variants
from tests.algorithms.kmeans.reference import gaussian, lloyd, nearest, prepared

pytestmark = pytest.mark.filterwarnings("ignore::ferrule.errors.EmptyClustersWarning")


@pytest.fixture(
    params=[
        "cpu",
        *(
            pytest.param(s, marks=pytest.mark.gpu)
            for s in ("native", "portable", "portable-turing")
        ),
    ]
)
def labeller(request, monkeypatch):
    monkeypatch.setenv("FERRULE_SCAN", request.param if "portable" in request.param else "")
    return default_device("cpu" if request.param == "cpu" else "cuda")


def check(data, start, device, iterations=4, metric="euclidean", tolerance=0):
    result = ferrule.kmeans(
        data, len(start), init=start, iterations=iterations, tolerance=tolerance, metric=metric,
        device=device,
    )  # fmt: skip
    labels, centroids, inertia, done = lloyd(data, start, iterations, metric, tolerance)
    np.testing.assert_array_equal(result.labels, labels)
    floor = 1e-15 if metric == "cosine" else 0
    np.testing.assert_allclose(result.centroids, centroids, rtol=1e-14, atol=floor)
    assert result.inertia == pytest.approx(inertia, rel=1e-9, abs=0)
    assert result.iterations == done
    return result


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("width", "clusters"), [(3, 300), (100, 70), (400, 5)])
def test_labels_equal_the_reference(labeller, metric, width, clusters):
    data = gaussian(901, width)
    result = check(data, data[:clusters], labeller, metric=metric)
    np.testing.assert_array_equal(result.predict(data, device=labeller), result.labels)


@pytest.mark.parametrize("width", [1, 2, 17, 257, 1536])
def test_widths(device, width):
    data = gaussian(200, width)
    check(data, data[:6], device, iterations=2)


@pytest.mark.parametrize(
    "dtype", ["float16", ml_dtypes.bfloat16, "float64", "int8", "uint8", "int32"], ids=str
)
def test_element_types(device, dtype):
    data = np.random.default_rng(0).uniform(0, 120, (500, 12)).astype(dtype)
    check(data, data[:9], device)


def with_rows(data, rows, values):
    data[rows] = values
    return data


HARD = {
    "offset": lambda x: x + np.float32(1000),
    "tight": lambda x: np.float32(1000) + np.float32(0.01) * x,
    "one huge column": lambda x: x * np.float32([1e5] + [1] * 7),
    "columns 1e40 apart": lambda x: x * np.float32([1e20, 1e-20] * 4),
    "tiny": lambda x: x * np.float32(1e-30),
    "huge": lambda x: x * np.float32(1e30),
    "float64 near 1e140": lambda x: x.astype(np.float64) * 1e140,
    "outliers": lambda x: with_rows(x, [3, 200, 201], np.float32([[1e30], [-1e9], [3000]])),
    "tight clusters far apart": lambda x: x + np.float32(1e4) * (np.arange(600) % 3)[:, None],
    "lengths over 8 decades": lambda x: x * np.logspace(-4, 4, 600)[np.arange(600) * 7 % 600, None],
    "many identical rows": lambda x: with_rows(x, slice(None, None, 2), x[0]),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_rows(device, name):
    data = HARD[name](gaussian(600, 8))
    check(data, data[:40], device, iterations=3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_tight_distant_groups_are_quantized_apart(gpu, monkeypatch, metric):
    monkeypatch.setattr("ferrule.ops.kmeans.assign.gpu._FEWEST_PARTITIONED_POINTS", 1)
    data = gaussian(1500, 8) + 1000 * gaussian(4, 8, seed=1)[np.arange(1500) % 4]
    check(data, data[:120], gpu, iterations=2, metric=metric)

    data[[5, 700]] = np.nan
    stream, valid = gpu.streams[0], np.isfinite(data[:, 0])
    points = points_for(stream, stream.upload(data), parse_metric(metric), np.int32([9]))
    valid[9], start = False, prepared(data[10:130], metric)
    labels = stream.download(points.assign(upload_centroids(stream, start)))
    assert len(points._partitions) >= 4 and (labels[~valid] == -1).all()
    np.testing.assert_array_equal(labels[valid], nearest(data[valid], start, metric)[0])


def test_ties_go_to_the_lower_cluster(labeller):
    random = np.random.default_rng(0)
    data, start = random.integers(0, 6, (500, 3)), random.integers(0, 3, (700, 3)) * 2
    data = np.concatenate([data, data])
    result = ferrule.kmeans(data, 700, init=start, iterations=0, device=labeller)
    np.testing.assert_array_equal(result.labels, nearest(data, start)[0])


@pytest.mark.parametrize("ratio", [1e-3, 0.4, 30, 3000, 1e5])
def test_rows_a_hair_from_a_boundary(labeller, ratio):
    """Each row is nearer one of two centroids by far less than float16 or float32 can tell."""
    random = np.random.default_rng(1)
    centroids = ratio * random.normal(size=(280, 48))
    rows = random.normal(size=(300, 48))
    for _ in range(2):
        squares = ((rows[:, None] - centroids) ** 2).sum(axis=2)
        first, second = centroids[np.argsort(squares, axis=1)[:, :2].T]
        line = (second - first) / np.linalg.norm(second - first, axis=1, keepdims=True)
        beyond = ((rows - (first + second) / 2) * line).sum(axis=1, keepdims=True)
        rows -= (beyond + 1e-9 * max(ratio, 1 / ratio) * random.choice([-1, 1], (300, 1))) * line
    rows = np.concatenate([rows, random.normal(size=(400, 48))])
    result = ferrule.kmeans(rows, 280, init=centroids, iterations=0, device=labeller)
    np.testing.assert_array_equal(result.labels, nearest(rows, centroids)[0])


@pytest.fixture(params=runnable_variants())
def variant(request, monkeypatch):
    monkeypatch.setenv("FERRULE_CPU", request.param)


@pytest.mark.parametrize("lossy", ["point", "centroids"])
def test_int8_errors_that_all_point_one_way(variant, lossy):
    """Rounding drops every 0.49, and with them the reason why the second centroid is nearer."""
    along, first = np.r_[0, np.ones(31)], np.r_[1, np.zeros(31)]
    if lossy == "point":
        point, centroids = 127 * first + 0.49 * along, np.array([-50 * along, 50.97 * along])
    else:
        point = 40 * along
        centroids = np.array([127 * first - 0.49 * along, 136.2 * first + 0.49 * along])
    rows = np.vstack([point, np.zeros((8, 32))])  # so the centre is the origin
    result = ferrule.kmeans(rows, 2, init=centroids, iterations=0, device="cpu")
    assert result.labels[0] == nearest(rows, centroids)[0][0] == 1


@pytest.mark.parametrize("apart", [0, 10, 1e4])
def test_centroids_in_several_panels(variant, apart):
    """Groups this far apart are told within by int8, by float32, and only by float64."""
    data = gaussian(2300, 20) + apart * gaussian(3, 20, seed=1)[np.arange(2300) % 3]
    data[2000:2100] = data[:100]
    result = ferrule.kmeans(data, 2100, init=data[:2100], iterations=0, device="cpu")
    expected = nearest(data[1900:], data[:2100].astype(np.float64))[0]
    np.testing.assert_array_equal(result.labels[1900:], expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_empty_clusters_take_the_farthest_rows(device, metric):
    data = gaussian(300, 5)
    start = data[[0, 0, 1, 0, 1, 2]]
    result = check(data, start, device, iterations=1, metric=metric)
    farthest = np.argsort(-nearest(data, prepared(start, metric), metric)[1])[:3]
    np.testing.assert_allclose(result.centroids[[1, 3, 4]], prepared(data[farthest], metric))
    assert len(set(check(data, start, device, iterations=6, metric=metric).labels)) == 6


def test_no_cluster_gives_up_its_last_row(device):
    lonely = 1e3 * np.arange(1, 81)[:, None]
    data = np.concatenate([lonely + 100, gaussian(50, 1)])
    result = check(data, np.concatenate([lonely, [[0], [0]]]), device, iterations=1)
    assert result.labels[:80].tolist() == list(range(80)) and 81 in result.labels


@pytest.mark.parametrize("tolerance", [0, 1e-3, 0.02])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_stops_where_the_reference_does(device, tolerance, metric):
    data = gaussian(400, 4)
    assert check(data, data[:5], device, 100, metric, tolerance).iterations < 100


def test_the_tolerance_holds_when_scatter_dwarfs_inertia(device):
    data = np.arange(400)[:, None] % 2 * 1e9 + gaussian(400, 4)
    data[7] = 1e25
    assert 2 < check(data, data[:6], device, 100, tolerance=0.005).iterations < 100
