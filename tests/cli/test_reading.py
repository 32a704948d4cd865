"""The flags that say how to read a file."""

from pathlib import Path

import pytest

# (0.5, 1, 9), (1.5, 1, 0) and (4, 1, 9) as float32.
CELLS = ["AAAAPwAAgD8AABBB", "AADAPwAAgD8AAAAA", "AACAQAAAgD8AABBB"]
HOW = "--encoding cp1251 --separator : --decode float32 --dims 2"


@pytest.fixture
def encoded(cli):
    rows = "".join(f"{word}:{cell}\n" for word, cell in zip("жзи", CELLS, strict=True))
    Path("a.csv").write_text("id:e\n" + rows, "cp1251")


def test_they_apply_to_data_and_queries(cli, encoded):
    found = cli(f"knn a.csv --queries a.csv --id id -k 2 {HOW}")
    assert "".join(found.column("neighbor_id")) == "жззжиз" and "warning" not in found.err
    assert found.column("distance") == ["0", "1", "0", "1", "0", "2.5"]
    assert cli(f"index build a.csv --kind exact -o a.ferrule {HOW}").code == 0
    assert cli(f"index search a.ferrule --queries a.csv -k 2 {HOW}").column("neighbor") == list(
        "011021"
    )


@pytest.mark.parametrize("command", ["within --radius 1", "dedup", "kmeans -k 2", "pca"])
def test_every_command_takes_them(cli, encoded, command):
    found = cli(f"{command} a.csv {HOW}")
    assert found.code == 0 and "3 rows x 2" in found.err


@pytest.mark.parametrize("content", ["", "id,embedding\n"])
def test_no_queries_are_no_error(cli, docs, content):
    Path("none.csv").write_text(content)
    assert cli("knn docs.parquet --queries none.csv --id id --keep title").column("query") == []


@pytest.mark.parametrize("command", ["pca", "index build -o a.ferrule"])
def test_a_model_needs_a_width(cli, command):
    Path("none.csv").write_text("id,embedding\n")
    found = cli(f"{command} none.csv")
    assert found.code == 2 and "no rows" in found.err


@pytest.mark.parametrize(
    "line", ["dedup --clean out.csv", "kmeans -k 1 --keep v --keep on -o out.csv"]
)
def test_cells_are_written_as_they_were(cli, line):
    Path("a.csv").write_text("v,on,x,y\n2.0,True,1.50,0\n0.5,False,0,1e0\n")
    assert cli(f"{line} a.csv --column x,y").code == 0
    written = Path("out.csv").read_text()
    assert "2.0,True" in written and ("kmeans" in line or written == Path("a.csv").read_text())


@pytest.mark.parametrize(
    "content", ["x;y\n-1,5;0\n0,25;-2,5\n", "e,t\n-1.5 0.0 0.0,a\n0.25 -2.5 0.0,b\n"]
)
def test_a_cleaned_file_reads_as_its_source(cli, content):
    Path("a.csv").write_text(content)
    assert cli("dedup a.csv --clean out.csv").code == 0
    assert cli("knn out.csv --queries a.csv -k 1").column("distance") == ["0", "0"]
