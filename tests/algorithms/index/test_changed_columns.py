"""The ids and kept columns of an index that changes."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.errors import SkippedRowsWarning
from tests.algorithms.index.kinds import (
    KINDS,
)


def coded_views(*texts):
    """A categorical column, as polars gives it."""
    return pa.DictionaryArray.from_arrays(np.uint32([0, 1]), pa.array(texts, pa.string_view()))


@pytest.mark.parametrize(
    ("stored", "new"),
    [
        (pa.array([1, 2], pa.int8()), pa.array([3, 2**40])),
        (pa.array([1, 2]), pa.array([3.0, None])),
        (pa.array([1, 2]), pa.array([0.5, 4])),
        (pa.array([1, 2], pa.float32()), pa.array([0.1, 4])),
        (pa.array(["a", "b"]).dictionary_encode(), pa.array(["c", "a"], pa.large_string())),
        (pa.array(["a", "b"], pa.string_view()), pa.array(["c", "a"]).dictionary_encode()),
        (pa.array(["a", "b"]).dictionary_encode(), coded_views("c", "a")),
        (coded_views("a", "b"), pa.array(["c", None])),
        (pa.array([None, None]), pa.array(["c", None])),
        (pa.array([True, False]), pa.array([None, None])),
        (pa.array([1, 2], pa.timestamp("s")), pa.array([3000, 4500], pa.timestamp("ms"))),
        (pa.array([["a"], []]), pa.array([["b", "c"], None])),
    ],
    ids=lambda column: str(column.type),
)
def test_a_kept_column_holds_its_values_whatever_their_types(stored, new, tmp_path):
    first = pa.table({"v": [[0.0], [1.0]], "note": stored})
    index = KINDS["exact"].build(ferrule.vectors(first, column="v", keep=["note"]), "cpu")
    index.add(pa.table({"note": new, "v": [[2.0], [3.0]]}))
    index.save(tmp_path / "index")
    for one in index, ferrule.load(tmp_path / "index", device="cpu"):
        found = one.search([0.0], 4).to_arrow()["neighbor_note"]
        assert found.to_pylist() == stored.to_pylist() + new.to_pylist()


def test_categories_may_outgrow_their_codes():
    def rows(start):
        names = pa.array([f"t{row}" for row in range(start, start + 100)])
        coded = pa.DictionaryArray.from_arrays(np.arange(100, dtype=np.int8), names)
        return pa.table({"t": coded, "v": [[float(row)] for row in range(start, start + 100)]})

    index = KINDS["exact"].build(ferrule.vectors(rows(0), keep="t"), "cpu")
    for start in (100, 200, 300):
        index.add(rows(start))
    index.remove(rows=range(100))
    found = index.search([0.0], 300).to_arrow()["neighbor_t"]
    assert found.to_pylist() == [f"t{row}" for row in range(100, 400)]


SITES = [{"site": site} for site in "abab"]
PAGES = pa.table({"id": [10, 11, 12, 13], "meta": SITES, "vector": [[0.0], [1.0], [2.0], [3.0]]})


@pytest.fixture
def pages():
    return ferrule.ExactIndex.build(ferrule.vectors(PAGES, id="id", keep="meta"), device="cpu")


@pytest.mark.parametrize("where", ["id != query.id", "meta.site not in a,query.site"])
def test_remove_refuses_a_test_against_a_query(pages, where):
    with pytest.raises(ferrule.InputError, match="there is none here"):
        pages.remove(where=where)
    assert (len(pages), pages.remove(where="meta.site != 'query.site'")) == (4, 4)


@pytest.mark.parametrize(
    "which",
    [
        {"ids": PAGES[1:2]},
        {"ids": np.array([11, np.nan])},
        {"ids": np.ma.masked_equal([10, 11], 10)},
        {"rows": np.ma.masked_equal([0, 1], 0)},
    ],
)
def test_remove_takes_a_table_of_ids_and_passes_over_missing_values(pages, which):
    assert pages.remove(**which) == 1
    assert pages.search([0.0], 4).indices.tolist() == [[0, 2, 3, -1]]


def test_a_path_reaches_into_a_kept_struct(pages):
    pages.add(PAGES[:1])
    found = pages.search(PAGES[:2], 3, where="meta.site = query.meta.site")
    assert found.indices.tolist() == [[0, 4, 2], [1, 3, -1]]
    assert [pages.remove(where=f"meta.site = {site}") for site in "aba"] == [3, 2, 0]


def test_a_batch_of_nothing_but_nulls_can_be_skipped(pages):
    empty = PAGES[:1].set_column(2, "vector", pa.nulls(1, PAGES["vector"].type))
    with pytest.warns(SkippedRowsWarning):
        assert pages.add(ferrule.vectors(empty, invalid="skip")) == range(4, 5)
    with pytest.warns(SkippedRowsWarning):
        assert pages.search(ferrule.vectors(empty, invalid="skip"), 1).indices.tolist() == [[-1]]
    assert pages.search([0.0], 5).indices.tolist() == [[0, 1, 2, 3, -1]]


@pytest.mark.parametrize(
    "kinds", [*itertools.permutations([pa.binary(2), pa.binary(), pa.binary_view()], 2)]
)
def test_ids_of_bytes_may_come_in_any_layout(kinds):
    old, new = (pa.table({"id": pa.array([b"ab"], kind), "vector": [[1.0]]}) for kind in kinds)
    index = ferrule.ExactIndex.build(ferrule.vectors(old, id="id"), device="cpu")
    index.add(new, replace=True)
    found = index.search([1.0], 2).to_arrow()
    assert (found["neighbor"].to_pylist(), found["neighbor_id"].to_pylist()) == ([1], [b"ab"])
