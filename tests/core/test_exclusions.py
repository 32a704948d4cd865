"""The forms of `exclude=`."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule

DOCS = ferrule.vectors(
    {"id": ["007", "7", "c", "c", None], "x": [[0.0], [1], [2], [3], [4]]}, id="id"
)
QUERIES = ferrule.vectors({"id": [10, 20], "x": [[0.0], [4.0]]}, id="id")
NUMBERS = {"query": [1, 0, 1, 1], "neighbor": [3, 0, 2, 3]}
IDS = {"query_id": [20, 10], "neighbor_id": ["c", "007"]}
PAIRS = list(zip(*NUMBERS.values(), strict=True))


def neighbours(exclude, docs=DOCS):
    return ferrule.knn(docs, QUERIES, k=2, exclude=exclude, device="cpu").indices.tolist()


@pytest.mark.parametrize(
    "exclude",
    [
        PAIRS,
        set(PAIRS),
        np.array(PAIRS, np.uint8),
        np.array(PAIRS, np.uint64),
        np.array(PAIRS, np.int32, order="F"),
        np.array(PAIRS, ">i8"),
        NUMBERS,
        pa.table(NUMBERS),
        pa.table(IDS),
        pa.table({"query": ["a text", "another"], **IDS}),
        pa.table({"query": [1, 0], "neighbor_id": pa.array(["c", "007"]).dictionary_encode()}),
    ],
)
def test_pairs_by_number_or_by_id_are_left_out(exclude):
    assert neighbours(exclude) == [[1, 2], [4, 1]]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_is_a_table(library):
    assert neighbours(pytest.importorskip(library).DataFrame(IDS)) == [[1, 2], [4, 1]]


def test_a_file_is_a_table(tmp_path):
    (tmp_path / "ids.csv").write_bytes(b"\xef\xbb\xbfQuery_ID;neighbor_id\r\n20;c\r\n10;007\r\n")
    (tmp_path / "parts").mkdir()
    for start in (0, 2):
        pq.write_table(pa.table(NUMBERS)[start : start + 2], tmp_path / f"parts/{start}.parquet")
    np.save(tmp_path / "pairs.npy", PAIRS)
    lines = (json.dumps({"query_id": q, "neighbor_id": n}) for q, n in ((20, "c"), (10, "007")))
    (tmp_path / "ids.jsonl").write_text("\n".join(lines))
    for name in ("ids.csv", "ids.jsonl", "parts", "pairs.npy"):
        assert neighbours(tmp_path / name) == [[1, 2], [4, 1]]
    for text, expected in (("10,007\n", [1, 2]), ("10,7\n", [0, 2]), ("", [0, 1])):
        (tmp_path / "digits.csv").write_text("query_id,neighbor_id\n" + text)
        assert neighbours(tmp_path / "digits.csv")[0] == expected


def test_a_text_file_may_hold_nothing_but_text(tmp_path):
    named = ferrule.vectors({"id": ["a|b 1", "c;d 2", "e"], "x": [[0.0], [1], [5]]}, id="id")
    (tmp_path / "ids.csv").write_text("query_id, neighbor_id\na|b 1, c;d 2\nc;d 2, a|b 1\n")
    found = ferrule.knn(named, k=1, exclude=tmp_path / "ids.csv", device="cpu")
    assert found.indices.tolist() == [[2], [2], [1]]


def test_a_result_excludes_what_it_found():
    assert neighbours(ferrule.knn(DOCS, QUERIES, k=1, device="cpu")) == [[1, 2], [3, 2]]


@pytest.mark.parametrize("nothing", [[], np.empty((0, 2)), pa.table(NUMBERS)[:0]])
def test_no_pairs_exclude_nothing(nothing):
    assert neighbours(nothing) == [[0, 1], [4, 3]]


def test_an_unknown_id_is_reported():
    with pytest.warns(UserWarning, match="neighbor_id of 1 of 2 pairs.*'d'"):
        assert neighbours(IDS | {"neighbor_id": ["d", "007"]}) == [[1, 2], [4, 3]]


@pytest.mark.parametrize(
    ("exclude", "words"),
    [
        ([(0, 5)], "pair 0 names row 5"),
        ([(0, 0), (-1, 0)], "pair 1 names query -1"),
        ([(2, 0)], "pair 0 names query 2"),
        ([(1, 4)] * 70 + [(0, 2**63 - 1)] + [(1, 4)] * 70, "pair 70 names row 9223372036854775807"),
        ([(0, 2**32)], "names row 4294967296"),
        (np.array([(0, -1)], np.int32), "names row -1"),
        ([(0.0, 1.0)], "float64 values"),
        ([0, 1], r"shape \(2,\)"),
        ([(0, 1), (1,)], "cannot read this list"),
        ({"a": [0], "b": [0]}, "the columns are 'a', 'b'"),
        ({"query": [0, None], "neighbor": [0, 0]}, "holds nulls"),
        ({"query": [0], "neighbor": ["c"]}, "holds string"),
        ({"query_id": [True], "neighbor": [0]}, "holds bool, but the ids are int64"),
    ],
)
def test_bad_pairs_are_explained(exclude, words):
    with pytest.raises(ferrule.InputError, match=words):
        neighbours(exclude)


def test_ids_need_a_source_with_ids():
    with pytest.raises(ferrule.InputError, match="the rows have no ids"):
        neighbours(IDS, docs=np.zeros((3, 1)))


def test_a_masked_pair_is_refused():
    with pytest.raises(ferrule.InputError, match="masked"):
        neighbours(np.ma.masked_equal(PAIRS, 2))
