"""A few MiB on the CPU: the same answers, within the limit, for little more work."""

import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.algorithms.exact import cpu_search, radius
from ferrule.algorithms.exact.pruning import planner
from ferrule.core import loader
from ferrule.ops.exact.quantize.cpu import Tiles
from ferrule.ops.exact.scan.cpu import Scanner
from ferrule.tables.table import TableSource
from tests.algorithms.pruned import ALWAYS, clustered, set_speeds
from tests.algorithms.reference import assert_exact, assert_same, gaussian

CPU = {"device": "cpu"}


@pytest.fixture
def calls(monkeypatch):
    """How often each step ran that is repeated when memory is short."""
    counts = Counter()

    def count(owner, name, label):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: counts.update([label]) or step(*a, **k))

    count(TableSource, "batches", "reads")
    count(Tiles, "_fill", "pieces")
    count(Scanner, "steps", "blocks")
    count(cpu_search, "centre_and_scale", "centres")
    monkeypatch.setenv("FERRULE_THREADS", "1")
    return counts


def table_of(rows, **columns):
    return pa.table({"v": pa.array(list(rows), pa.list_(pa.float32())), **columns})


def written(table, folder):
    pq.write_table(table, path := folder / "rows.parquet")
    return path


@pytest.mark.parametrize("from_file", [False, True])
def test_pieces_are_large_and_share_their_fixed_costs(from_file, calls, tmp_path):
    queries, rows = np.split(gaussian(8500, 768), [500])
    source = written(table_of(rows), tmp_path) if from_file else rows
    found = ferrule.knn(source, queries, k=100, memory="2MiB", **CPU)
    assert calls["reads"] == from_file and calls["centres"] <= 3
    assert 4 < calls["pieces"] <= 12 and calls["blocks"] <= 4 * calls["pieces"]
    assert_same(found, ferrule.knn(rows, queries, k=100, **CPU))


