"""What is particular to the graph index."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule import GraphIndex, InputError
from ferrule.ops.graph import beam_search, cpu_neighbours, plan
from tests.algorithms.index.kinds import checked_recall, embeddings
from tests.algorithms.reference import METRICS, assert_exact, assert_same, gaussian


def build(data, device, degree=8, **arguments):
    return GraphIndex.build(data, degree=degree, device=device, **arguments)


@pytest.mark.parametrize("metric", METRICS)
def test_a_beam_as_wide_as_the_graph_finds_the_exact_answer(device, metric):
    data, queries = embeddings(400, 5)
    data[300:] = data[:25].repeat(4, axis=0)
    index, mask = build(data, device, metric=metric), np.arange(400) % 3 > 0
    assert_exact(index.search(queries, 20, beam=10**9), data, queries, 20, metric)
    assert_exact(index.search(queries, 20, beam=400, where=mask), data, queries, 20, metric, mask)


def test_recall_rises_with_the_beam(device):
    data, queries = embeddings(2000, 40, hidden=16)
    index = build(data, device)
    low, middle, high = (
        checked_recall(index.search(queries, beam=beam), data, queries) for beam in (1, 40, 300)
    )
    assert 0.5 < low < middle < high and high > 0.99


@pytest.mark.parametrize(("width", "degree"), [(1, 4), (3, 5), (129, 33), (300, 128), (1537, 8)])
def test_widths_and_degrees(device, width, degree):
    data, queries = embeddings(300, 10, width)
    result = build(data, device, degree).search(queries, 5, beam=32)
    assert checked_recall(result, data, queries) > 0.95


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8])
def test_rows_and_queries_of_different_types(device, dtype):
    data, queries = (10 * part for part in embeddings(400, 10))
    data = data.clip(-127, 127).astype(dtype)
    assert checked_recall(build(data, device).search(queries, beam=48), data, queries) > 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize(("factor", "offset"), [(0.01, 1000), (1e-30, 0), (1e30, 0), (1e140, 0)])
def test_an_offset_or_a_scale_costs_no_recall(device, metric, factor, offset):
    data, queries = (part.astype(np.float64) * factor + offset for part in embeddings(500, 10))
    result = build(data, device, 16, metric=metric).search(queries, beam=48)
    assert checked_recall(result, data, queries, metric) > 0.95


def test_wild_rows_and_queries_do_not_disturb_the_others(device):
    data, queries = embeddings(500, 10)
    data[7], data[8], queries[0] = 1e30, -1e8, 1e30
    result = build(data, device).search(queries, beam=48)
    assert checked_recall(result, data, queries) > 0.95


def test_crowds_of_identical_rows_do_not_trap_a_walk(device):
    data, queries = embeddings(600, 30)
    data = np.random.default_rng(0).permutation(np.vstack([data, data[:20].repeat(100, axis=0)]))
    assert checked_recall(build(data, device).search(queries, 150, beam=1), data, queries) > 0.99


def test_rows_of_equally_distant_nodes_come_in_row_order(device):
    data = np.float32([[1, 0], [0, 1], [-1, 0], [0, 2]])[np.arange(200) * 7 % 11 % 4]
    index, origin = build(data, device), np.zeros((1, 2), np.float32)
    for k, mask in (7, None), (170, None), (45, np.arange(200) % 3 == 1):
        result = index.search(origin, k, beam=8, where=mask)
        assert_exact(result, data, origin, k, "euclidean", mask)


def test_rows_that_the_codes_cannot_tell_apart_are_all_measured(device):
    data, _ = embeddings(600, 0)
    data[:60] = data[0] + 1e-5 * gaussian(60, 24)
    queries = data[:1] + 1e-5 * gaussian(5, 24, seed=1)
    result = build(data, device, 32).search(queries, 3, beam=64)
    assert_exact(result, data, queries, 3, "euclidean")


def test_every_one_of_many_separate_clusters_is_found(device):
    centres = 10 * gaussian(200, 24)
    data = centres.repeat(10, axis=0) + gaussian(2000, 24, seed=1)
    result = build(data, device, 4).search(centres, 1, beam=16)
    assert (result.indices[:, 0] // 10 == np.arange(200)).all()


def test_an_answer_depends_on_neither_the_run_nor_the_batch(device, monkeypatch):
    data, queries = embeddings(1000, 70, hidden=16)
    index = build(data, device)
    whole = index.search(queries, beam=12)
    assert checked_recall(whole, data, queries) < 1
    assert_same(build(data, device).search(queries, beam=12), whole)
    assert (build(data, device, seed=1).search(queries, beam=12).indices != whole.indices).any()
    np.testing.assert_array_equal(index.search(queries[69], beam=12).indices, whole.indices[69:])
    monkeypatch.setattr(plan, "threads_for", lambda *_: 64)
    monkeypatch.setattr(plan, "table_bits", lambda *_: 2)
    assert_same(index.search(queries, beam=12), whole)


def test_a_gpu_walks_as_the_cpu_does(gpu, tmp_path):
    data, queries = embeddings(1000, 70, width=200, hidden=16)
    index = build(data, gpu)
    index.save(tmp_path / "graph")
    found = ferrule.load(tmp_path / "graph", device="cpu").search(queries, beam=12)
    # Each device has its own centre, so a few near ties fall the other way.
    assert (found.indices == index.search(queries, beam=12).indices).all(axis=1).mean() > 0.8


def test_calibration_can_hide_a_row_unless_another_is_identical(device):
    data, _ = embeddings(300, 0)
    data[299] = data[1]
    main, stream = build(data, device)._open("search").main, device.streams[0]
    rows, graph = main.rows, main.structure
    queries, hidden = stream.upload(data[:2]), stream.upload(np.int32([0, 1]))
    best = beam_search(stream, graph, rows.on_device, rows.lengths, queries, 2, 32, None, hidden)
    found = stream.download(best.rows).tolist()
    assert found == [ferrule.knn(data, k=2, device="cpu").indices[0].tolist(), [1, 299]]


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_the_cpu_links_a_large_graph_cell_by_cell(metric, monkeypatch):
    monkeypatch.setattr(cpu_neighbours, "_CELL_NODES", 16)
    data, queries = embeddings(3000, 50, hidden=8)
    reports = []
    index = build(data, "cpu", 16, metric=metric, progress=lambda *report: reports.append(report))
    assert len(reports) > 4 and reports[-1] == ("Linking", 3000, 3000)
    assert checked_recall(index.search(queries, beam=32), data, queries, metric) > 0.97


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"degree": 3}, "degree is 3, but must be from 4 to 128"),
        ({"degree": 129}, "degree is 129"),
        ({"degree": 8.0}, "whole number"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(InputError, match=message):
        GraphIndex.build(gaussian(10, 2), device="cpu", **arguments)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_sketches_of_the_entries_lead_to_separate_clusters(metric, monkeypatch):
    monkeypatch.setattr("ferrule.ops.graph.cpu._CACHED_BYTES", 0)
    centres = 10 * gaussian(400, 300)
    centres[:, :200] = 0  # so the first elements alone would not do
    data = centres.repeat(10, axis=0) + gaussian(4000, 300, seed=1)
    index = build(data[:2000], "cpu", 4, metric=metric)
    index.add(data[2000:3000])
    for own in index, build(data, "cpu", 4, metric=metric):
        graph, clusters = own._open("search").main.structure, len(own) // 10
        assert graph.entry_sketches.codes.shape == (len(graph.entries), 128)
        result = own.search(centres[:clusters], 1, beam=16)
        assert (result.indices[:, 0] // 10 == np.arange(clusters)).all()
