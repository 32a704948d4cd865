"""The adapters follow scikit-learn's conventions, and give its answers."""

import inspect
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster, decomposition, neighbors
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.estimator_checks import check_estimator

import ferrule
from ferrule.sklearn import PCA, KMeans, KNeighborsTransformer, NearestNeighbors

NAMESAKES = {
    NearestNeighbors: neighbors.NearestNeighbors,
    KNeighborsTransformer: neighbors.KNeighborsTransformer,
    KMeans: cluster.KMeans,
    PCA: decomposition.PCA,
}
ROWS, LABELS = make_blobs(200, 6, centers=4, cluster_std=2, random_state=0)
QUERIES = ROWS[:20] + 0.3


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request):
    return request.param


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("adapter", NAMESAKES)
def test_check_estimator(adapter):
    results = check_estimator(adapter(device="cpu"), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # scikit-learn's own KMeans fails these too: a weight is not a repeated row to its start.
    assert not [name for name in failed if not name.startswith("check_sample_weight_equivalence")]
    assert sum(result["status"] == "passed" for result in results) >= 35


@pytest.mark.parametrize(("adapter", "namesake"), NAMESAKES.items())
def test_arguments_and_defaults_are_scikit_learns(adapter, namesake):
    ours = list(inspect.signature(adapter).parameters)
    assert ours == [*inspect.signature(namesake).parameters, "device", "memory"]
    assert adapter().get_params().items() >= namesake().get_params().items()


@pytest.mark.parametrize("queries", [None, QUERIES], ids=["itself", "queries"])
@pytest.mark.parametrize(("metric", "radius"), [("minkowski", 4), ("cosine", 0.03)])
def test_neighbours(kind, metric, radius, queries):
    how = {"n_neighbors": 4, "metric": metric, "radius": radius}
    ours = NearestNeighbors(device=kind, **how).fit(ROWS)
    theirs = neighbors.NearestNeighbors(**how).fit(ROWS)
    close(ours.kneighbors(queries), theirs.kneighbors(queries))
    found = ours.radius_neighbors(queries)
    expected = theirs.radius_neighbors(queries, sort_results=True)
    assert [*map(list, found[1])] == [*map(list, expected[1])]
    close(np.concatenate(found[0]), np.concatenate(expected[0]))
    for name in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("connectivity", "distance"):
            graph, reference = (getattr(fit, name)(queries, mode=mode) for fit in (ours, theirs))
            assert type(graph) is type(reference)
            close(graph.toarray(), reference.toarray())


def test_a_searched_estimator_pickles_and_refits(kind):
    fitted = NearestNeighbors(device=kind).fit(ROWS)
    expected = fitted.kneighbors(QUERIES)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).kneighbors(QUERIES), expected)
    assert fitted.fit(ROWS[:5]).kneighbors(QUERIES, return_distance=False).max() == 4


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (KNeighborsTransformer(n_neighbors=200), "n_neighbors = 201"),
        (KNeighborsTransformer(mode="weights"), "'mode' parameter"),
        (KNeighborsTransformer(memory=100), "memory="),
        (KMeans(n_init=0), "'n_init' parameter"),
        (PCA(7), "n_components=7 must be between"),
    ],
)
def test_bad_arguments_are_refused(estimator, message):
    with pytest.raises(ferrule.InputError, match=message):
        estimator.set_params(device="cpu").fit(ROWS).transform(ROWS)


def test_a_bad_argument_raises_scikit_learns_error():
    with pytest.raises(InvalidParameterError, match="n_clusters"):
        KMeans("three").fit(ROWS)


WITH_ZEROS = np.vstack([ROWS, np.zeros(6)])
NOT_OURS = [
    (KNeighborsTransformer(metric="manhattan"), ROWS, {}, "metric='manhattan'"),
    (KNeighborsTransformer(metric="hamming"), ROWS, {}, "hamming"),  # not packed bits there
    (KNeighborsTransformer(p=1), ROWS, {}, "p=1"),
    (KNeighborsTransformer(metric="cosine"), WITH_ZEROS, {}, "zero"),
    (KNeighborsTransformer(), sparse.csr_matrix(ROWS), {}, "sparse input"),
    (KMeans(4, random_state=0), ROWS, {"sample_weight": LABELS + 1}, "sample_weight"),
    (KMeans(4, random_state=0), sparse.csr_matrix(ROWS), {}, "sparse input"),
    (PCA("mle"), ROWS, {}, "mle"),
    (PCA(2, random_state=0), np.tile(ROWS[:9], 400), {}, "9 rows of 2,400 features"),
]


def densely(result):
    return result.toarray() if sparse.issparse(result) else result


