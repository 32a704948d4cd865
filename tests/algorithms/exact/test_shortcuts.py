"""The GPU's shortcuts give the general search's answer."""

import numpy as np
import pytest

import ferrule
from ferrule.ops.exact import direct, refine
from ferrule.ops.exact.merge_topk import guesses
from tests.algorithms.reference import METRICS, assert_exact, assert_same, gaussian


@pytest.fixture
def answered(monkeypatch):
    """Whether each direct search gave the answer."""
    outcomes, search = [], direct.search

    def watched(*arguments):
        outcomes.append((best := search(*arguments)) is not None)
        return best

    monkeypatch.setattr(direct, "search", watched)
    return outcomes


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("rows", "width", "k", "share"), [(3, 1, 5, 1), (4001, 37, 128, 1), (9001, 259, 10, 0.1)]
)
def test_a_direct_search_has_the_same_bits(gpu, answered, metric, rows, width, k, share):
    random = np.random.default_rng(0)
    data = gaussian(rows, width)[random.integers(rows, size=rows)]
    queries = gaussian(2, width, 1, np.float64)
    mask = None if share == 1 else random.random(rows) < share
    options = {"k": k, "metric": metric, "where": mask, "device": gpu}
    found = ferrule.knn(data, queries, **options)
    assert answered == [True]
    assert_exact(found, data, queries, k, metric, mask)
    assert_same(found, ferrule.knn(data, queries, memory="1GiB", **options))


def test_a_direct_search_leaves_out_a_query_s_own_row(gpu, answered):
    data = gaussian(41, 5)
    assert_exact(ferrule.knn(data, k=3, device=gpu), data, None, 3, "euclidean")
    assert answered == [True]


def test_too_many_finalists_go_to_the_general_search(gpu, answered):
    data, queries, mask = gaussian(70_000, 4), gaussian(1, 4, 1), np.arange(70_000) < 6000
    found = ferrule.knn(data, queries, k=128, where=mask, device=gpu)
    assert answered == [False]
    assert_exact(found, data, queries, 128, "euclidean", mask)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("value", [np.float32("nan"), np.float32("-inf"), np.float64(1e160)])
@pytest.mark.parametrize("side", [0, 1])
def test_a_direct_search_misses_no_invalid_row(gpu, metric, value, side):
    inputs = [gaussian(count, 9, dtype=value.dtype) for count in (300, 4)]
    inputs[1][:, 8] = 0
    inputs[side][2, 8] = value
    with pytest.raises(ferrule.InputError, match="ow 2"):
        ferrule.knn(*inputs, metric=metric, device=gpu)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("bold", [False, True])
@pytest.mark.parametrize("k", [4, 33])
def test_guessed_limits_lose_nothing(gpu, monkeypatch, metric, bold, k):
    data, queries = gaussian(80_001, 7), gaussian(515, 7, 1)
    counts, check = [], guesses.Guesses.wrong
    monkeypatch.setattr(
        guesses.Guesses, "wrong", lambda self: counts.append((w := check(self)).sum()) or w
    )
    if bold:
        monkeypatch.setattr("ferrule.algorithms.exact.search.safe_rank", lambda k, s: k // s or 1)
    found = ferrule.knn(data, queries, k=k, metric=metric, device=gpu)
    assert counts and (sum(counts) > (100 if k > 4 else 0) or not bold)
    assert_exact(found, data, queries, k, metric)


@pytest.mark.parametrize("precision", ["int8", "float16"])
@pytest.mark.parametrize("k", [1, 40])
def test_ties_do_not_make_a_guess_wrong(gpu, monkeypatch, precision, k):
    monkeypatch.setenv("FERRULE_SCAN_PRECISION", precision)
    data = np.tile(gaussian(250, 130), (400, 1))
    counts, check = [], guesses.Guesses.wrong
    monkeypatch.setattr(
        guesses.Guesses, "wrong", lambda self: counts.append((w := check(self)).sum()) or w
    )
    found = ferrule.knn(data, data[:600], k=k, device=gpu)
    assert counts == [0]
    assert np.array_equal(found.indices, np.arange(600)[:, None] % 250 + 250 * np.arange(k))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("width", "offset", "spread"), [(3, 0, 1), (130, 50, 1), (900, 0, 1e-30), (900, 0, 1e100)]
)
def test_rescoring_drops_no_neighbour(gpu, monkeypatch, metric, width, offset, spread):
    monkeypatch.setenv("FERRULE_SCAN_PRECISION", "int8")
    monkeypatch.setattr(refine, "_LEAST_RESCORED_BYTES", 0)
    data = offset + spread * gaussian(5001, width, dtype=np.float64)
    data[4000:] = data[:1001]
    queries = np.concatenate([data[:20], data[20:40] * 1e20, data[40:60] + data[60:80] * 1e-9])
    found = ferrule.knn(data, queries, k=25, metric=metric, memory="1GiB", device=gpu)
    assert_exact(found, data, queries, 25, metric)


