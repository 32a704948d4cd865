"""What a GPU does for large indexes, at a small size: linking in cells, fetching pinned rows."""

import numpy as np
import pytest

import ferrule
from ferrule.algorithms.index.graph import neighbours
from ferrule.ops.common import gather
from tests.algorithms.index.kinds import checked_recall, embeddings
from tests.algorithms.reference import assert_same


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_a_graph_linked_in_cells_is_nearly_as_good(gpu, monkeypatch, metric):
    data, queries = embeddings(4001, 100)
    data[100:200] = data[0]

    def recall():
        index = ferrule.GraphIndex.build(data, metric=metric, degree=8, device=gpu)
        return checked_recall(index.search(queries, beam=32), data, queries, metric)

    exactly, cells, divide = recall(), [], neighbours._cells
    monkeypatch.setattr(neighbours, "MOST_EXACT_NODES", 0)
    monkeypatch.setattr(neighbours, "CELL_NODES", 200)
    monkeypatch.setattr(neighbours, "_cells", lambda *a: cells.extend(divide(*a)) or cells)
    assert recall() > exactly - 0.02
    assert len(cells) > 10


def test_every_node_is_in_one_cell_with_enough_others():
    visits = np.array([[0, 1]] * 50 + [[1, 0]] * 50 + [[3, 0]], np.uint16)
    cells = list(neighbours._cells(visits, k=16))
    assert sorted(np.concatenate([own for own, _ in cells])) == list(range(101))
    assert [len({*own, *guests}) for own, guests in cells] == [101, 100, 18]
    assert [len(own) + len(guests) for own, guests in cells] == [101, 100, 18]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_card_fetches_pinned_rows_itself(gpu, monkeypatch, tmp_path, dtype):
    data, queries = (part.astype(dtype) for part in embeddings(2001, 70, 21))
    index = ferrule.IVFIndex.build(data, code_bytes=7, lists=200, device=gpu)
    index.save(tmp_path / "index")
    loaded = ferrule.load(tmp_path / "index", device=gpu)
    with monkeypatch.context() as patch:
        patch.setattr(gather, "pinned_array_of", lambda values, device: None)
        expected = index.search(queries, 3, probes=3)
    monkeypatch.setattr(gather, "gather_rows", None)
    assert_same(index.search(queries, 3, probes=3), expected)
    assert_same(loaded.search(queries, 3, probes=3), expected)
