"""The Hamming distance, against a count over the unpacked bits."""

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.ops.exact import direct
from ferrule.ops.exact.direct import cpu as direct_on_cpu
from ferrule.ops.exact.quantize import cpu as quantize_on_cpu
from ferrule.ops.native import runnable_variants
from tests.algorithms.bits import assert_nearest, differing, random_bits

# On either side of a word, of each length of line, of a byte's sum and of the wider subwarp.
WIDTHS = [1, 3, 8, 16, 32, 33, 48, 64, 65, 96, 127, 128, 130, 300, 900]


@pytest.fixture
def scanned(monkeypatch):
    """Even a small search goes through the scan."""
    monkeypatch.setattr(direct, "MOST_ELEMENTS", 0)
    monkeypatch.setattr(direct_on_cpu, "MOST_ELEMENTS", 0)


def knn(data, queries=None, **how):
    return ferrule.knn(data, queries, metric="hamming", **how)


@pytest.mark.parametrize("width", WIDTHS)
def test_every_way_to_search_at_every_width(device, width, scanned):
    data, queries = random_bits(1301, width, 1), random_bits(139, width, 2)
    expected = differing(queries, data)
    assert_nearest(knn(data, queries, k=7, device=device), expected, 7)
    assert_nearest(knn(data, queries[:3], k=40, device=device), expected[:3], 40)
    with ferrule.ExactIndex.build(data, metric="hamming", device=device) as index:
        for count in (1, 7, 20, 139):
            assert_nearest(index.search(queries[:count], 5), expected[:count], 5)
    found = ferrule.pairwise(queries, data, metric="hamming", device=device)
    assert found.dtype == np.float64 and np.array_equal(found, expected)


@pytest.mark.parametrize("width", [5, 48, 96, 190, 260])
@pytest.mark.parametrize("scan", ["portable", "portable-turing"])
def test_the_other_main_loops(gpu, scan, width, scanned, monkeypatch):
    monkeypatch.setenv("FERRULE_SCAN", scan)
    data, queries = random_bits(700, width, 1), random_bits(130, width, 2)
    assert_nearest(knn(data, queries, device=gpu), differing(queries, data), 10)


@pytest.mark.parametrize("variant", runnable_variants())
def test_every_instruction_set(variant, scanned, monkeypatch):
    monkeypatch.setenv("FERRULE_CPU", variant)
    monkeypatch.setattr(quantize_on_cpu, "counts_by_lane", lambda _: False)
    for width in WIDTHS:
        data, queries = random_bits(333, width, 1), random_bits(13, width, 2)
        assert_nearest(knn(data, queries, k=333, device="cpu"), differing(queries, data), 333)


@pytest.mark.parametrize("k", [1, 10, 100])
@pytest.mark.parametrize("kind", ["one byte", "identical", "equally far", "clusters"])
def test_ties_go_to_the_lower_row(device, kind, k, scanned):
    rng, rows = np.random.default_rng(3), 20_000
    data, queries = random_bits(rows, 1 if kind == "one byte" else 16, 4), None
    if kind == "identical":
        data[:] = data[5]
    elif kind == "equally far":
        data = np.packbits(rng.permuted(np.tile(np.arange(128) < 9, (rows, 1)), axis=1), axis=1)
        queries = np.zeros((20, 16), np.uint8)
    elif kind == "clusters":
        data = data[rng.integers(0, 5, rows)] ^ np.packbits(rng.random((rows, 128)) < 0.01, axis=1)
    queries = data[-150:] if queries is None else queries
    expected = differing(queries, data)
    assert_nearest(knn(data, queries, k=k, device=device), expected, k)
    with ferrule.ExactIndex.build(data, metric="hamming", device=device) as index:
        assert_nearest(index.search(queries[:2], k), expected[:2], k)


