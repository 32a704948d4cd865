"""Crowds of near-copies: the answer is the plain one, although few of their pairs are listed."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.algorithms.duplicates import crowds, grouping
from ferrule.algorithms.exact import pairs
from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.radius import RadiusJoin
from ferrule.ops.duplicates import GpuLists
from tests.algorithms.duplicates.reference import plain_duplicates, plain_matches
from tests.algorithms.pruned import ALWAYS, clustered, set_speeds
from tests.algorithms.reference import gaussian


@pytest.fixture(params=["plain", "pruned"])
def small_crowds(request, monkeypatch):
    if request.param == "pruned":
        set_speeds(monkeypatch, ALWAYS._replace(route=1, pair=10))
    monkeypatch.setattr(grouping, "DENSE_GROUP_ROWS", 8)
    monkeypatch.setattr(grouping, "_BLOCK_ROWS", 37)
    monkeypatch.setattr(pairs, "MOST_PAIRS", 100)
    monkeypatch.setattr(crowds, "most_copied", lambda loader: 50)


def overlapping_crowds(seed, count):
    """With identical rows, and doubled ones, which tie. Sites are few, and some are null."""
    rng = np.random.default_rng(seed)
    centres = 3 + 0.35 * gaussian(4, 4, 0)
    rows = centres[rng.integers(4, size=count)] + rng.choice([0.02, 0.3], (count, 1)) * gaussian(
        count, 4, seed
    )
    rows = rows[rng.integers(count, size=count)] * rng.choice([1, 2], (count, 1))
    site = rng.integers(2 + seed % 3, size=count).astype(float)
    site[rng.random(count) < 0.03] = np.nan
    columns = {"site": pa.array(site, from_pandas=True), "quality": rng.permutation(count)}
    return rows, site, pa.table(columns | {"vector": list(rows)})


def passing(where, earlier, later):
    difference = np.abs(earlier[:, None] - later)
    return True if where is None else difference > 0 if "!=" in where else difference == 0


FILTERS = [None, "site != query.site", "site = query.site"]


@pytest.mark.parametrize("where", FILTERS)
@pytest.mark.parametrize("seed", range(4))
def test_groups_equal_a_plain_greedy_pass(device, small_crowds, seed, where):
    rows, site, table = overlapping_crowds(seed, 260)
    prefer, order = ("min:quality", np.argsort(table["quality"])) if seed % 2 else (None, None)
    found = ferrule.duplicates(table, similarity=0.997, where=where, prefer=prefer, device=device)
    expected = plain_duplicates(rows, 0.997, order, passing(where, site, site))
    assert found.to_arrow().to_pylist() == expected


@pytest.mark.parametrize("where", FILTERS)
@pytest.mark.parametrize("seed", range(2))
def test_matches_equal_a_brute_force(device, small_crowds, seed, where, tmp_path):
    rows, site, table = overlapping_crowds(seed, 260)
    others, their_site, other_table = overlapping_crowds(seed + 7, 180)
    if seed:  # no key of the data equals these
        their_site[::5] += 0.5
        other_table = other_table.set_column(0, "site", pa.array(their_site, from_pandas=True))
        table = table.set_column(0, "site", table["site"].cast(pa.int32()))
        pq.write_table(other_table, other_table := tmp_path / "other.parquet")
    options = {"similarity": 0.997, "where": where, "device": device}
    found = ferrule.duplicates(table, against=other_table, **options).to_arrow().to_pylist()
    assert found == plain_matches(rows, others, 0.997, passing(where, site, their_site))


def count_listed(monkeypatch):
    """The sizes of all pieces that are put in order, or that skipping tests against a filter."""
    counts, in_order, wanted = [], Found.in_order, RadiusJoin._wanted

    def counting(function, at):
        return lambda *given: counts.append(len(given[at].query)) or function(*given)

    monkeypatch.setattr(Found, "in_order", counting(in_order, 0))
    monkeypatch.setattr(RadiusJoin, "_wanted", counting(wanted, 1))
    monkeypatch.setattr(pairs, "MOST_PAIRS", 10_000)
    monkeypatch.setattr("ferrule.ops.duplicates.cpu._MOST_PAIRS", 50_000)
    monkeypatch.setattr(GpuLists, "MOST_WORKING_BYTES", 0)
    monkeypatch.setattr(grouping, "DENSE_GROUP_ROWS", 256)
    return counts


def crowd_among_others(seed):
    data = clustered(6000, 16, seed, spread=1)
    data[1000:] = 3 + 1e-3 * gaussian(5000, 16, seed)
    return data


@pytest.mark.parametrize("pruned", [False, True])
def test_a_crowd_from_two_sites_lists_few_pairs(device, monkeypatch, pruned):
    if pruned:
        set_speeds(monkeypatch, ALWAYS._replace(pair=10))
    data, counts = crowd_among_others(0), count_listed(monkeypatch)
    table = pa.table({"site": np.arange(6000) % 2, "vector": list(data)})
    found = ferrule.duplicates(table, where="site != query.site", device=device)
    assert found.keep[1000::2].all() and not found.keep[1001::2].any()
    assert sum(counts) < 1_000_000  # of 6.25 million that pass, and as many that fail


@pytest.mark.parametrize("pruned", [False, True])
def test_a_crowd_in_both_sources_lists_few_pairs(device, monkeypatch, pruned):
    if pruned:
        set_speeds(monkeypatch, ALWAYS._replace(pair=10))
    data, other, counts = crowd_among_others(0), crowd_among_others(1), count_listed(monkeypatch)
    found = ferrule.duplicates(data, against=other, similarity=0.999, device=device)
    assert not found.keep[1000:].any()
    assert sum(counts) < 2_000_000  # of 25 million


@pytest.mark.parametrize("sign", ["=", "!="])
def test_a_nan_equals_no_site_not_even_its_own(device, small_crowds, sign):
    rows, site, table = overlapping_crowds(5, 260)
    site[::4] = np.nan
    table, allowed = table.set_column(0, "site", [site]), (site[:, None] == site) == (sign == "=")
    found = ferrule.duplicates(
        table, similarity=0.997, where=f"site {sign} query.site", device=device
    )
    assert found.to_arrow().to_pylist() == plain_duplicates(rows, 0.997, None, allowed)


def test_a_row_between_two_copies_may_match_only_the_later(device):
    table = pa.table({"a": [1, 2, 1], "b": [1, 1, 1], "vector": [[1.0, 0], [1, 0.01], [1.0, 0]]})
    found = ferrule.duplicates(table, where="a = query.b", device=device).to_arrow()
    assert found["group_row"].to_pylist() == [0, 0, 0]


def test_a_few_rows_that_a_whole_crowd_matches_are_not_listed_for_each(device, monkeypatch):
    data, counts = crowd_among_others(0), count_listed(monkeypatch)
    site = (np.arange(6000) >= 5800).astype(float)
    site[0] = np.nan
    table = pa.table({"site": site, "vector": list(data)})
    found = ferrule.duplicates(table, where="site != query.site", device=device)
    assert found.keep[1000:5800].all() and not found.keep[5800:].any()
    assert not ferrule.duplicates(data[5800:], against=data[:5800], device=device).keep.any()
    assert sum(counts) < 400_000  # of a million in each call


@pytest.mark.parametrize("kibibytes", [200, 240])
def test_a_search_that_starts_again_gives_its_memory_back(monkeypatch, kibibytes):
    monkeypatch.setattr(grouping, "DENSE_GROUP_ROWS", 32)
    monkeypatch.setattr(pairs, "MOST_PAIRS", 2000)
    data, other = (
        pa.table({"site": np.arange(600) % 2, "vector": list(3 + 0.01 * gaussian(600, 64, seed))})
        for seed in (0, 1)
    )
    options = {"where": "site != query.site", "memory": kibibytes << 10, "device": "cpu"}
    assert not ferrule.duplicates(data, against=other, **options).keep.any()
