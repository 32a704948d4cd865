"""What is particular to IVFIndex."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule import IVFIndex
from ferrule.algorithms.index import approximate
from tests.algorithms.index.kinds import checked_recall, embeddings
from tests.algorithms.reference import METRICS, assert_exact, assert_same, gaussian


@pytest.fixture(autouse=True)
def without_topping_up(monkeypatch):
    """Exact search completes short answers, and so could hide lists that find nothing."""

    def refuse(*arguments):
        pytest.fail("the lists left a query short of neighbours")

    monkeypatch.setattr(approximate, "_complete", refuse)


@pytest.mark.parametrize("queries", [3, 70])
@pytest.mark.parametrize("metric", METRICS)
def test_visiting_every_list_finds_the_exact_answer(device, metric, queries):
    data, asked = gaussian(1500, 20), gaussian(queries, 20, seed=1)
    index = IVFIndex.build(data, metric=metric, lists=40, device=device)
    assert_exact(index.search(asked, 7, probes=1000), data, asked, 7, metric)


@pytest.mark.parametrize("code_bytes", [None, 6])
def test_recall_rises_with_the_probes(device, code_bytes):
    data, queries = embeddings(3000, 60)
    index = IVFIndex.build(data, lists=40, code_bytes=code_bytes, device=device)
    one, three, twelve = (
        checked_recall(index.search(queries, probes=probes), data, queries) for probes in (1, 3, 12)
    )
    assert 0.4 < one < 0.8 < three < twelve > 0.99


@pytest.mark.parametrize(
    ("width", "code_bytes"),
    [(1, None), (1, 1), (3, 2), (17, 5), (64, 64), (100, 25), (128, 16), (600, None), (4097, None)],
)
def test_widths_and_code_sizes(device, width, code_bytes):
    data, queries = embeddings(400, 20, width, hidden=3)
    index = IVFIndex.build(data, lists=5, code_bytes=code_bytes, device=device)
    assert checked_recall(index.search(queries, 5, probes=3), data, queries) > 0.95


@pytest.mark.parametrize("code_bytes", [None, 8])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8])
def test_element_types(device, dtype, code_bytes):
    data, queries = ((10 * part).astype(dtype) for part in embeddings(600, 20))
    index = IVFIndex.build(data, lists=6, code_bytes=code_bytes, device=device)
    assert checked_recall(index.search(queries, probes=4), data, queries) > 0.95


RESHAPES = {
    "far from the origin": lambda x: 1e6 + x.astype(np.float64),
    "tiny": lambda x: 1e-30 * x,
    "huge": lambda x: 1e100 * x.astype(np.float64),
    "one long column": lambda x: x * np.float32([1e5] + [1] * (x.shape[1] - 1)),
    "tight clusters far apart": lambda x: 0.01 * x + 1000 * gaussian(4, 24)[np.arange(len(x)) % 4],
}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("reshape", RESHAPES.values(), ids=RESHAPES)
def test_rounding_does_not_cost_recall_on_awkward_data(device, reshape, metric):
    data, queries = map(reshape, embeddings(1200, 20))
    index = IVFIndex.build(data, metric=metric, lists=12, device=device)
    assert checked_recall(index.search(queries, probes=12), data, queries, metric) > 0.99


def test_one_wild_row_does_not_disturb_the_others(device):
    data, queries = (part.astype(np.float64) for part in embeddings(1200, 20))
    data[7] = 1e140
    index = IVFIndex.build(data, lists=12, device=device)
    assert checked_recall(index.search(queries, probes=6), data, queries) > 0.95


@pytest.mark.parametrize("k", [1, 100, 1024])
def test_small_and_large_k(device, k):
    data, queries = embeddings(1500, 4)
    index = IVFIndex.build(data, lists=8, device=device)
    assert_exact(index.search(queries, k, probes=8), data, queries, k, "euclidean")


def test_identical_rows_share_a_place_and_all_come_back(device):
    distinct, queries = embeddings(300, 30)
    data = distinct[np.random.default_rng(0).zipf(1.3, 3000) % 300]
    index = IVFIndex.build(data, lists=6, device=device)
    for mask in (None, np.arange(3000) % 7 == 3):
        found = index.search(queries, 12, probes=6, where=mask)
        assert_exact(found, data, queries, 12, "euclidean", mask)


@pytest.mark.parametrize("code_bytes", [None, 6])
def test_an_answer_depends_on_neither_the_run_nor_the_batch(device, code_bytes):
    data, queries = embeddings(2000, 150)
    first, second = (
        IVFIndex.build(data, lists=50, code_bytes=code_bytes, device=device) for _ in range(2)
    )
    whole = first.search(queries, probes=2)
    assert_same(whole, second.search(queries, probes=2))
    assert_same(whole, first.search(queries, probes=2, memory="300KiB"))
    np.testing.assert_array_equal(first.search(queries[9], probes=2).indices[0], whole.indices[9])


def test_a_quantized_index_keeps_its_rows_off_the_device(device):
    data, queries = embeddings(6000, 20, 384, hidden=8)
    device.synchronize()
    before = device.pool.used
    index = IVFIndex.build(data, code_bytes=48, device=device)
    found = index.search(queries, probes=10)
    device.synchronize()
    assert index.device_bytes <= data.nbytes / 8
    assert device.pool.used - before <= data.nbytes / 8
    assert checked_recall(found, data, queries) >= 0.9


def test_a_quantized_index_builds_in_less_memory_than_its_rows_take(device, monkeypatch):
    monkeypatch.setattr("ferrule.algorithms.index.rows._SHARE_OF_HOST_MEMORY", 0)  # to a file
    data, queries = embeddings(12000, 20, 64)
    data = data.astype(np.float64)
    limit = data.nbytes * 2 // 3
    index = IVFIndex.build(data, lists=16, code_bytes=8, memory=limit, device=device)
    assert checked_recall(index.search(queries, probes=5), data, queries) > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lists": 101}, "lists is 101, but 100 rows"),
        ({"lists": 0}, "lists is 0"),
        ({"code_bytes": 9}, "code_bytes is 9, but rows of width 8"),
        ({"code_bytes": 2.5}, "code_bytes is 2.5"),
        ({"seed": -1}, "seed is -1"),
        ({"memory": "10KiB"}, "The least that works is"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ferrule.InputError, match=message):
        IVFIndex.build(gaussian(100, 8), device="cpu", **arguments)


@pytest.mark.parametrize("filtered", [False, True])
def test_groups_of_identical_rows_that_tie_are_merged_by_row(device, filtered, tmp_path):
    random = np.random.default_rng(0)
    data = np.vstack([np.eye(4), 3 * np.eye(4)])[random.integers(8, size=400)]
    data = np.vstack([data, 10 + random.normal(size=(50, 4))])
    where = random.random(450) < 0.5 if filtered else np.ones(450, bool)
    lengths = np.where(where, np.linalg.norm(data, axis=1), np.inf)
    ferrule.IVFIndex.build(data, lists=2, device=device).save(tmp_path / "index")
    index = ferrule.load(tmp_path / "index", device=device)
    found = index.search(np.zeros((1, 4)), 120, probes=2, where=where if filtered else None)
    assert found.indices[0].tolist() == np.argsort(lengths, kind="stable")[:120].tolist()
