"""Exact search under filters that depend on the query, against the same search without one."""

from functools import partial

import numpy as np
import pyarrow as pa

import ferrule
from benchmarks import gpu
from benchmarks.harness import Case, WrongAnswer, main
from benchmarks.reference import ROUNDING, ROWS_AT_ONCE, host

QUERIES, K, TENANTS, EXCLUDED, CHECKED = 10_000, 10, 1000, 20, 24
# Each with the most time that it should take, as a multiple of the unfiltered search's.
TESTS = {
    "even = query.even": (np.equal, 1.0),
    "uneven = query.uneven": (np.equal, 1.0),
    "name = query.name": (np.equal, 1.0),
    "doc != query.doc": (np.not_equal, 1.2),
    "created < query.created": (np.less, 1.3),
}


def columns_for(count: int) -> dict[str, np.ndarray]:
    """Tenants of equal size, of sizes by Zipf's law and by name; documents of 20 rows; times."""
    random, weights = np.random.default_rng(0), 1 / np.arange(1, TENANTS + 1)
    even = random.integers(0, TENANTS, count)
    return {
        "even": even,
        "uneven": random.choice(TENANTS, count, p=weights / weights.sum()),
        "name": np.array([f"tenant-{number}" for number in range(TENANTS)])[even],
        "doc": np.arange(count) // 20,
        "created": random.integers(0, 10**15, count).astype("datetime64[us]"),
    }


def table_of(vectors: np.ndarray, columns: dict[str, np.ndarray]) -> pa.Table:
    cells = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"embedding": cells, **columns})


def is_exact(distances: np.ndarray, sample: np.ndarray, mask: np.ndarray):
    """`distances` and `mask` have a line for each query of the sample."""
    allowed = np.where(mask, distances, np.inf)
    expected = np.sort(np.partition(allowed, K - 1)[:, :K])

    def check(found) -> str:
        rows, values = gpu.to_host(found.indices)[sample], gpu.to_host(found.distances)[sample]
        true = np.where(rows < 0, np.inf, np.take_along_axis(allowed, rows, 1))
        if not all(np.allclose(one, expected, ROUNDING, 0) for one in (true, values)):
            raise WrongAnswer("a neighbour or a distance differs from the masked brute force")
        return "exact"

    return check


def compare(case: Case, indexed: bool) -> None:
    gpu.require(case)
    rows = gpu.lines(case)
    picks = np.random.default_rng(1).choice(len(rows), case.size(QUERIES), replace=False)
    sample = np.linspace(0, len(picks) - 1, CHECKED).astype(np.int64)
    direct = partial(gpu.torch.cdist, compute_mode="donot_use_mm_for_euclid_dist")
    checked = rows[picks[sample]].double()
    distances = np.hstack(
        [host(direct(checked, part.double())) for part in rows.split(ROWS_AT_ONCE)]
    )

    own = columns_for(len(rows))
    data = table_of(host(rows), own)
    queries = table_of(host(rows[picks]), {name: values[picks] for name, values in own.items()})
    case.note(f"{len(rows):,} x {rows.shape[1]}, {len(picks):,} queries in a table, k={K}")
    search = partial(ferrule.knn, data, queries, device=gpu.device())
    if indexed:
        index = ferrule.ExactIndex.build(ferrule.vectors(data, keep=[*own]), device=gpu.device())
        search = partial(index.search, queries)

    def time(label: str, mask: np.ndarray, most: float, **how) -> None:
        check = is_exact(distances, sample, mask)
        seconds = case.time(
            label, gpu.on_stream(partial(search, k=K, **how)), check, role="variant"
        )
        if seconds and plain:
            case.note(f"{label}: {seconds / plain:.2f}x the time, for a target of {most}x")

    everything = np.ones(distances.shape, bool)
    unfiltered = gpu.on_stream(partial(search, k=K))
    plain = case.time("no filter", unfiltered, is_exact(distances, sample, everything))
    for test, (passes, most) in TESTS.items():
        values = own[test.split()[0]]
        time(test, passes(values, values[picks[sample], None]), most, where=test)
    nearest = search(k=EXCLUDED).indices
    np.put_along_axis(everything, nearest[sample], False, 1)
    pairs = np.stack([np.repeat(np.arange(len(picks)), EXCLUDED), nearest.ravel()], axis=1)
    time(f"exclude the nearest {EXCLUDED}", everything, 1.2, exclude=pairs)


CASES = {
    "filters/index": partial(compare, indexed=True),
    "filters/table": partial(compare, indexed=False),
}

if __name__ == "__main__":
    main(CASES)
