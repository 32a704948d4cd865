"""Groups of duplicates, and which rows they keep."""

import importlib
import pickle

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.algorithms.duplicates.grouping import Grouping
from ferrule.algorithms.exact import pairs
from tests.algorithms.duplicates.reference import plain_duplicates, plain_matches
from tests.algorithms.pruned import ALWAYS, clustered, set_speeds
from tests.algorithms.reference import gaussian


@pytest.mark.parametrize("seed", range(6))
def test_duplicates_equal_a_plain_greedy_pass(device, seed, monkeypatch):
    if seed % 2:  # small dense groups, found a few queries at a time
        monkeypatch.setattr("ferrule.algorithms.duplicates.grouping.DENSE_GROUP_ROWS", 3)
        monkeypatch.setattr(
            importlib.import_module("ferrule.algorithms.exact.pairs"), "MOST_PAIRS", 12
        )
    rng = np.random.default_rng(seed)
    data = gaussian(200, 3, seed)[rng.integers(200, size=350)]  # chains, and identical rows
    found = ferrule.duplicates(data, similarity=0.985, device=device).to_arrow().to_pylist()
    assert found == plain_duplicates(data, 0.985)


def test_a_chain_keeps_rows_that_no_kept_row_covers(device):
    angles = np.radians([0, 15, 30, 45, 170])
    table = pa.table({"id": list("abcde"), "x": np.cos(angles), "y": np.sin(angles)})
    found = ferrule.duplicates(ferrule.vectors(table, id="id"), device=device).to_arrow()
    assert found.select(["id", "group_row", "keep", "duplicate_of"]).to_pydict() == {
        "id": list("abcd"),
        "group_row": [0] * 4,
        "keep": [True, False, True, False],
        "duplicate_of": [None, 0, None, 2],
    }


def test_a_huge_group_of_identical_rows(device):
    data = np.concatenate([gaussian(50, 64), np.tile(gaussian(1, 64, seed=1), (100_000, 1))])
    found = ferrule.duplicates(data, similarity=1, device=device).to_arrow()
    assert found["row"].to_pylist() == list(range(50, 100_050))
    assert found["duplicate_of"].to_pylist() == [None] + [50] * 99_999


def test_the_pairs_of_a_dense_group_are_not_all_refined(device, monkeypatch):
    monkeypatch.setattr(
        importlib.import_module("ferrule.algorithms.exact.pairs"), "MOST_PAIRS", 20_000
    )
    data, pairs, add = 1 + 1e-6 * gaussian(3000, 8, dtype=np.float64), [], Grouping.add
    monkeypatch.setattr(Grouping, "add", lambda *a: pairs.append(len(a[1].query)) or add(*a))
    found = ferrule.duplicates(data, device=device).to_arrow()
    assert found["duplicate_of"].to_pylist() == [None] + [0] * 2999
    assert sum(pairs) < 30_000  # of 4.5 million


def test_skipped_rows_are_not_duplicates_of_each_other(device):
    data = np.array([[0, 0], [1, 2], [0, 0], [2, 4], [0, 0]], np.float32)
    with pytest.warns(UserWarning, match="skipped 3 invalid rows"):
        found = ferrule.duplicates(ferrule.vectors(data, invalid="skip"), device=device)
    assert found.to_arrow()["row"].to_pylist() == [1, 3]


def test_a_bad_similarity_is_refused():
    with pytest.raises(ferrule.InputError, match="between -1 and 1"):
        ferrule.duplicates(np.eye(3), similarity=95)


@pytest.fixture(params=["plain", "plain in pieces", "pruned", "pruned in pieces"])
def way(request, monkeypatch):
    if "pruned" in request.param:
        set_speeds(monkeypatch, ALWAYS._replace(route=1))  # so that a few queries go plainly
    if "pieces" in request.param:
        monkeypatch.setattr("ferrule.algorithms.duplicates.grouping.DENSE_GROUP_ROWS", 3)
        monkeypatch.setattr(pairs, "MOST_PAIRS", 12)


def corpus(seed, count=300):
    """Chains and identical rows, with a quality that has ties and gaps, and two keys."""
    rng = np.random.default_rng(seed)
    data = gaussian(170, 3, 0)[rng.integers(170, size=count)]
    quality = rng.integers(6, size=count).astype(float)
    quality[rng.integers(count, size=20)] = np.nan
    columns = {
        "name": [f"doc-{row}" for row in range(count)],
        "quality": pa.array(quality, mask=rng.random(count) < 0.1),
        "site": pa.array(rng.integers(3, size=count), mask=rng.random(count) < 0.05),
        "linked": rng.integers(3, size=count),
    }
    table = pa.table(columns | {"vector": list(data)})
    return data, table, {name: table[name].to_numpy().astype(float) for name in [*columns][1:]}


@pytest.mark.parametrize("direction", ["max", "min"])
def test_prefer_keeps_the_best_row(device, way, direction):
    data, table, columns = corpus(1)
    keys = np.nan_to_num(columns["quality"] * (-1 if direction == "max" else 1), nan=np.inf)
    found = ferrule.duplicates(
        table, similarity=0.985, prefer=f"{direction}:quality", device=device
    )
    assert found.to_arrow().to_pylist() == plain_duplicates(data, 0.985, keys.argsort(stable=True))


