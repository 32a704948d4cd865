"""A filter that depends on the query gives the answer of each query under its own mask."""

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from tests.algorithms.filtering import SIGNS, mask_of, table
from tests.algorithms.reference import METRICS, all_distances, assert_exact, assert_same, gaussian

# Filters are the same code on every instruction set, and in both portable main loops.
GPU_SCANS = {
    "native-int8": ("", "int8"),
    "native-float16": ("", "float16"),
    "portable": ("portable", "int8"),
}
SCANS = [pytest.param(scan, id=name, marks=pytest.mark.gpu) for name, scan in GPU_SCANS.items()]
pytestmark = pytest.mark.parametrize(
    "scanner", [pytest.param(None, id="cpu"), *SCANS], indirect=True
)


def some_keys(random, count, distinct):
    keys = np.minimum(random.zipf(1.3, count), distinct) if distinct % 2 else None
    keys = random.integers(0, distinct, count) if keys is None else keys
    return np.ma.array(keys, mask=random.random(count) < random.choice([0, 0.05]))


def random_search(seed, most_rows, most_queries):
    """Rows, queries or None, their tables, `where`, `exclude` and the mask that those mean."""
    random = np.random.default_rng(seed)
    count, width = int(random.integers(1, most_rows)), int(random.choice([2, 9, 33]))
    rows = random.integers(1, 4, (count, width)) if seed % 3 == 0 else gaussian(count, width, seed)
    alone = seed % 5 == 0
    rows = rows[:most_queries] if alone else rows
    queries = rows if alone else rows[random.integers(0, count, random.integers(1, most_queries))]
    mask, where, own, asked = np.ones((len(queries), len(rows)), bool), [], {}, {}
    for name in "abc"[: random.integers(0 if seed % 2 else 1, 4)]:
        distinct, sign = int(random.choice([2, 7, 300, 10**9])), random.choice(list(SIGNS))
        keys = some_keys(random, len(rows), distinct)
        values = keys if alone else some_keys(random, len(queries), distinct)
        mask &= mask_of(keys, sign, values)
        where.append(f"{name} {sign} query.{name}")
        own[name] = pa.array(keys).cast(random.choice(["int32", "uint64", "float64"]))
        asked[name] = pa.array(values)
    exclude = None
    if seed % 2:
        nearest = all_distances(rows, queries, "euclidean").argsort(axis=1)[:, :12]
        query, rank = np.nonzero(random.random(nearest.shape) < 0.5)
        exclude = random.permutation(np.stack([query, nearest[query, rank]], axis=1))
        mask[exclude[:, 0], exclude[:, 1]] = False
    tables = table(rows, **own), None if alone else table(queries, **asked)
    return rows, None if alone else queries, tables, where, exclude, mask


@pytest.mark.parametrize("seed", range(16))
def test_knn_equals_a_search_of_each_query_under_its_mask(scanner, seed):
    rows, queries, tables, where, exclude, mask = random_search(seed, 9000, 200)
    k, metric = (1, 10, 40)[seed % 3], METRICS[seed % 4]
    how = {"k": k, "metric": metric, "where": where, "exclude": exclude, "device": scanner}
    found = ferrule.knn(*tables, **how)
    assert_exact(found, rows, queries, k, metric, mask)
    assert_same(ferrule.knn(*tables, **how, memory="1200KiB"), found)


@pytest.mark.parametrize("seed", range(0, 12, 2))
def test_within_finds_the_pairs_that_pass(scanner, seed):
    rows, queries, tables, where, _, mask = random_search(seed, 9000, 200)
    distances = all_distances(rows, rows if queries is None else queries, "euclidean")
    radius = np.quantile(distances, 0.01) + 1e-7
    expected = mask & (distances <= radius)
    found = ferrule.within(*tables, radius=radius, where=where, device=scanner).to_arrow()
    pairs = zip(found["query"].to_pylist(), found["neighbor"].to_pylist(), strict=True)
    expected = np.triu(expected, 1) if queries is None else expected
    assert sorted(pairs) == list(map(tuple, np.argwhere(expected).tolist()))


@pytest.mark.parametrize("sign", ["=", "!=", "<", ">="])
def test_many_queries_in_stages_against_rows_in_classes(scanner, sign):
    random = np.random.default_rng(1)
    rows, queries = gaussian(21_013, 8), gaussian(531, 8, 1)
    rows[::997] = np.nan
    own, asked = (np.minimum(random.zipf(1.2, len(side)), 5000) for side in (rows, queries))
    chosen = random.random(len(rows)) < 0.9
    data = ferrule.vectors(table(rows, key=own, chosen=chosen), invalid="skip")
    with pytest.warns(ferrule.SkippedRowsWarning):
        where = [f"key {sign} query.key", "chosen = true"]
        found = ferrule.knn(data, table(queries, key=asked), k=3, where=where, device=scanner)
    mask = mask_of(own, sign, asked) & chosen & ~np.isnan(rows[:, 0])
    assert_exact(found, rows, queries, 3, "euclidean", mask)


@pytest.mark.parametrize("how", ["where", "exclude"])
def test_the_nearest_thousands_of_rows_may_all_fail(scanner, how):
    doc = np.arange(12_000) % 2
    rows = gaussian(len(doc), 4) + np.float32(50) * doc[:, None].astype(np.float32)
    mask = doc != doc[:20, None]
    given = {"where": "doc != query.doc"} if how == "where" else {"exclude": np.argwhere(~mask)}
    data = table(rows, doc=doc)
    found = ferrule.knn(data, data[:20], k=5, **given, device=scanner)
    assert_exact(found, rows, rows[:20], 5, "euclidean", mask)


@pytest.mark.parametrize("sign", ["!=", ">"])
def test_identical_rows_with_different_keys_are_not_interchangeable(scanner, sign, monkeypatch):
    monkeypatch.setattr("ferrule.ops.exact.scan.rescan_pairs", lambda *_: 0)
    rows, queries = np.ones((30_000, 3), np.float32), gaussian(24, 3)
    own, asked = np.arange(len(rows)) // 50, np.arange(len(queries)) % 3 * 7
    exclude = [(0, row) for row in range(50, 400)]
    mask = mask_of(own, sign, asked)
    mask[0, 50:400] = False
    found = ferrule.knn(
        table(rows, key=own), table(queries, key=asked), k=4, where=f"key {sign} query.key",
        exclude=exclude, device=scanner,
    )  # fmt: skip
    assert_exact(found, rows, queries, 4, "euclidean", mask)


@pytest.mark.sanitize
def test_ragged_rows_in_classes_with_excluded_pairs(scanner):
    rows, queries = gaussian(4201, 5), gaussian(131, 5, 1)
    own, asked = np.arange(len(rows)) % 7, np.arange(len(queries)) % 9
    mask = mask_of(own, "<", asked)
    exclude = np.argwhere(mask)[::3]
    mask[*exclude.T] = False
    tables = table(rows, key=own), table(queries, key=asked)
    found = ferrule.knn(*tables, k=3, where="key < query.key", exclude=exclude, device=scanner)
    assert_exact(found, rows, queries, 3, "euclidean", mask)