def test_rescoring_drops_many_pairs(gpu, monkeypatch):
    monkeypatch.setenv("FERRULE_SCAN_PRECISION", "int8")
    rescore, shares = refine.rescore_pairs, []

    def watched(stream, rows, queries, pairs):
        rescore(stream, rows, queries, pairs)
        count = stream.download(pairs.spans)[:, 1].sum()
        shares.append((stream.download(pairs.rows)[:count] < 0).mean())

    monkeypatch.setattr(refine, "rescore_pairs", watched)
    ferrule.knn(gaussian(30_000, 768), gaussian(64, 768, 1), k=50, device=gpu)
    assert shares[0] > 0.4


@pytest.mark.parametrize("copies", [0, 30_000], ids=["fetched early", "fetched again"])
def test_a_large_answer_arrives_whole(gpu, copies):
    data = gaussian(40_000, 6)
    data[:copies] = data[0]  # these overflow the lists, and are merged after the first fetch
    queries = np.concatenate([gaussian(2999, 6, 1), data[:1]])
    found, stream = ferrule.knn(data, queries, k=70, device=gpu), gpu.stream()
    there = ferrule.knn(data, queries, k=70, stream=stream)
    assert np.array_equal(found.indices, stream.download(there.indices))
    assert np.array_equal(found.distances, stream.download(there.distances))
    last = np.linalg.norm(data.astype("f8") - queries[-1], axis=1)
    assert np.array_equal(found.indices[-1], last.argsort(kind="stable")[:70])


@pytest.mark.parametrize("kind", ["ExactIndex", "IVFIndex", "GraphIndex"])
@pytest.mark.parametrize("passing", [4, 700])
def test_an_index_reads_only_the_rows_that_a_mask_passes(gpu, kind, passing):
    data, queries = gaussian(3003, 33), gaussian(2, 33, 1)
    mask = np.random.default_rng(0).permutation(3003) < passing
    with getattr(ferrule, kind).build(data, device=gpu) as index:
        assert_exact(index.search(queries, where=mask), data, queries, 10, "euclidean", mask)
        queries[1, 2] = np.nan
        with pytest.raises(ferrule.InputError, match="ow 1"):
            index.search(queries, where=mask)


@pytest.mark.parametrize("kind", ["ExactIndex", "IVFIndex", "GraphIndex"])
def test_a_mask_that_passes_nothing_leaves_only_padding(device, kind):
    data, queries, mask = gaussian(3003, 33), gaussian(2, 33, 1), np.zeros(3003, bool)
    with getattr(ferrule, kind).build(data, device=device) as index:
        assert_exact(index.search(queries, where=mask), data, queries, 10, "euclidean", mask)


@pytest.mark.parametrize("count", [0, 1, 63, 64, 65, 1003])
@pytest.mark.parametrize("step", [1, 3])
def test_a_mask_is_packed_and_counted(count, step):
    values = np.random.default_rng(count).choice(np.uint8([0, 1, 2, 128]), step * count + 1)
    mask = values.view(bool)[1::step]
    bits, passing = direct.packed(mask)
    assert np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist() == [
        row for row in range(count) if values[1 + step * row]
    ]
    assert passing == sum(mask)


def test_a_safe_rank_is_rarely_exceeded():
    for k, stride in [(32, 4), (100, 16), (100, 64), (1000, 4)]:
        rank = guesses.safe_rank(k, stride)
        assert k / stride < rank < k
        assert np.random.default_rng(0).binomial(k, 1 / stride, 100_000).max() < rank
    assert guesses.safe_rank(100, 1) == 100
