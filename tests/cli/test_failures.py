"""One message, the right exit code, and no output left behind."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ferrule.algorithms.exact import knn


@pytest.fixture(autouse=True)
def inputs(tmp_path, docs):
    pq.write_table(docs.drop_columns("embedding").drop_columns("year"), tmp_path / "none.parquet")
    pq.write_table(docs.append_column("other", docs["embedding"]), tmp_path / "two.parquet")
    pq.write_table(pa.table({"v": [[1.0], [2.0], [np.nan]]}), tmp_path / "nan.parquet")
    np.save(tmp_path / "wide.npy", np.ones((1, 3)))


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("knn missing.parquet", ["missing.parquet", "no such file"]),
        ("knn none.parquet", ["no column of vectors"]),
        ("knn two.parquet", ["'embedding'", "'other'", "--column"]),
        ("knn docs.parquet --queries wide.npy", ["2", "3"]),
        ("knn docs.parquet --queries missing.npy --id id", ["missing.npy"]),
        ("knn docs.parquet --query-id id", ["--queries"]),
        ("knn nan.parquet", ["nan.parquet", "row 2", "--skip-invalid"]),
        ("knn docs.parquet -k 0", ["k", "0"]),
        ("knn docs.parquet --metric manhattan", ["manhattan", "cosine"]),
        ("knn docs.parquet --keep month", ["'month'", "'year'"]),
        ("knn docs.parquet --where year", ["where 'year'", "COLUMN=VALUE"]),
        ("knn docs.parquet --memory lots", ["lots"]),
        ("knn docs.parquet --device abacus", ["abacus"]),
        ("knn docs.parquet -o docs.parquet", ["also an input"]),
        ("knn docs.parquet --queries two.parquet --column embedding -o two.parquet", ["input"]),
        ("knn docs.parquet -o out.xlsx", [".parquet"]),
        ("knn docs.parquet -o nowhere/out.csv", ["nowhere"]),
        ("within docs.parquet --radius nan", ["radius"]),
        ("dedup docs.parquet --similarity 95", ["similarity"]),
    ],
)
def test_bad_input_exits_with_2(cli, line, words):
    before = files()
    done = cli(line if " -o " in line else f"{line} -o out.parquet")
    assert (done.code, done.out) == (2, "")
    assert done.err.startswith("error: ") and done.err.count("\n") == 1
    assert all(word in done.err for word in words), done.err
    assert files() == before


@pytest.mark.parametrize("line", ["knn", "knn docs.parquet -k ten", "within docs.parquet", "nn"])
def test_bad_usage_exits_with_2(cli, line):
    done = cli(line)
    assert done.code == 2 and "Usage" in done.err


def test_a_card_that_is_absent_is_an_error_and_never_the_cpu(cli):
    before = files()
    done = cli("knn docs.parquet --device cuda:99 -o out.parquet")
    assert done.code == 1 and done.err.startswith("error: ")
    assert files() == before


def test_a_fault_midway_keeps_the_earlier_file(cli, monkeypatch):
    search = knn.iter_knn

    def failing(*arguments, **options):
        yield from search(*arguments, **options)
        raise ZeroDivisionError("\x1b[2J")

    monkeypatch.setattr(knn, "iter_knn", failing)
    Path("out.csv").write_text("earlier")
    before = files()
    done = cli("knn docs.parquet -o out.csv")
    assert done.code == 1 and "ZeroDivisionError" in done.err
    assert "Traceback" not in done.err and "\x1b" not in done.err
    assert files() == before
