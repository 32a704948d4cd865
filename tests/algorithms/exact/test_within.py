"""Radius search."""

import importlib

import numpy as np
import pyarrow as pa
import pytest

import ferrule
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


def test_against_itself_a_filter_applies_to_the_higher_row(device):
    data = np.array([[0], [0.1], [5]])
    for mask, expected in (([False, True, True], [(0, 1)]), ([True, False, True], [])):
        found = ferrule.within(data, radius=1, where=np.array(mask), device=device)
        assert pairs_of(found.to_arrow()) == expected


def test_nothing_found_is_an_empty_table(device):
    for data in (np.eye(4), np.eye(4)[:0]):
        assert ferrule.duplicates(data, device=device).to_arrow().num_rows == 0
        assert ferrule.within(data, radius=0.5, device=device).to_arrow().num_rows == 0


@pytest.mark.parametrize("radius", [-1, float("nan"), "1", None])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(ferrule.InputError, match="radius is"):
        ferrule.within(np.eye(3), radius=radius)
