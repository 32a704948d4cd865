"""Radius search and duplicates."""

import importlib

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.algorithms.duplicates.grouping import Grouping
from tests.algorithms.reference import METRICS, all_distances, gaussian


def pairs_of(table):
    return list(zip(table["query"].to_pylist(), table["neighbor"].to_pylist(), strict=True))


@pytest.mark.parametrize("metric", METRICS)
def test_the_boundary_is_exact(scanner, metric):
    data, queries = gaussian(1500, 30) + 3, gaussian(20, 30, seed=1) + 3
    nearest = ferrule.knn(data, queries, k=40, metric=metric, device=scanner)
    sign, radius = -1 if metric == "inner_product" else 1, nearest.distances[3, 20]
    matrix = sign * all_distances(data, queries, metric)
    edge = (3, nearest.indices[3, 20])
    inside = {tuple(pair) for pair in np.argwhere(matrix < matrix[edge])}
    for bound, expected in (
        (radius, inside | {edge}),
        (np.nextafter(radius, -sign * np.inf), inside),
    ):
        table = ferrule.within(
            data, queries, radius=bound, metric=metric, device=scanner
        ).to_arrow()
        assert pairs_of(table) == sorted(expected, key=lambda pair: (pair[0], matrix[pair]))


def test_against_itself_each_pair_comes_once(device):
    data = np.random.default_rng(0).integers(0, 4, (400, 5))
    table = ferrule.within(data, radius=1, device=device).to_arrow()
    expected = np.argwhere(np.triu(all_distances(data, data, "euclidean") <= 1, 1))
    assert table.column_names == ["query", "neighbor", "distance"]
    assert sorted(pairs_of(table)) == [tuple(pair) for pair in expected]


def test_a_filter_selects_neighbours_and_never_queries(device):
    data, mask = np.arange(6.0)[:, None], np.array([0, 0, 1, 0, 0, 1], bool)
    table = ferrule.within(data, data, radius=1, where=mask, device=device).to_arrow()
    assert pairs_of(table) == [(1, 2), (2, 2), (3, 2), (4, 5), (5, 5)]


def test_more_pairs_than_any_list_or_piece_holds(device, monkeypatch):
    monkeypatch.setattr(
        importlib.import_module("ferrule.algorithms.exact.pairs"), "MOST_PAIRS", 40_000
    )
    data = gaussian(15_000, 4)
    pieces = list(
        ferrule.algorithms.exact.within.iter_within(data, data[:12], radius=100, device=device)
    )
    assert max(map(len, pieces)) <= 40_000
    table = pa.concat_tables(piece.to_arrow() for piece in pieces)
    keys = table["query"].to_numpy() * 15_000 + table["neighbor"].to_numpy()
    np.testing.assert_array_equal(np.sort(keys), np.arange(12 * 15_000))


def plain_duplicates(data, similarity):
    scores = 1 - all_distances(data, data, "cosine")
    close, group, kept, lines = scores >= similarity, np.arange(len(data)), [], []
    while (group != (lower := np.where(close, group, len(data)).min(axis=1))).any():
        group = lower
    for row in range(len(data)):
        earlier = [other for other in kept if close[row, other]]
        match = max(earlier, key=lambda other: scores[row, other], default=None)
        kept += [row] * (match is None)
        if (size := (group == group[row]).sum()) > 1:
            score = None if match is None else pytest.approx(scores[row, match], abs=1e-14)
            values = row, group[row], size, match is None, match, score
            names = "row", "group_row", "size", "keep", "duplicate_of", "similarity"
            lines.append(dict(zip(names, values, strict=True)))
    return lines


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


def test_against_itself_a_filter_applies_to_the_higher_row(device):
    data = np.array([[0], [0.1], [5]])
    for mask, expected in (([False, True, True], [(0, 1)]), ([True, False, True], [])):
        found = ferrule.within(data, radius=1, where=np.array(mask), device=device)
        assert pairs_of(found.to_arrow()) == expected


def test_skipped_rows_are_not_duplicates_of_each_other(device):
    data = np.array([[0, 0], [1, 2], [0, 0], [2, 4], [0, 0]], np.float32)
    with pytest.warns(UserWarning, match="skipped 3 invalid rows"):
        found = ferrule.duplicates(ferrule.vectors(data, invalid="skip"), device=device)
    assert found.to_arrow()["row"].to_pylist() == [1, 3]


def test_nothing_found_is_an_empty_table(device):
    for data in (np.eye(4), np.eye(4)[:0]):
        assert ferrule.duplicates(data, device=device).to_arrow().num_rows == 0
        assert ferrule.within(data, radius=0.5, device=device).to_arrow().num_rows == 0


@pytest.mark.parametrize("radius", [-1, float("nan"), "1", None])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(ferrule.InputError, match="radius is"):
        ferrule.within(np.eye(3), radius=radius)


def test_a_bad_similarity_is_refused():
    with pytest.raises(ferrule.InputError, match="between -1 and 1"):
        ferrule.duplicates(np.eye(3), similarity=95)