@pytest.mark.parametrize("threads", ["1", "16"])
@pytest.mark.parametrize(("width", "k"), [(64, 10), (768, 100)])
def test_all_that_a_search_allocates_is_within_the_limit(width, k, threads, monkeypatch):
    monkeypatch.setenv("FERRULE_THREADS", threads)
    queries, rows = np.split(gaussian(16_000_000 // width, width), [300])
    ferrule.knn(rows[:3000], queries, memory="1MiB", **CPU)  # imports, and starts the threads
    tracemalloc.start()
    try:
        found = ferrule.knn(rows, queries, k=k, memory="2MiB", **CPU)
        peak = tracemalloc.get_traced_memory()[1] - found.indices.nbytes - found.distances.nbytes
    finally:
        tracemalloc.stop()
    python_objects = 150_000
    assert 1 << 20 < peak < (2 << 20) + python_objects


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_a_mask_and_exclusions_hold_in_every_piece(metric):
    queries, rows = np.split(gaussian(30_040, 32), [40])
    mask = np.arange(30_000) // 1000 % 7 < 3
    best = ferrule.knn(rows, queries, k=6, metric=metric, where=mask, **CPU)
    assert_exact(best, rows, queries, 6, metric, mask)
    first = np.stack([np.arange(40), best.indices[:, 0]], axis=1)
    how = {"metric": metric, "where": mask, "exclude": first, "memory": "150KiB"}
    found = ferrule.knn(rows, queries, k=5, **how, **CPU)
    np.testing.assert_array_equal(found.indices, best.indices[:, 1:])
    np.testing.assert_array_equal(found.distances, best.distances[:, 1:])


def test_neighbours_on_both_sides_of_every_edge_are_found_once():
    rows = np.arange(9000, dtype=np.float32)[:, None] * np.ones(16, np.float32)
    found = ferrule.within(rows, radius=5, memory="120KiB", **CPU).to_arrow()
    assert found["query"].to_pylist() == list(range(8999))
    assert found["neighbor"].to_pylist() == list(range(1, 9000))


@pytest.mark.parametrize("batch_rows", [7, 1100])
def test_invalid_rows_keep_their_numbers_in_batches_of_any_size(batch_rows, monkeypatch):
    monkeypatch.setattr(loader, "BATCH_BYTES", 200_000)
    rows = list(gaussian(5000, 32))
    rows[2900], rows[3100], rows[4999] = rows[0] * np.nan, None, rows[0][:3]
    table = pa.Table.from_batches(table_of(rows).to_batches(batch_rows))
    for start, named in ((0, "row 2900 .*NaN"), (2901, "row 199 is null")):
        with pytest.raises(ferrule.InputError, match=named):
            ferrule.knn(table[start:], rows[0], memory="100KiB", **CPU)
    source, found = ferrule.vectors(table, invalid="skip"), []
    for memory in ("150KiB", None):
        with pytest.warns(UserWarning, match="skipped 3 invalid rows"):
            found.append(ferrule.knn(source, k=2, memory=memory, **CPU))
    assert_same(*found)


def test_an_invalid_query_is_refused_after_one_piece(calls):
    queries, rows = np.split(gaussian(20_020, 32), [20])
    queries[11, 0] = np.inf
    with pytest.raises(ferrule.InputError, match="row 11 "):
        ferrule.knn(rows, queries, memory="150KiB", **CPU)
    assert calls["pieces"] == 1


def test_progress_rises_to_the_number_of_queries():
    rows, seen = gaussian(6000, 32), []
    ferrule.within(rows, radius=3, memory="150KiB", progress=lambda *at: seen.append(at), **CPU)
    done = [done for stage, done, _ in seen if stage == "Searching"]
    assert done == sorted(done) and len(set(done)) > 4 and done[-1] == 6000


@pytest.mark.parametrize("where", [None, "side != query.side"])
@pytest.mark.parametrize("prefer", [None, "max:score"])
def test_duplicates_read_a_file_a_few_times(prefer, where, calls, tmp_path):
    numbers = np.random.default_rng(0).permutation(4000)
    table = table_of(clustered(4000, 128, spread=0.6), score=numbers, side=numbers % 3)
    path, how = written(table, tmp_path), {"prefer": prefer, "where": where, **CPU}
    found = ferrule.duplicates(path, memory="400KiB", **how).to_arrow()
    assert calls["reads"] <= 3
    assert len(found) > 300 and found == ferrule.duplicates(path, **how).to_arrow()


def test_ranked_rows_with_too_many_pairs_go_in_batches(monkeypatch):
    table = table_of(clustered(2000, 64), score=np.random.default_rng(0).permutation(2000))
    expected = ferrule.duplicates(table, prefer="max:score", **CPU).to_arrow()
    monkeypatch.setattr(radius.plain, "MOST_PAIRS", 5000)
    tried, one_pass = [], radius.RadiusJoin._in_one_pass
    monkeypatch.setattr(
        radius.RadiusJoin, "_in_one_pass", lambda *a: tried.append(one_pass(*a)) or tried[-1]
    )
    found = ferrule.duplicates(table, prefer="max:score", memory="400KiB", **CPU).to_arrow()
    assert tried == [None] and found == expected


@pytest.mark.parametrize("memory", [None, "400KiB"])
@pytest.mark.parametrize("prefer", [None, "max:score"])
def test_duplicates_ignore_a_null_row_that_the_mask_leaves_out(prefer, memory):
    rows, mask = list(clustered(2000, 64, spread=0.6)), np.arange(2000) != 5
    how = {"prefer": prefer, "where": mask, **CPU}
    expected = ferrule.duplicates(table_of(rows, score=np.arange(2000)), **how).to_arrow()
    rows[5] = None
    found = ferrule.duplicates(table_of(rows, score=np.arange(2000)), memory=memory, **how)
    assert found.to_arrow() == expected


@pytest.mark.parametrize(("memory", "trains"), [("1MiB", False), ("16MiB", True)])
def test_no_lists_are_made_where_a_file_would_be_decoded_for_each_few(
    memory, trains, monkeypatch, tmp_path
):
    set_speeds(monkeypatch, ALWAYS._replace(reread=8000))
    tried = []
    monkeypatch.setattr(planner, "partition_for", lambda *given: tried.append(given))
    ferrule.duplicates(written(table_of(gaussian(6000, 128)), tmp_path), memory=memory, **CPU)
    assert bool(tried) == trains


@pytest.mark.parametrize("dtype", ["float16", ">f4", "float64", "int8"])
def test_any_stored_type_is_searched_in_batches(dtype, tmp_path):
    rows = (20 * gaussian(4000, 24)).astype(dtype)
    np.save(path := tmp_path / "rows.npy", rows)
    expected = ferrule.knn(rows, k=2, **CPU)
    for source in (path, np.asfortranarray(rows)):
        assert_same(ferrule.knn(source, k=2, memory="120KiB", **CPU), expected)
