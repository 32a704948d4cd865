"""`keep=` and `output=`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule import InputError, vectors
from ferrule.cli import run
from ferrule.core.kept import Kept
from tests.tables.support import numbered

DOCS = numbered([0, 1, 3, 7]).append_column("title", pa.array(list("abcd")))


def test_kept_columns_travel_into_every_table(device):
    docs, asked = vectors(DOCS, keep=["title", "n"]), vectors(numbered([6]), keep="n")
    table = ferrule.knn(docs, k=1, device=device).to_arrow()
    assert table.column_names[4:] == ["query_title", "neighbor_title", "query_n", "neighbor_n"]
    assert table["neighbor_title"].to_pylist() == list("babc")
    pairs = ferrule.within(docs, asked, radius=3, device=device).to_arrow()
    assert pairs.drop_columns(["query", "neighbor", "distance"]).to_pydict() == {
        "query_n": [6, 6], "neighbor_n": [7, 3], "neighbor_title": ["d", "c"],
    }  # fmt: skip
    assert ferrule.kmeans(docs, 2, device=device).to_arrow()["title"].to_pylist() == list("abcd")
    best = ferrule.top_k(docs, 2, device=device).to_arrow()
    assert best["title"].to_pylist() == list("aabbccdd")
    for wrong in (vectors(DOCS, keep="text"), vectors(np.eye(2), keep="text")):
        with pytest.raises(InputError, match="no column 'text'"):
            ferrule.knn(wrong, k=1, device=device)


def test_output_holds_the_table(tmp_path, device):
    docs, path = vectors(DOCS, id="n", keep="title"), tmp_path / "out.parquet"
    for call, how in ((ferrule.knn, {"k": 2}), (ferrule.within, {"radius": 3})):
        for queries in (None, [[2.0, 1.0]], np.empty((0, 2))):
            assert call(docs, queries, output=str(path), device=device, **how) == path
            assert pq.read_table(path).equals(call(docs, queries, device=device, **how).to_arrow())


def test_output_never_replaces_an_input_and_keeps_cells_as_written(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("price,x,y\n1.10,0.5,1\n2.0,1.5,1\n")
    docs = vectors(path, column="x,y", keep="price")
    with pytest.raises(InputError, match="also an input"):
        ferrule.knn(docs, output=path, device="cpu")
    with pytest.raises(InputError, match="must be a path"):
        ferrule.knn(docs, output=3, device="cpu")
    lines = ferrule.knn(docs, output=tmp_path / "b.csv", device="cpu").read_text().splitlines()
    assert lines[1:] == ["0,1,1,1,1.10,2.0", "1,1,0,1,2.0,1.10"]


@pytest.mark.parametrize(
    "cell", ["x" * 100_000, bytes(100_000), [0.5] * 12_500], ids=["text", "bytes", "list"]
)
def test_a_long_cell_that_is_everyones_neighbour_is_written_a_little_at_a_time(cell):
    cells = pa.chunked_array([[cell, *[cell[:0]] * 999]])
    written = []

    class Sink:
        def write(self, table, wait=False):
            written.append((table.num_rows, table.nbytes, wait))

    Kept(neighbor={"text": cells}).write(pa.table({"neighbor": np.zeros(400, int)}), Sink())
    rows, sizes, waits = zip(*written, strict=True)
    assert sum(rows) == 400 and sum(sizes) > 40e6 and max(sizes) < 5e6 and all(waits)


def test_index_search_streams_block_by_block(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")
    monkeypatch.setattr("ferrule.core.output._BLOCK_LINES", 2)
    index = ferrule.ExactIndex.build(vectors(DOCS, id="n", keep="title"), device="cpu")
    with pytest.raises(InputError, match="also an input"):
        pq.write_table(DOCS, "docs.parquet")
        ferrule.ExactIndex.build("docs.parquet", device="cpu").save("docs.parquet")
    index.remove(rows=[0, 1])  # So many that the others move to new places.
    index.save("i.ferrule")
    points = [[x, 1.0] for x in (3, 7, 4, float("nan"), 8)]
    pq.write_table(pa.table({"id": list("vwxyz"), "tag": list("VWXYZ"), "e": points}), "q.parquet")
    line = "index search i.ferrule --queries q.parquet -k1 --id id --keep tag -o o.parquet"
    assert run(line.split()) == 2 and "row 3 holds a NaN" in capfd.readouterr().err
    assert run([*line.split(), "--skip-invalid"]) == 0 and "row 3" in capfd.readouterr().err
    assert pq.read_table("o.parquet").drop_columns(["rank", "distance"]).to_pydict() == {
        "query": [0, 1, 2, 4], "query_id": list("vwxz"), "query_tag": list("VWXZ"),
        "neighbor": [2, 3, 2, 3], "neighbor_id": [3, 7, 3, 7], "neighbor_title": list("cdcd"),
    }  # fmt: skip


def test_a_file_has_its_columns_even_if_every_query_is_skipped(device, tmp_path):
    asked = vectors(np.full((1, 2), np.nan), invalid="skip")
    with pytest.warns(ferrule.SkippedRowsWarning):
        path = ferrule.within(
            np.eye(2), asked, radius=9, device=device, output=tmp_path / "a.parquet"
        )
    assert pq.read_table(path).to_pydict() == {"query": [], "neighbor": [], "distance": []}