def test_many_rows_and_queries_take_several_stages(device):
    data, queries = random_bits(70_001, 8, 1), random_bits(600, 8, 2)
    expected = differing(queries[::20], data)
    for k in (3, 64):
        found = knn(data, queries, k=k, device=device)
        assert np.array_equal(found.indices[::20], np.argsort(expected, 1, kind="stable")[:, :k])


def test_the_widest_rows(device, scanned):
    data = random_bits(7, 65_536, 1)
    assert_nearest(knn(data, data[:6], k=7, device=device), differing(data[:6], data), 7)


@pytest.mark.parametrize("types", ["bb", "bB", "Bb"])
def test_int8_holds_the_same_bits(device, types):
    data, queries = random_bits(900, 13, 1), random_bits(300, 13, 2)
    expected = differing(queries, data)
    data, queries = data.view(types[0]), queries.view(types[1])
    assert_nearest(knn(data, queries, device=device), expected, 10)
    assert_nearest(knn(data, queries[:2], device=device), expected[:2], 10)
    assert np.array_equal(
        ferrule.pairwise(queries, data, metric="hamming", device=device), expected
    )


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_filters_and_a_memory_limit(device, memory):
    data, groups = random_bits(9000, 24, 1), np.arange(9000) * 7 % 3
    table = pa.table({"bits": pa.FixedSizeListArray.from_arrays(data.ravel(), 24), "g": groups})
    expected = differing(data[:200], data)
    excluded = np.stack([np.arange(200)] * 2, axis=1)
    expected[excluded[:, 0], excluded[:, 1]] = np.inf
    expected[groups[:200, None] != groups] = np.inf
    how = {"where": "g = query.g", "exclude": excluded, "memory": memory}
    assert_nearest(knn(table, table[:200], device=device, **how), expected, 10)


@pytest.mark.parametrize(("rows", "k"), [(600, 450), (100, 4)])
def test_rows_against_themselves_under_a_mask(device, rows, k):
    data = random_bits(rows, 2, 1)
    expected = differing(data, data)
    np.fill_diagonal(expected, np.inf)
    expected[:, 1::3] = np.inf
    assert_nearest(knn(data, k=k, where=np.arange(rows) % 3 != 1, device=device), expected, k)


@pytest.mark.parametrize("radius", [0, 2.9, 11, 1e300])
@pytest.mark.parametrize("alone", [False, True])
def test_within(device, alone, radius):
    data = random_bits(400, 4, 1)
    queries = data if alone else random_bits(150, 4, 2)
    expected = differing(queries, data)
    query, row = np.nonzero(np.triu(expected <= radius, 1) if alone else expected <= radius)
    order = np.lexsort((row, expected[query, row], query))
    how = {"radius": radius, "metric": "hamming", "device": device}
    found = ferrule.within(data, None if alone else queries, **how).to_arrow()
    assert found["query"].to_pylist() == query[order].tolist() != []
    assert found["neighbor"].to_pylist() == row[order].tolist()
    assert found["distance"].to_pylist() == expected[query, row][order].tolist()


def test_pairwise_in_blocks_with_a_skipped_row(device):
    data = random_bits(300, 9, 1)
    expected = differing(data, data)
    expected[77], expected[:, 77] = np.nan, np.nan
    cells = pa.array(
        [None if at == 77 else row for at, row in enumerate(data)], pa.list_(pa.uint8())
    )
    source = ferrule.vectors(cells, invalid="skip")
    with pytest.warns(ferrule.SkippedRowsWarning):
        found = ferrule.pairwise(source, metric="hamming", device=device, memory="100kB")
    assert np.array_equal(found, expected, equal_nan=True)


def test_an_index_needs_little_more_than_two_copies_of_the_bits(device):
    data = np.random.default_rng(0).integers(0, 256, (30_000, 128), np.uint8)
    with ferrule.ExactIndex.build(data, metric="hamming", device=device, memory="11MB") as index:
        assert index.device_bytes < 2.25 * data.nbytes
        assert index.search(data[[7, 29_999]], 1).indices.tolist() == [[7], [29_999]]
