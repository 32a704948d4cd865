"""Searches on a cluster give the local answer, bit for bit."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import ferrule
import ferrule.dask
from ferrule.dask.shards import edges_for
from tests.algorithms.bits import assert_nearest, differing, random_bits
from tests.dask.support import ROWS, WIDTH, same_table, sample, write_files

QUERIES = sample()[::9] + np.float32(0.01)


def both(call, client, *inputs, device="cpu", **how):
    """The cluster's result, after comparing it and its warnings with the local call's."""
    with warnings.catch_warnings(record=True) as local:
        warnings.simplefilter("always", UserWarning)
        expected = getattr(ferrule, call)(*inputs, device=device, **how)
    with warnings.catch_warnings(record=True) as remote:
        warnings.simplefilter("always", UserWarning)
        found = getattr(ferrule.dask, call)(client, *inputs, device=device, **how)
    same_table(found, expected)
    assert repr(found) == repr(expected)
    told = [
        [str(w.message) for w in log if w.category is not ResourceWarning]
        for log in (remote, local)
    ]
    assert told[0] == told[1]
    if call == "knn":
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_array_equal(found.distances, expected.distances)
    return found


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("queries", [None, QUERIES], ids=["itself", "queries"])
def test_knn_equals_the_local_result(client, files, kind, metric, queries):
    both("knn", client, ferrule.vectors(files, id="name"), queries, metric=metric, device=kind)


def test_row_numbers_run_through_all_files(client, files):
    found = ferrule.dask.knn(client, ferrule.vectors(files, id="name"), QUERIES, k=7, device="cpu")
    squares = ((QUERIES[:, None].astype(float) - sample()) ** 2).sum(axis=2)
    expected = np.argsort(squares, axis=1, kind="stable")[:, :7]
    np.testing.assert_array_equal(found.indices, expected)
    assert found.to_arrow()["neighbor_id"].to_pylist() == [f"doc-{n}" for n in expected.ravel()]


@pytest.mark.parametrize("k", [3, 100])
def test_many_shards_and_blocks(client, files, small_tasks, k):
    queries = pa.table({"key": np.arange(30) * 2, "vector": list(QUERIES[:30])})
    docs = ferrule.vectors(files, id="name")
    both("knn", client, docs, ferrule.vectors(queries, id="key"), k=k, metric="dot")


def test_many_shards_against_themselves(client, files, monkeypatch):
    monkeypatch.setattr("ferrule.dask.shards.SHARD_BYTES", 6000)
    both("knn", client, ferrule.vectors(files, id="name"), k=4)


@pytest.mark.parametrize(
    "where",
    [pc.field("year") >= 2020, np.isin(np.arange(ROWS), [3, 200, 599])],
    ids=["test", "mask"],
)
def test_filters(client, files, where):
    both("knn", client, files, QUERIES, where=where)
    both("knn", client, files, where=where)


def test_more_neighbours_than_rows_one_query_and_none(client, files):
    assert (both("knn", client, files, QUERIES[0], k=ROWS + 5).indices[0, ROWS:] == -1).all()
    nothing = ferrule.dask.knn(client, files, np.empty((0, WIDTH)), k=3, device="cpu")
    assert nothing.indices.shape == (0, 3)


def test_workers_read_parquet_queries_and_relative_paths(client, files, monkeypatch):
    monkeypatch.chdir(files)
    both("knn", client, "*.parquet", ferrule.vectors("3.parquet", id="name"))


def test_files_that_differ_are_read_as_one_table(client, tmp_path):
    """Partition folders, a column that one file lacks, and types that widen in a later file."""
    rows = sample()
    tables = {
        "lang=de": {"key": np.arange(300, dtype=np.int32), "v": list(rows[:300])},
        "lang=fr": {"key": np.arange(300) + 2**40, "v": list(rows[300:] / np.float64(3))},
    }
    tables["lang=fr"]["good"] = np.arange(300) % 2 == 0
    for name, columns in tables.items():
        (tmp_path / name).mkdir()
        pq.write_table(pa.table(columns), tmp_path / name / "0.parquet")
    where = (pc.field("lang") == "de") | pc.field("good")
    both("knn", client, ferrule.vectors(tmp_path, id="key"), QUERIES, where=where)


def test_a_memory_limit_holds_on_each_worker(client, files, kind):
    with pytest.raises(ferrule.InputError, match="memory=1KiB is too little") as refusal:
        ferrule.dask.knn(client, files, QUERIES, memory=1024, device=kind)
    least = ferrule.runtime.parse_bytes(str(refusal.value).split()[-1].rstrip("."))
    both("knn", client, files, QUERIES, memory=2 * least, device=kind)


@pytest.mark.gpu
def test_queries_on_a_gpu(client, files):
    queries = ferrule.core.devices.default_device("cuda").streams[0].upload(QUERIES)
    both("knn", client, files, queries, device="cuda")


@pytest.mark.parametrize("queries", [None, QUERIES], ids=["itself", "queries"])
def test_workers_write_the_result(client, files, tmp_path, queries):
    docs = ferrule.vectors(files, id="name")
    folder = ferrule.dask.knn(client, docs, queries, device="cpu", output=tmp_path / "hits")
    assert list(tmp_path.iterdir()) == [folder]
    expected = ferrule.knn(docs, queries, device="cpu").to_arrow()
    assert pq.read_table(folder).to_pydict() == expected.to_pydict()
    with pytest.raises(ferrule.InputError, match="it exists"):
        ferrule.dask.knn(client, docs, queries, device="cpu", output=folder)


@pytest.mark.parametrize("similarity", [0.8, 0.95, 1.0])
def test_duplicates_equal_the_local_result(client, files, kind, similarity):
    docs = ferrule.vectors(files, id="name")
    found = both("duplicates", client, docs, similarity=similarity, device=kind).to_arrow()
    copies = found.filter(
        pc.field("group_row") == found["group_row"][found["row"].index(5).as_py()]
    )
    assert {5, 7, 8, 140, 300, 301, 599} <= set(copies["row"].to_pylist())


def test_duplicates_over_many_shards(client, files, small_tasks):
    both("duplicates", client, files)


def test_no_duplicates(client, tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "v": [[1.0, 0], [0, 1.0]]}), tmp_path / "a.parquet")
    docs = ferrule.vectors(tmp_path / "a.parquet", id="id")
    found = ferrule.dask.duplicates(client, docs, device="cpu").to_arrow()
    assert len(found) == 0
    assert found.schema == ferrule.duplicates(docs, device="cpu").to_arrow().schema


def test_skipped_rows_keep_all_numbers_and_give_one_warning(client, tmp_path, kind):
    rows = list(sample())
    rows[0], rows[131], rows[400], rows[401] = None, rows[1][:3], rows[1] * 0, rows[1] * 0
    rows[598] = rows[1] * np.nan
    docs = ferrule.vectors(write_files(tmp_path / "docs", rows), invalid="skip")
    queries = ferrule.vectors([rows[9], rows[400], rows[10]], invalid="skip")
    both("duplicates", client, docs, device=kind)
    both("knn", client, docs, metric="cosine", device=kind)
    both("knn", client, docs, queries, metric="cosine", device=kind)


def test_progress_counts_the_tasks(client, files):
    seen = []
    ferrule.dask.knn(client, files, QUERIES, device="cpu", progress=lambda *now: seen.append(now))
    assert seen == [("Searching", 1, 2), ("Searching", 2, 2)]


def test_cuts_prefer_row_groups_but_do_not_need_them():
    assert edges_for(100, 4, [0, 22, 56, 90]) == [0, 22, 56, 75, 100]
    assert edges_for(2, 4) == [0, 1, 2]
    assert edges_for(0, 4) == [0, 0]


@pytest.mark.parametrize("alone", [True, False])
def test_filters_that_depend_on_the_query_equal_the_local_result(client, files, kind, alone):
    data, count = ferrule.vectors(files, id="name"), ROWS if alone else len(QUERIES)
    queries = None if alone else {"year": np.arange(count) % 8 + 2015, "e": list(QUERIES)}
    known = ferrule.knn(data, queries, k=3, device="cpu")
    where = ["year != query.year", "year > 2015"]
    found = both("knn", client, data, queries, where=where, exclude=known, device=kind)
    assert not (found.indices[:, :, None] == known.indices[:, None]).any()
    assert (found.indices % 7 != (np.arange(count) % (7 if alone else 8))[:, None]).all()


def test_packed_bits(client, tmp_path):
    bits = random_bits(500, 3, 1)
    cells = pa.array([row.tobytes() for row in bits], pa.binary(3))
    pq.write_table(pa.table({"bits": cells}), tmp_path / "bits.parquet", row_group_size=100)
    found = both("knn", client, tmp_path / "bits.parquet", bits[:40], metric="hamming")
    assert_nearest(found, differing(bits[:40], bits), 10)
