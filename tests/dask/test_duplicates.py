"""Duplicates on a cluster: the rules, the routing of rows, and crowds."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
import ferrule.dask
from ferrule.algorithms.duplicates.grouping import Grouping
from ferrule.ops.duplicates import CpuLists, GpuLists
from tests.algorithms.pruned import ALWAYS, clustered
from tests.dask.support import same_table, sample


def compare(client, data, **options):
    """Returns the stages that ran."""
    stages = {}
    found = ferrule.dask.duplicates(
        client, data, progress=lambda a, *b: stages.update({a: b}), **options
    )
    local = ferrule.duplicates(data, **options)
    same_table(found, local)
    np.testing.assert_array_equal(found.keep, local.keep)
    return stages


def set_speeds_here(speeds):
    before, CpuLists.SPEEDS, GpuLists.SPEEDS = (CpuLists.SPEEDS, GpuLists.SPEEDS), *speeds
    return before


def set_regions_per_memory(count, dask_worker):
    """None makes a region 500 rows of 64 bytes."""
    module = ferrule.dask.routing
    before = module._REGIONS_PER_MEMORY
    module._REGIONS_PER_MEMORY = count or dask_worker.memory_manager.memory_limit // 32_000
    return before


@pytest.fixture
def routing(client):
    """Workers skip pairs on inputs of any size."""
    before = client.run(set_speeds_here, (ALWAYS, ALWAYS))
    yield
    client.run(set_speeds_here, next(iter(before.values())))


def written(path, rows):
    numbers = np.arange(len(rows))
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    table = pa.table({"rank": numbers * 7919 % 1009, "site": numbers % 3, "vector": vectors})
    pq.write_table(table, path / "docs.parquet", row_group_size=2500)
    return path / "docs.parquet"


def bytes_moved(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


@pytest.mark.parametrize(
    "options",
    [
        {"prefer": "max:year"},
        {"where": ["year != query.year", "year > 2015"]},
        {"where": "year = query.year", "prefer": "min:name", "similarity": 0.9},
        {"against": sample()[::7]},
    ],
    ids=["prefer", "unequal", "equal", "against"],
)
def test_the_rules_give_the_local_result(client, files, kind, options):
    compare(client, ferrule.vectors(files, id="name", keep=["year"]), device=kind, **options)


def test_against_files_over_many_shards(client, files, small_tasks, tmp_path):
    docs = ferrule.vectors(files, id="name")
    other = ferrule.vectors(files / "3.parquet", id="name")
    compare(client, docs, against=other, where="year != query.year", device="cpu")
    ferrule.dask.duplicates(client, docs, against=other, device="cpu").clean(f"{tmp_path}/out/")
    assert (
        len(pq.read_table(tmp_path / "out/3.parquet")) == 0 < len(pq.read_table(tmp_path / "out"))
    )


def test_rows_travel_only_to_the_regions_that_they_visit(client, routing, tmp_path, kind):
    rows = clustered(24_000, 96, spread=0.45)
    path, before = written(tmp_path, rows), bytes_moved(client)
    assert "Routing" in compare(client, path, similarity=0.99, prefer="max:rank", device=kind)
    # Were every row sent to both workers, all would move once, beside the sample.
    assert bytes_moved(client) - before < 0.9 * rows.nbytes


def test_a_worker_with_little_memory_takes_regions_and_visitors_in_turn(client, routing, tmp_path):
    rows = clustered(3000, 16, spread=1)
    usual = client.run(set_regions_per_memory, None)
    try:
        stages = compare(client, written(tmp_path, rows), similarity=0.9, device="cpu")
    finally:
        client.run(set_regions_per_memory, next(iter(usual.values())))
    assert stages["Searching"][1] > stages["Routing"][1] >= 5


@pytest.mark.parametrize(
    "options",
    [
        {"where": "site = query.site"},
        {"prefer": "min:rank"},
        {"where": "site != query.site", "prefer": "min:rank"},
    ],
    ids=["equal", "prefer", "unequal"],
)
def test_the_pairs_of_a_crowd_are_not_all_listed(client, tmp_path, monkeypatch, request, options):
    if routed := "prefer" in options:
        request.getfixturevalue("routing")
    rows, counts, add = clustered(14_000, 24, spread=0.8), [], Grouping.add
    crowd = np.random.default_rng(0).choice(len(rows), 12_000, replace=False)
    rows[crowd] = rows[0] + 1e-3 * rows[crowd]
    monkeypatch.setattr(Grouping, "add", lambda *a: counts.append(len(a[1].query)) or add(*a))
    stages = compare(client, written(tmp_path, rows), similarity=0.99, device="cpu", **options)
    assert "Finding crowds" in stages and ("Routing" in stages) == routed
    assert sum(counts) < 16_000_000  # of 24 million or more in each of the two calls
