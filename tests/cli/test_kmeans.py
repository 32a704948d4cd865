import numpy as np
import pyarrow.parquet as pq
import pytest

import ferrule


def test_labels_come_with_ids_kept_columns_and_sizes(cli, docs):
    np.save("start.npy", [[0.0, 1], [15, 1]])
    done = cli("kmeans docs.parquet -k 2 --init start.npy --id id --keep year")
    assert done.out.splitlines()[0].replace('"', "") == "row,cluster,distance,id,year"
    assert done.column("cluster") == list("00001")
    assert [float(cell) for cell in done.column("distance")] == [2.75, 1.75, 0.25, 4.25, 0]
    assert "cluster sizes: 4 (#0), 1 (#1)" in done.err
    assert "2 clusters, inertia 28.75 after 1 iteration" in done.err


@pytest.mark.parametrize("name", ["centres.parquet", "centres.npy", "centres.csv"])
def test_written_centroids_serve_as_a_start(cli, docs, name):
    first = cli(f"kmeans docs.parquet -k 3 --centroids {name} -q")
    again = cli(f"kmeans docs.parquet -k 3 --init {name} --iterations 0 -q")
    assert (again.code, again.out, first.err.count("sizes")) == (0, first.out, 0)


def test_the_table_of_centroids(cli, docs):
    assert cli("kmeans docs.parquet -k 1 --centroids c.parquet -o labels.parquet").code == 0
    expected = {"cluster": [0], "size": [5], "centroid": [[5.2, 1]]}
    assert pq.read_table("c.parquet").to_pydict() == expected
    assert pq.read_table("labels.parquet")["cluster"].to_pylist() == [0] * 5


def test_many_sizes_are_summed_up(cli):
    np.save("rows.npy", np.repeat(np.arange(20.0), np.arange(1, 21))[:, None])
    told = cli("kmeans rows.npy -k 20").err
    assert "largest 20 (#" in told and "median 10; smallest 1" in told


def test_a_map_is_drawn_and_skipped_rows_are_told_once(cli, tmp_path):
    pytest.importorskip("matplotlib")
    rows = np.random.default_rng(0).normal(size=(200, 5))
    rows[3] = np.nan
    np.save("rows.npy", rows)
    done = cli("kmeans rows.npy -k 4 --skip-invalid --plot map.png")
    assert len(done.column("row")) == 199 and done.err.count("skipped 1 invalid row") == 1
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_examples_are_printed_as_text_and_never_into_the_table(cli, docs):
    titles = ["zero", "[b]one\n\x1b[2J", "три", "seven", None]
    pq.write_table(docs.set_column(2, "title", [titles]), "docs.parquet")
    np.save("start.npy", [[15.0, 1], [0, 1]])
    command = "kmeans docs.parquet -k 2 --init start.npy --examples 2 -q"
    expected = "cluster 1 (4 rows)\n  row 2  три\n  row 1  [b]one \\x1b[2J\n"
    expected += "cluster 0 (1 row)\n  row 4\n"
    piped = cli(f"{command} --label title")
    assert (len(piped.column("row")), piped.err) == (5, expected)
    assert cli(f"{command} --label title -o out.csv").out == expected
    assert "  row 2  c\n" in cli(f"{command} --id id").err


def test_the_map_is_the_one_that_python_draws(cli, docs, tmp_path):
    pytest.importorskip("matplotlib")
    assert cli("kmeans docs.parquet -k 2 --seed 3 --label title --plot a.svg").code == 0
    ferrule.kmeans("docs.parquet", 2, seed=3).plot("b.svg", label="title")
    assert (tmp_path / "a.svg").read_text() == (tmp_path / "b.svg").read_text()
    assert ": five<" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-k 6", "5 rows, too few for 6 clusters"),
        ("-k 2 --metric dot", "Use euclidean or cosine"),
        ("-k 2 --init best", "use k-means++, random, or a file"),
        ("-k 2 --init docs.parquet", "init has 5 rows, but clusters is 2"),
        ("-k 2 -o c.csv", "Two outputs"),
        ("-k 2 --layout pca", "Add --plot"),
        ("-k 2 --label title", "--plot and --examples"),
        ("-k 2 --examples 0", "--examples is 0"),
        ("-k 2 --plot map.png --layout umap", "use neighbors or pca"),
        ("-k 2 --plot map.bmp", ".png, .svg, .pdf, .html"),
        ("-k 2 --plot map.png --label nothing", "title"),
        ("-k 2 --plot map.png --label embedding", "Choose a column of text"),
    ],
)
def test_bad_input_leaves_no_file(cli, docs, tmp_path, options, message):
    done = cli(f"kmeans docs.parquet --centroids c.csv {options}")
    assert done.code == 2 and message in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["docs.parquet"]
