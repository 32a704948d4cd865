"""Searches under a memory limit."""

import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from tests.algorithms.reference import assert_exact, assert_same, gaussian


def least_memory(call):
    with pytest.raises(ferrule.InputError, match="too little") as refusal:
        call(1000)
    return re.search(r"least that works is (\w+)", str(refusal.value))[1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_data_three_times_the_limit(device, metric):
    data, queries = gaussian(48_000, 64), gaussian(30, 64, seed=1)
    budget = ferrule.Budget("1GiB")
    with device.stream(budget=budget) as stream:
        limit = data.nbytes // 3
        found = ferrule.knn(data, queries, metric=metric, memory=limit, stream=stream)
        assert budget.peak <= limit + found.indices.nbytes + found.distances.nbytes
        whole = ferrule.knn(data, queries, metric=metric, device=device)
        assert found.to_arrow() == whole.to_arrow()
    assert_exact(whole, data, queries, 10, metric)


def test_the_least_memory_that_is_named_works(device):
    data, queries = gaussian(1400, 40), gaussian(5, 40, seed=1)

    def search(memory):
        return ferrule.knn(data, queries, metric="cosine", memory=memory, device=device)

    assert_same(search(least_memory(search)), search(None))


def test_a_self_search_streams_rows_and_queries_from_a_file(device, tmp_path):
    data = np.tile(gaussian(400, 24), 64)[np.arange(600) % 400]
    rows = [None if row in (0, 255, 256, 500) else data[row] for row in range(600)]
    path = tmp_path / "rows.parquet"
    pq.write_table(
        pa.table({"v": pa.array(rows, pa.list_(pa.float32()))}), path, row_group_size=190
    )
    source, mask = ferrule.vectors(path, invalid="skip"), np.arange(600) % 5 > 0
    calls = [
        lambda memory: ferrule.knn(source, k=3, where=mask, memory=memory, device=device),
        lambda memory: ferrule.within(source, radius=36, memory=memory, device=device),
        lambda memory: ferrule.duplicates(source, similarity=0.6, memory=memory, device=device),
    ]
    for call in calls:
        limit = ferrule.runtime.parse_bytes(least_memory(call)) + 2_500_000
        with pytest.warns(UserWarning, match="skipped 4 invalid rows"):
            tight, roomy = call(limit).to_arrow(), call(None).to_arrow()
        assert tight == roomy and len(tight) > 100


def test_ties_in_the_least_memory(device):
    data = np.ones((10_000, 4), np.float32)

    def search(memory):
        return ferrule.knn(data, data[:9], k=4, memory=memory, device=device)

    least = ferrule.runtime.parse_bytes(least_memory(search))
    for memory in (least + 50_000, 12 * least):
        assert (search(memory).indices == np.arange(4)).all()


def test_a_budget_on_the_stream_is_planned_for(device):
    data, queries = gaussian(30_000, 64), gaussian(5, 64, seed=1)
    with device.stream(budget=ferrule.Budget("3MiB")) as stream:
        found = ferrule.knn(data, queries, stream=stream).to_arrow()
    assert found == ferrule.knn(data, queries, device=device).to_arrow()


def test_a_large_self_search_within_a_gibibyte(gpu):
    data = gaussian(100_000, 32)
    result = ferrule.knn(data, memory="1GiB", device=gpu)
    assert_same(result, ferrule.knn(data, device=gpu))
    alone = ferrule.knn(data, data[-20:], k=11, device=gpu)
    assert_exact(alone, data, data[-20:], 11, "euclidean")
    np.testing.assert_array_equal(result.indices[-20:], alone.indices[:, 1:])


def test_working_memory_is_bounded_without_a_limit(device):
    """A matrix of all distances would take 1.6 GB on the CPU, and 160 GB on a GPU."""
    count, most = (200_000, 2 << 30) if device.kind == "cuda" else (20_000, 512 << 20)
    data, budget = gaussian(count, 8), ferrule.Budget("1TiB")
    tracemalloc.start()
    try:
        with device.stream(budget=budget) as stream:
            ferrule.knn(data, k=20, stream=stream)
        temporaries = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert budget.peak + temporaries < most


def test_a_result_that_cannot_fit_is_refused(device):
    with pytest.raises(ferrule.OutOfMemoryError, match="Lower k"):
        ferrule.knn(gaussian(1000, 2), k=10**12, device=device)


def test_an_index_stays_within_its_limit_or_is_refused(device):
    data = gaussian(4000, 64)

    def build(memory):
        return ferrule.ExactIndex.build(data, memory=memory, device=device)

    with build(least_memory(build)) as index:
        assert_exact(index.search(data[:9], 5), data, data[:9], 5, "euclidean")
