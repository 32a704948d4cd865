"""The calls as users see them: sources, results, errors and indexes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import ferrule
from tests.algorithms.reference import assert_exact, assert_same, gaussian

TABLE = pa.table(
    {"name": ["007", "b", "c"], "year": [1, 2, 3], "v": [[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]]}
)


def test_the_table_has_ids_and_no_padding(device, tmp_path):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    source = ferrule.vectors(tmp_path / "t.parquet", id="name")
    found = ferrule.knn(source, k=5, where=pc.field("year") != 2, device=device)
    assert pa.table(found).to_pydict() == {
        "query": [0, 1, 1, 2],
        "rank": [1, 1, 2, 1],
        "neighbor": [2, 0, 2, 0],
        "distance": [10, 5, 5, 10],
        "query_id": ["007", "b", "b", "c"],
        "neighbor_id": ["c", "007", "c", "007"],
    }
    assert repr(found) == "<Neighbors: 3 queries x 5, euclidean>"


def test_inner_product_has_scores_largest_first(device):
    found = ferrule.knn(TABLE, np.array([1, 0]), k=2, metric="dot", device=device).to_arrow()
    assert found.to_pydict() == {
        "query": [0, 0], "rank": [1, 2], "neighbor": [2, 1], "score": [6, 3]
    }  # fmt: skip


def test_with_a_stream_inputs_and_results_stay_on_the_device(device):
    data, queries = gaussian(700, 12), gaussian(9, 12, seed=1)
    with device.stream() as stream:
        for k in (4, 800):
            found = ferrule.knn(stream.upload(data), stream.upload(queries), k=k, stream=stream)
            assert isinstance(found.indices, ferrule.Array)
            found.indices, found.distances = map(stream.download, (found.indices, found.distances))
            assert_exact(found, data, queries, k, "euclidean")


@pytest.mark.gpu
def test_gpu_tensors_are_searched_where_they_are():
    torch = pytest.importorskip("torch")
    data = gaussian(50_000, 256)
    tensor, budget = torch.from_numpy(data).cuda(), ferrule.Budget("1GiB")
    assert_exact(ferrule.knn(tensor, tensor[:9]), data, data[:9], 10, "euclidean")
    assert_exact(
        ferrule.knn(tensor[:, ::2], data[:3, ::2]), data[:, ::2], data[:3, ::2], 10, "euclidean"
    )
    with ferrule.Device("cuda") as device, device.stream(budget=budget) as stream:
        ferrule.knn(tensor, tensor[:9], stream=stream)
    assert budget.peak < data.nbytes


@pytest.mark.parametrize(
    ("value", "metric", "cause"),
    [
        (np.nan, "euclidean", "holds a NaN"),
        (-np.inf, "inner_product", "holds an infinity"),
        (0, "cosine", "is all zeros"),
        (1e200, "euclidean", "is longer than 1e150"),
        (1e-200, "cosine", "is shorter than 1e-145"),
    ],
)
def test_invalid_rows_are_named_or_skipped(device, value, metric, cause):
    good = gaussian(600, 5, dtype=np.float64)
    bad, valid = good.copy(), ~np.isin(np.arange(600), [301, 580])
    bad[~valid] = value
    for inputs in ((bad, good[:3]), (good, bad), (bad,)):
        with pytest.raises(ferrule.InputError, match=f"row 301 {cause}.*skip"):
            ferrule.knn(*inputs, metric=metric, device=device)
    with pytest.warns(UserWarning, match="skipped 2 invalid rows") as notices:
        found = ferrule.knn(ferrule.vectors(bad, invalid="skip"), metric=metric, device=device)
    assert [notice.filename for notice in notices] == [__file__]
    expected = ferrule.knn(good, metric=metric, where=valid, device=device)
    assert (found.indices[~valid] == -1).all()
    np.testing.assert_array_equal(found.indices[valid], expected.indices[valid])


def test_the_first_invalid_row_is_named_whatever_its_kind(device):
    for rows, message in (
        ([[1.0, 2.0], [np.nan, 1.0], None], "row 1 holds a NaN"),
        ([[1.0, 2.0], None, [np.nan, 1.0]], "row 1 is null"),
    ):
        with pytest.raises(ferrule.InputError, match=message):
            ferrule.knn(pa.array(rows), device=device)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k is 0"),
        ({"k": 2.5}, "k is 2.5"),
        ({"metric": "manhattan"}, "unknown metric 'manhattan'.*cosine"),
        ({"queries": np.ones((2, 3))}, "width 3.*width 2"),
        ({"where": [True]}, "3 rows"),
        ({"memory": "lots"}, "lots"),
        ({"stream": 0}, "ferrule.Stream"),
        ({"device": 0}, "device is 0"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.knn(TABLE, **options)


def test_a_missing_card_is_an_error_and_never_a_cpu_run():
    with pytest.raises(ferrule.UnavailableError):
        ferrule.knn(TABLE, device="cuda:63")


def test_a_stream_of_another_device_is_refused():
    with ferrule.Device("cpu") as one, ferrule.Device("cpu") as other:
        with pytest.raises(ferrule.OwnershipError):
            ferrule.knn(TABLE, device=one, stream=other.stream())
        with pytest.raises(ferrule.OwnershipError):
            ferrule.ExactIndex.build(TABLE, device=one).search(TABLE, 1, stream=other.stream())


def test_progress_reaches_the_total(device, capsys):
    reports = []
    ferrule.knn(gaussian(50, 3), device=device, progress=lambda *report: reports.append(report))
    assert reports[-1] == ("Searching", 50, 50)
    ferrule.knn(gaussian(50, 3), device=device, progress=True)
    assert "Searching" in capsys.readouterr().err


def test_an_index_owns_its_rows_and_closes(device):
    data, queries = gaussian(900, 10), gaussian(5, 10, seed=1)
    source = data.copy()
    with ferrule.ExactIndex.build(source, metric="cosine", device=device) as index:
        source[:] = 1
        assert_exact(index.search(queries, 4), data, queries, 4, "cosine")
    with pytest.raises(ferrule.ClosedError):
        index.search(queries, 4)


def test_an_index_never_returns_a_skipped_row(device):
    source = ferrule.vectors(pa.array([[1.0], None, [np.nan], [5.0]]), invalid="skip")
    with pytest.warns(UserWarning, match="skipped 2"):
        index = ferrule.ExactIndex.build(source, device=device)
    for where in (None, np.ones(4, bool)):
        assert index.search(np.zeros(1), 3, where=where).indices.tolist() == [[0, 3, -1]]


def test_an_index_names_or_skips_an_invalid_query(device):
    index, queries = ferrule.ExactIndex.build(TABLE, device=device), np.array([[6, 8], [np.nan, 0]])
    with pytest.raises(ferrule.InputError, match="row 1 holds a NaN"):
        index.search(queries, 1)
    with pytest.warns(UserWarning, match="skipped 1 invalid row "):
        found = index.search(ferrule.vectors(queries, invalid="skip"), 1)
    assert found.indices.tolist() == [[2], [-1]]


def test_threads_share_an_index(device):
    data, queries = gaussian(3000, 16), gaussian(64, 16, seed=1)
    index = ferrule.ExactIndex.build(data, device=device)
    expected = index.search(queries, 5)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index.search(queries, 5), range(12)):
            assert_same(found, expected)