@pytest.mark.parametrize("prefer", [None, "min:quality"])
@pytest.mark.parametrize("test", ["site = query.site", "site != query.site", "site = query.linked"])
def test_a_filter_decides_which_pairs_count(device, way, test, prefer):
    data, table, columns = corpus(2)
    later, earlier = columns["site"], columns[test.rpartition(".")[2]][:, None]
    allowed = (later < earlier) | (later > earlier) if "!=" in test else later == earlier
    passing = (columns["linked"] > 0) & ~np.isnan(later)
    order = prefer and np.nan_to_num(columns["quality"], nan=np.inf).argsort(stable=True)
    options = {"where": [test, "linked > 0"], "prefer": prefer, "device": device}
    found = ferrule.duplicates(table, similarity=0.985, **options).to_arrow().to_pylist()
    assert found == plain_duplicates(data, 0.985, order, allowed & passing & passing[:, None])


@pytest.mark.parametrize("where", [None, "linked > 0", "site = query.site", "site != query.site"])
def test_against_gives_the_nearest_row_of_the_other_source(device, way, where):
    (data, table, own), (other, other_table, theirs) = corpus(3), corpus(4, 120)
    allowed = {
        None: True,
        "linked > 0": own["linked"][:, None] > 0,
        "site = query.site": own["site"][:, None] == theirs["site"],
        "site != query.site": np.abs(own["site"][:, None] - theirs["site"]) > 0,
    }[where]
    found = ferrule.duplicates(
        table, against=other_table, similarity=0.99, where=where, device=device
    )
    assert found.to_arrow().to_pylist() == plain_matches(data, other, 0.99, allowed)
    assert np.flatnonzero(~found.keep).tolist() == found.to_arrow()["row"].to_pylist()


def test_ids_and_kept_columns_follow_the_released_ones():
    _, table, _ = corpus(5)
    docs = ferrule.vectors(table, id="name", keep=["linked"])
    found = ferrule.duplicates(docs, similarity=0.999).to_arrow()
    assert found.column_names[6:] == ["id", "linked", "duplicate_of_id"]
    other = ferrule.vectors(table[:50].set_column(0, "name", [np.arange(50) + 1000]), id="name")
    for line in found.to_pylist():
        assert line["duplicate_of_id"] == (None if line["keep"] else f"doc-{line['duplicate_of']}")
    matches = ferrule.duplicates(docs, against=other).to_arrow().to_pydict()
    assert matches["duplicate_of_id"] == [1000 + row for row in matches["duplicate_of"]]
    assert matches["id"] == [f"doc-{row}" for row in matches["row"]]


def test_keep_has_every_row_and_survives_a_pickle():
    rows = [[1, 0], [0, 0], [2, 0], [0, 1], [3, 0]]
    with pytest.warns(UserWarning, match="skipped"):
        found = ferrule.duplicates(ferrule.vectors(rows, invalid="skip"))
    for groups in (found, pickle.loads(pickle.dumps(found))):
        assert groups.keep.tolist() == [True, True, False, True, False]
    with pytest.raises(ferrule.InputError, match="unpickled"):
        groups.clean("never.parquet")


@pytest.mark.parametrize(
    ("cells", "kept"),
    [(["9", "10", ""], 1), (["2020-03-01", "", "2020-11-01"], 2), (["b", "c", "a"], 1)],
)
def test_prefer_reads_a_text_file_as_it_is_meant(tmp_path, cells, kept):
    (path := tmp_path / "a.csv").write_text("q,x,y\n" + "".join(f"{cell},1,2\n" for cell in cells))
    docs = ferrule.vectors(path, column=["x", "y"])
    assert np.flatnonzero(ferrule.duplicates(docs, prefer="max:q").keep).tolist() == [kept]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefer": "quality"}, "write max:COLUMN or min:COLUMN"),
        ({"prefer": 3}, "write max:COLUMN or min:COLUMN"),
        ({"prefer": "max:nothing"}, "nothing"),
        ({"prefer": "max:vector"}, "has no order"),
        ({"prefer": "max:quality", "against": np.eye(3)}, "no use with against"),
        ({"where": "quality < query.quality"}, "only = and !="),
        ({"against": np.eye(4)}, "width 4"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.duplicates(corpus(6)[1], **options)


@pytest.mark.parametrize("prefer", [None, "max:number"])
def test_a_huge_group_among_other_rows_lists_few_pairs(pruner, monkeypatch, prefer):
    monkeypatch.setattr(pairs, "MOST_PAIRS", 5000)
    data, counts, add = clustered(4000, 16, spread=1), [], Grouping.add
    data[1000:] = 3 + 1e-3 * gaussian(3000, 16)
    monkeypatch.setattr(Grouping, "add", lambda *a: counts.append(len(a[1].query)) or add(*a))
    table = pa.table({"number": np.arange(4000), "vector": list(data)})
    found = ferrule.duplicates(table, prefer=prefer, device=pruner)
    assert (np.flatnonzero(found.keep[1000:]) + 1000).tolist() == [3999 if prefer else 1000]
    assert sum(counts) < 100_000  # of 4.5 million


def test_progress_names_each_stage_and_ends_complete(pruner):
    seen = {}
    ferrule.duplicates(clustered(500, 8), device=pruner, progress=lambda a, *b: seen.update({a: b}))
    assert [*seen][-4:] == ["Finding identical rows", "Sampling", "Partitioning", "Searching"]
    assert all(done == total for done, total in seen.values())


def test_whole_groups_of_queries_may_be_copies(device):
    """So many queries come in two groups, and the second has none left to ask."""
    data = np.ones((150_000, 2), np.float32)
    assert np.flatnonzero(ferrule.duplicates(data, device=device).keep).tolist() == [0]
