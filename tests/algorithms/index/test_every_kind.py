"""The promises that hold for every kind of index."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ferrule
from ferrule.errors import SkippedRowsWarning
from tests.algorithms.index.kinds import approximate_kinds, checked_recall, embeddings, every_kind
from tests.algorithms.reference import METRICS, all_distances, assert_exact, assert_same


@every_kind
@pytest.mark.parametrize("metric", METRICS)
def test_true_distances_under_every_metric(device, kind, metric):
    data, queries = embeddings(1000, 20)
    found = kind.build(data, device, metric=metric).search(queries, 8, **kind.knob)
    assert checked_recall(found, data, queries, metric) > 0.9


@every_kind
def test_a_filter_returns_all_it_can_and_nothing_it_excludes(device, kind):
    data, queries = embeddings(2000, 6)
    data[1000:1400] = data[:400]
    index, rows = kind.build(data, device), np.arange(len(data))
    distances = all_distances(data, queries, "euclidean")[0]
    masks = {
        "half": rows % 2 == 1,
        "later identical rows": (rows >= 1000) & (rows < 1400),
        "far from the query": distances > np.quantile(distances, 0.9),
        "three": np.isin(rows, [5, 700, 1005]),
        "the farthest": rows == distances.argmax(),
        "none": rows < 0,
    }
    for name, mask in masks.items():
        found = index.search(queries, 10, where=mask, **kind.knob)
        least = 1 if mask.sum() <= 10 else 0.8 if name == "half" else 0.5
        assert checked_recall(found, data, queries, mask=mask) >= least, name
        assert_exact(index.search(queries, 10, where=mask), data, queries, 10, "euclidean", mask)


@every_kind
@pytest.mark.parametrize("k", [500, 1200, 1300])
def test_a_k_near_or_above_the_number_of_rows(device, kind, k):
    data, queries = embeddings(1200, 2)
    found = kind.build(data, device).search(queries, k, **kind.knob)
    assert checked_recall(found, data, queries) >= (1 if k >= len(data) else 0.7)


@every_kind
@pytest.mark.parametrize("rows", [0, 1, 3, 300])
def test_rows_that_are_few_or_all_the_same(device, kind, rows, tmp_path):
    data, queries = np.ones((rows, 8), np.float32), np.eye(2, 8, dtype=np.float32)
    kind.build(data, device).save(tmp_path / "index")
    index = ferrule.load(tmp_path / "index", device=device)
    assert_exact(index.search(queries, 5, **kind.knob), data, queries, 5, "euclidean")
    assert index.search(queries[:0], 5, **kind.knob).indices.shape == (0, 5)


@every_kind
def test_skipped_rows_keep_their_numbers_and_ids_come_back(device, kind):
    data, queries = embeddings(700, 5)
    data[0], data[3, 2] = 0, np.nan
    cells = [None if row == 650 else vector for row, vector in enumerate(data)]
    table = pa.table({"name": [f"doc {row}" for row in range(700)], "vector": cells})
    with pytest.raises(ferrule.InputError, match="row 0 is all zeros"):
        kind.build(table, device, metric="cosine")
    with pytest.warns(SkippedRowsWarning, match="3 invalid rows"):
        index = kind.build(
            ferrule.vectors(table, id="name", invalid="skip"), device, metric="cosine"
        )

    data[[0, 3]], valid = 1, ~np.isin(np.arange(700), [0, 3, 650])
    queries[0] = data[650]
    found = index.search(queries, 6, **kind.knob)
    assert checked_recall(found, data, queries, "cosine", valid) > 0.9
    lines = found.to_arrow()
    assert lines["neighbor_id"].to_pylist() == [f"doc {row}" for row in found.indices.ravel()]
    only_skipped = index.search(queries, 6, where=~valid, **kind.knob)
    assert (only_skipped.indices == -1).all() and len(index) == 700


@every_kind
def test_invalid_queries_are_named_or_skipped(device, kind):
    data, queries = embeddings(600, 5)
    index = kind.build(data, device)
    good = index.search(queries, 4, **kind.knob)
    queries[1, 3] = np.inf
    with pytest.raises(ferrule.InputError, match="row 1 holds an infinity"):
        index.search(queries, 4, **kind.knob)
    cells = pa.array([*queries[:3], None, queries[4]])
    with pytest.warns(SkippedRowsWarning, match="2 invalid rows"):
        found = index.search(ferrule.vectors(cells, invalid="skip"), 4, **kind.knob)
    assert (found.indices[[1, 3]] == -1).all() and (found.distances[[1, 3]] == np.inf).all()
    np.testing.assert_array_equal(found.indices[::2], good.indices[::2])


@every_kind
def test_an_index_owns_its_rows(device, kind):
    data, queries = embeddings(600, 5)
    stream = device.streams[0]
    on_host, on_device = data.copy(), stream.upload(data)
    indexes = kind.build(on_host, device), kind.build(on_device, device)
    on_host[:] = 0
    stream.copy(on_device, on_host)
    for index in indexes:
        assert checked_recall(index.search(queries, **kind.knob), data, queries) > 0.9


@every_kind
@pytest.mark.parametrize("coded", [False, True])
def test_an_index_owns_its_ids(kind, coded):
    data, ids = embeddings(300, 0)[0], np.arange(300) * 10
    column = pa.DictionaryArray.from_arrays(np.arange(300), ids) if coded else ids
    index = kind.build(ferrule.vectors(pa.table({"id": column, "v": list(data)}), id="id"), "cpu")
    ids[:] = -1
    assert index.search(data[5], 1).to_arrow()["neighbor_id"].to_pylist() == [50]


@every_kind
def test_no_queries_need_no_width(device, kind):
    index = kind.build(embeddings(300, 0)[0], device)
    for nothing in ([], pa.array([], pa.list_(pa.float32()))):
        found = index.search(nothing, 3, **kind.knob)
        assert found.indices.shape == found.distances.shape == (0, 3)
        assert found.to_arrow().num_rows == 0


@every_kind
def test_a_stream_gets_arrays_on_the_device(device, kind):
    data, queries = embeddings(600, 5)
    with device.stream() as stream:
        index = kind.build(data, device, stream=stream)
        found = index.search(stream.upload(queries), 4, stream=stream, **kind.knob)
        expected = index.search(queries, 4, **kind.knob)
        np.testing.assert_array_equal(stream.download(found.indices), expected.indices)
        np.testing.assert_array_equal(stream.download(found.distances), expected.distances)


@every_kind
def test_threads_search_one_index_at_once(device, kind):
    data, queries = embeddings(1000, 48)
    index = kind.build(data, device)

    def search(turn):
        where = np.arange(1000) % 3 != 0 if turn % 2 else None
        return index.search(queries[turn : turn + 1 + turn % 5], where=where, **kind.knob)

    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(search, range(24)))
    for turn, found in enumerate(together):
        assert_same(found, search(turn))


@every_kind
def test_closing_frees_the_memory_and_refuses_further_use(device, kind, tmp_path):
    data, queries = embeddings(600, 1)
    with kind.build(data, device) as index:
        assert f"{kind.class_name}: 600 rows x 24, euclidean" in repr(index)
        assert index.device_bytes > 0
        with pytest.raises(TypeError, match="index.save"):
            pickle.dumps(index)
    device.synchronize()
    assert device.pool.used == index.device_bytes == 0 and "closed" in repr(index)
    for use in (lambda: index.search(queries), lambda: index.save(tmp_path / "index")):
        with pytest.raises(ferrule.ClosedError, match="this index is closed"):
            use()


@every_kind
def test_the_least_memory_that_a_refusal_names_is_enough(device, kind):
    data, queries = embeddings(3000, 40)
    with pytest.raises(ferrule.InputError, match="The least that works is") as refusal:
        kind.build(data, device, memory="20KiB")
    index = kind.build(data, device, memory=str(refusal.value).split()[-1].rstrip("."))
    assert checked_recall(index.search(queries, memory="8MiB", **kind.knob), data, queries) > 0.7


@every_kind
def test_bad_searches(kind):
    data, queries = embeddings(100, 1)
    index = kind.build(data, "cpu")
    for arguments, message in [
        ({"queries": queries[:, :5]}, "have width 5"),
        ({"k": 0}, "k is 0"),
        ({"where": np.ones(99, bool)}, "99 entries, but the index has 100 rows"),
        ({"where": pc.field("year") > 2020}, "Pass a boolean mask"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            index.search(**{"queries": queries} | arguments)


@approximate_kinds
def test_bad_efforts(kind):
    data, queries = embeddings(100, 1)
    index, (knob,) = kind.build(data, "cpu"), kind.knob
    for arguments, message in [
        ({"recall": 95}, "above 0 and at most 1"),
        ({"recall": float("nan")}, "finite number"),
        ({knob: 0}, f"{knob} is 0"),
        ({knob: 4, "recall": 0.9}, "not both"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            index.search(queries, **arguments)


@every_kind
def test_named_dimensions_of_queries_are_matched_by_name(kind, tmp_path):
    data, queries = embeddings(300, 4, width=6)
    kind.build(pa.table(list(data.T), names=list("uvwxyz")), "cpu").save(tmp_path / "index")
    backwards = pa.table(list(queries.T[::-1]), names=list("zyxwvu"))
    found = ferrule.load(tmp_path / "index", device="cpu").search(backwards)
    assert_exact(found, data, queries, 10, "euclidean")


@approximate_kinds
def test_a_large_answer_on_a_stream_is_completed_too(device, kind):
    data, queries = embeddings(2000, 45)
    index, mask = kind.build(data, device), np.arange(2000) % 20 == 0
    with device.stream() as stream:
        for where in (None, mask):
            found = index.search(queries, 100, where=where, stream=stream, **kind.knob)
            found.indices, found.distances = map(stream.download, (found.indices, found.distances))
            assert checked_recall(found, data, queries, mask=where) > 0.7


@every_kind
def test_a_bad_query_is_refused_even_if_no_row_passes(device, kind):
    data, queries = embeddings(300, 3)
    queries[1, 0], nothing = np.nan, np.zeros(300, bool)
    with kind.build(data, device) as index, pytest.raises(ferrule.InputError, match=r"row 1 .*NaN"):
        index.search(queries, where=nothing)