@pytest.mark.parametrize(("estimator", "rows", "options", "reason"), NOT_OURS)
def test_scikit_learn_does_the_rest_and_says_so_once(estimator, rows, options, reason, caplog):
    ours, how = clone(estimator), estimator.get_params()
    theirs = NAMESAKES[type(ours)](**{n: how[n] for n in how if n not in ("device", "memory")})
    expected = densely(theirs.fit(rows, **options).transform(rows.copy()))
    ours.fit(rows, **options)
    for _ in range(2):
        close(densely(ours.transform(rows.copy())), expected)
        ours = pickle.loads(pickle.dumps(ours))
    assert reason in ours.fallback_reason_
    assert [reason in record.getMessage() for record in caplog.records] == [True]
    assert ours.set_params(**type(ours)().get_params()).fit(ROWS).fallback_reason_ is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", [KNeighborsTransformer(), KMeans(4), PCA(3)])
def test_sparse_rows_after_a_dense_fit(estimator, dtype):
    fitted, queries = clone(estimator).fit(ROWS.astype(dtype)), QUERIES.astype(dtype)
    methods = [getattr(fitted, n) for n in ("transform", "predict") if hasattr(fitted, n)]
    expected = [densely(method(queries)) for method in methods]
    assert fitted.fallback_reason_ is None
    for method, answer in zip(methods, expected, strict=True):
        close(densely(method(sparse.csr_matrix(queries))), answer)
    assert fitted.fallback_reason_ == "sparse input"


@pytest.mark.gpu
@pytest.mark.parametrize(("estimator", "rows", "options", "reason"), NOT_OURS[:-1])
def test_a_gpu_asked_for_by_name_refuses_instead(estimator, rows, options, reason):
    with pytest.raises(ferrule.InputError, match=reason):
        clone(estimator).set_params(device="cuda").fit(rows, **options).transform(rows)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_the_transformers_graph(kind, mode):
    ours = KNeighborsTransformer(mode=mode, device=kind).fit_transform(ROWS)
    theirs = neighbors.KNeighborsTransformer(mode=mode).fit_transform(ROWS)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    close(ours.data, theirs.data)


def test_kmeans_from_the_same_start(kind):
    ours = KMeans(4, init=ROWS[:4], tol=0, device=kind).fit(ROWS)
    theirs = cluster.KMeans(4, init=ROWS[:4], tol=0).fit(ROWS)
    for name in ("labels_", "cluster_centers_", "inertia_"):
        close(getattr(ours, name), getattr(theirs, name))
    for name in ("predict", "transform", "score"):
        close(getattr(ours, name)(QUERIES), getattr(theirs, name)(QUERIES))


def test_kmeans_keeps_the_best_of_its_starts():
    starts = [ROWS[LABELS == 0][:4], ROWS[np.unique(LABELS, return_index=True)[1]], ROWS[:4] + 50]
    how = {"max_iter": 1, "device": "cpu"}
    inertias = [KMeans(4, init=start, **how).fit(ROWS).inertia_ for start in starts]
    coming = iter(starts)
    best = KMeans(4, init=lambda *_, **__: next(coming), n_init=3, **how).fit(ROWS)
    assert best.inertia_ == inertias[1] < min(inertias[0], inertias[2])


@pytest.mark.parametrize(("components", "whiten"), [(None, False), (2, True), (0.8, False)])
def test_pca(kind, components, whiten):
    ours = PCA(components, whiten=whiten, device=kind).fit(ROWS)
    theirs = decomposition.PCA(components, whiten=whiten).fit(ROWS)
    for name in vars(theirs):
        if name.endswith("_") and not name.startswith("_"):
            close(getattr(ours, name), getattr(theirs, name))
    close(ours.score_samples(QUERIES), theirs.score_samples(QUERIES))
    close(ours.get_covariance(), theirs.get_covariance())
    assert ours.fallback_reason_ is None
    points = theirs.transform(QUERIES)
    np.testing.assert_allclose(ours.transform(QUERIES), points, atol=1e-4)
    np.testing.assert_allclose(
        ours.inverse_transform(points), theirs.inverse_transform(points), atol=1e-4
    )


def test_a_pipeline_of_data_frames():
    frame = pytest.importorskip("pandas").DataFrame(ROWS, columns=list("abcdef"))
    steps = StandardScaler(), PCA(3, device="cpu"), KMeans(2, random_state=0, device="cpu")
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    assert list(clone(pipeline).fit_transform(frame)) == ["kmeans0", "kmeans1"]


def test_changing_the_fitted_rows_changes_no_answer():
    rows = ROWS.copy()
    ours, theirs = NearestNeighbors().fit(rows), neighbors.NearestNeighbors().fit(ROWS)
    ours.kneighbors(QUERIES)
    rows[:] = rows[::-1] * 2
    for queries in (QUERIES, None):
        np.testing.assert_array_equal(ours.kneighbors(queries)[1], theirs.kneighbors(queries)[1])
    found, expected = (one.radius_neighbors_graph(QUERIES, 5).toarray() for one in (ours, theirs))
    np.testing.assert_array_equal(found, expected)
