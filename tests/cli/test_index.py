"""`ferrule index build`, `search` and `info`."""

from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def questions(docs, tmp_path):
    np.save(tmp_path / "questions.npy", [[2.5, 1.0], [14.0, 1.0]])


@pytest.mark.parametrize(
    ("building", "searching", "tuning", "fact"),
    [
        ("--kind exact", "", "exact search", "Kind        exact"),
        ("--lists 2", "--probes 2", "probes=2", "Lists       2"),
        ("--kind ivf --code-bytes 1", "--recall 0.9", "exact search", "Code bytes  1"),
        ("--kind graph --degree 4", "--beam 8", "beam=8", "Degree      4"),
    ],
)
def test_build_search_and_info(cli, building, searching, tuning, fact):
    built = cli(f"index build docs.parquet --id id {building} -o docs.ferrule")
    assert "5 rows x 2" in built.err and "wrote docs.ferrule" in built.err
    Path("docs.parquet").unlink()

    found = cli(f"index search docs.ferrule --queries questions.npy -k 2 {searching}")
    assert found.column("neighbor_id") == ["c", "b", "e", "d"]
    assert list(map(float, found.column("distance"))) == [0.5, 1.5, 1, 7]
    assert f"4 neighbours by {tuning}" in found.err
    lines = cli("index info docs.ferrule").out.splitlines()
    assert {fact, "Rows        5", "Metric      euclidean", "Ids         string"} <= set(lines)


def test_queries_bring_their_own_ids_and_columns(cli):
    cli("index build docs.parquet --kind exact -o docs.ferrule")
    found = cli("index search docs.ferrule --queries docs.parquet -k 1 --id id --keep year")
    assert found.column("query_id") == list("abcde")
    assert found.column("query_year") == ["2018", "2019", "2020", "2021", ""]
    assert found.column("neighbor") == list("01234")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build docs.parquet --kind graph --lists 2 -o new", "--lists is for ivf indexes"),
        ("build docs.parquet --kind tree -o new", "'exact', 'ivf', 'graph'"),
        ("build docs.parquet --keep absent -o new", "no column 'absent'"),
        ("build docs.parquet -o docs.parquet", "it is also an input"),
        ("build docs.parquet -o absent/new", "does not exist"),
        ("build docs.parquet -o new.parquet", "such as .ferrule"),
        ("build docs.parquet -o -", "name a file"),
        ("build good -o new", "good is a saved index"),
        ("search good --queries questions.npy -o -", "Without -o, a pipe gets"),
        ("search good --queries questions.npy --beam 9 -o new.csv", "--beam is for graph"),
        ("search good --queries questions.npy --recall 95 -o new.csv", "at most 1"),
        ("search docs.parquet --queries questions.npy -o new.csv", "not a ferrule index"),
        ("search cut --queries questions.npy -o new.csv", "cut: it is damaged (it is cut off"),
        ("info cut", "cut: it is damaged (it is cut off"),
    ],
)
def test_mistakes_exit_with_2_and_write_nothing(cli, tmp_path, line, message):
    cli("index build docs.parquet -o good")
    Path("cut").write_bytes(Path("good").read_bytes()[:-9])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli(f"index {line}")
    assert done.code == 2 and message in done.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_id_that_a_table_of_queries_lacks_is_reported(cli):
    cli("index build docs.parquet --kind exact -o docs.ferrule")
    assert "--id is ignored" in cli("index search docs.ferrule --queries docs.parquet --id no").err
    assert "warning" not in cli("index search docs.ferrule --queries questions.npy --id id").err
