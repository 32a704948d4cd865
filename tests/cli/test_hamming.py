"""The commands on packed bits."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(autouse=True)
def hashes(tmp_path):
    cells = pa.array([b"\x00\x00", b"\x00\x03", b"\xff\x01", b"\x00\x01"], pa.binary(2))
    pq.write_table(pa.table({"id": list("abcd"), "hash": cells}), tmp_path / "hashes.parquet")
    (tmp_path / "asked.csv").write_text("high,low\n255,0\n")


def test_knn_and_within(cli):
    done = cli("knn hashes.parquet -k 1 --id id --metric hamming")
    assert done.column("neighbor_id") == list("ddda")
    assert list(map(float, done.column("distance"))) == [1, 1, 8, 1]
    assert "4 rows x 2 (column 'hash')" in done.err
    done = cli("within hashes.parquet --queries asked.csv --radius 8 --metric hamming")
    assert done.column("neighbor") == ["2", "0"]


def test_an_index(cli):
    assert not cli("index build hashes.parquet --kind exact --metric hamming -o h.ferrule").code
    assert not cli("index add h.ferrule asked.csv").code
    assert cli("index search h.ferrule --queries asked.csv -k 2").column("neighbor") == ["4", "2"]
    done = cli("index search h.ferrule --queries hashes.parquet -k 1")
    assert done.column("neighbor") == list("0123")
    assert "hamming" in cli("index info h.ferrule").out


@pytest.mark.parametrize("command", ["kmeans hashes.parquet -k 2", "index build hashes.parquet"])
def test_the_others_refuse(cli, command):
    done = cli(f"{command} --metric hamming -o out.ferrule")
    assert done.code and "(--kind exact)" in done.err and not Path("out.ferrule").exists()
