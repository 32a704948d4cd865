"""Data that int8 cannot separate takes the cheapest wider path, and the answer stays exact."""

import numpy as np
import pytest

import ferrule
from ferrule.ops.exact.quantize.cpu import row_bytes
from ferrule.ops.exact.scan import cpu, cpu_plan
from ferrule.ops.exact.scan.cpu import Scanner
from ferrule.ops.native import cpu_kernels
from tests.algorithms.reference import assert_exact, gaussian

ROWS, QUERIES, WIDTH = 12_000, 96, 24
NOISE = gaussian(ROWS + QUERIES, WIDTH, dtype=np.float64)


def among(count, step=1):
    return NOISE[np.arange(len(NOISE)) // step % count]


def farthest_first():
    """The queries huddle around the origin."""
    rows = NOISE[np.argsort(-np.linalg.norm(NOISE[:ROWS], axis=1))]
    return np.concatenate([rows, NOISE[ROWS:] / 100])


AWKWARD = {
    "one-long-column": lambda: NOISE + 3000 * np.sign(NOISE[:, :1]) * (np.arange(WIDTH) == 5),
    "loose-clusters": lambda: 100 * among(6) + NOISE,
    "tight-clusters": lambda: 1e6 * among(4) + NOISE,
    "nested-clusters": lambda: 1e8 * among(2) + 1e4 * among(2, step=2) + NOISE,
    "half-identical": lambda: np.where(np.arange(len(NOISE))[:, None] % 2, NOISE, NOISE[0]),
    "farthest-first": farthest_first,
}


@pytest.fixture
def refined(monkeypatch):
    """How many pairs each scan refined."""
    counts, steps = [], Scanner.steps

    def counting(self, *arguments):
        before = self.struct.refined
        yield from steps(self, *arguments)
        counts.append(self.struct.refined - before)

    monkeypatch.setattr(Scanner, "steps", counting)
    monkeypatch.setenv("FERRULE_THREADS", "1")
    return counts


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("name", AWKWARD)
def test_few_pairs_are_refined(name, metric, refined):
    data, queries = np.split(AWKWARD[name](), [ROWS])
    found = ferrule.knn(data, queries, k=3, metric=metric, device="cpu")
    assert_exact(found, data, queries, 3, metric)
    assert 0 < sum(refined) < ROWS * QUERIES / 8


@pytest.mark.parametrize("memory", [None, "700KiB"])
@pytest.mark.parametrize("name", ["one-long-column", "tight-clusters", "nested-clusters"])
def test_a_radius_search_finds_each_pair_once(name, memory):
    data, queries = np.split(AWKWARD[name](), [ROWS])
    near = np.stack([np.linalg.norm(data - query, axis=1) <= 4.5 for query in queries])
    found = ferrule.within(data, queries, radius=4.5, memory=memory, device="cpu").to_arrow()
    pairs = sorted(zip(found["query"].to_pylist(), found["neighbor"].to_pylist(), strict=True))
    assert len(pairs) > 100 and pairs == list(map(tuple, np.argwhere(near).tolist()))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("caution", [-2.0, -300.0])
@pytest.mark.parametrize(("k", "memory"), [(1, None), (40, None), (7, "700KiB")])
def test_a_guess_that_is_too_bold_is_searched_again(monkeypatch, metric, caution, k, memory):
    misjudged, scan_once = [], Scanner._pass

    def counting(self, *arguments):
        yield from scan_once(self, *arguments)
        misjudged.extend(map(len, self.misjudged))

    monkeypatch.setattr(Scanner, "_pass", counting)
    monkeypatch.setattr(cpu, "CAUTION", caution)
    data, queries = np.split(NOISE, [ROWS])
    found = ferrule.knn(data, queries, k=k, metric=metric, memory=memory, device="cpu")
    assert_exact(found, data, queries, k, metric)
    assert sum(misjudged) > QUERIES / 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_guesses_leave_little_more_than_k_rows_to_refine(metric, refined):
    data, queries = np.split(NOISE, [ROWS])
    ferrule.knn(data, queries, k=100, metric=metric, device="cpu")
    assert 100 * QUERIES <= sum(refined) < 170 * QUERIES


@pytest.mark.parametrize("width", [1, 17, 4097])
@pytest.mark.parametrize("k", [0, 1, 1000])
def test_the_plan_allows_for_a_scans_memory(width, k):
    shape = cpu_plan.Shape(1, width, row_bytes(width, "int16"), k)
    for count in (1, 7, 500):
        assert cpu_kernels().scan_bytes(width, 2, count, k) <= cpu_plan.bytes_for(shape, count)


def test_little_memory_makes_small_batches_that_a_thread_takes_together():
    shape = cpu_plan.Shape(4000, 128, 128, 10)
    assert cpu_plan.divide(shape, 2000, 16, 64 << 20).threads == 16
    work = cpu_plan.divide(shape, 2000, 16, 200_000)
    assert work.size >= 6 and work.block >= 8 * work.size and work.parts == 1
    assert work.threads > 1 and work.threads * cpu_plan.bytes_for(shape, work.size) <= 200_000
