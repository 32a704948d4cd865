"""`Duplicates.clean`: the data without its redundant rows."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule

DIRECTIONS = [0, 1, 0, 2, 1, 0, 3]
TABLE = pa.table({"id": np.arange(7), "vector": list(np.eye(4, dtype=np.float32)[DIRECTIONS])})


def names_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


def test_one_file_from_a_table_or_a_matrix(tmp_path):
    ferrule.duplicates(TABLE).clean(tmp_path / "table.parquet")
    assert (
        pq.read_table(tmp_path / "table.parquet").to_pylist()
        == TABLE.take([0, 1, 3, 6]).to_pylist()
    )
    ferrule.duplicates(np.eye(4)[DIRECTIONS]).clean(tmp_path / "matrix.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "matrix.npy"), np.eye(4))


def test_a_file_for_each_input_even_if_nothing_is_left_of_it(tmp_path):
    (tmp_path / "in").mkdir()
    for name, start, stop in (("a", 0, 4), ("b", 4, 4), ("c", 4, 6), ("d", 6, 7)):
        pq.write_table(TABLE[start:stop], tmp_path / f"in/{name}.parquet", row_group_size=3)
    ferrule.duplicates(tmp_path / "in").clean(f"{tmp_path}/out/")
    files = [pq.read_table(tmp_path / "out" / name) for name in names_in(tmp_path / "out")]
    assert [file["id"].to_pylist() for file in files] == [[0, 1, 3], [], [], [6]]
    assert all(file.schema.equals(pq.read_schema(tmp_path / "in/a.parquet")) for file in files)


def test_partitions_stay_in_the_names_of_folders(tmp_path):
    table = TABLE.append_column("year", [[2020] * 3 + [2021] * 4])
    pq.write_to_dataset(table, tmp_path / "in", ["year"], basename_template="part-{i}.parquet")
    ferrule.duplicates(tmp_path / "in").clean(f"{tmp_path}/out/")
    assert names_in(tmp_path / "out") == names_in(tmp_path / "in")
    assert pq.read_table(tmp_path / "out").to_pylist() == table.take([0, 1, 3, 6]).to_pylist()


def test_text_keeps_its_format_and_its_cells(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"zip,x,y\n007,1.50,0\n008,3,0\n"))
    ferrule.duplicates(ferrule.vectors(tmp_path / "a.csv.gz", column=["x", "y"])).clean(
        f"{tmp_path}/out/"
    )
    assert (tmp_path / "out/a.csv").read_text().replace('"', "").split() == [
        "zip,x,y",
        "007,1.50,0",
    ]


def test_an_input_is_never_replaced(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    found = ferrule.duplicates(tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", f"{tmp_path}/"):
        with pytest.raises(ferrule.InputError, match="also an input"):
            found.clean(path)
    assert names_in(tmp_path) == ["a.parquet"]


def test_a_file_that_changed_since_the_search_is_refused(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    found = ferrule.duplicates(tmp_path / "a.parquet")
    pq.write_table(TABLE[::-1], tmp_path / "a.parquet")
    with pytest.raises(ferrule.InputError, match=r"changed|cut short"):
        found.clean(f"{tmp_path}/out/")
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]


def test_a_folder_needs_input_files(tmp_path):
    with pytest.raises(ferrule.InputError, match="not read from files"):
        ferrule.duplicates(TABLE).clean(f"{tmp_path}/out/")
    with pytest.raises(ferrule.InputError, match="end the path with /"):
        ferrule.duplicates(TABLE).clean(tmp_path / "out/")


def test_the_other_source_is_never_replaced(tmp_path):
    (tmp_path / "test").mkdir()
    pq.write_table(TABLE, tmp_path / "part.parquet")
    pq.write_table(TABLE[:1], other := tmp_path / "test/part.parquet")
    found = ferrule.duplicates(tmp_path / "part.parquet", against=other)
    for path in (other, f"{other.parent}/"):
        with pytest.raises(ferrule.InputError, match="also an input"):
            found.clean(path)
    assert pq.read_table(other)["id"].to_pylist() == [0]


@pytest.mark.parametrize("stored", [False, True])
def test_dims_cuts_no_row_that_is_written(tmp_path, stored):
    rows = np.array([[1.0, 0, 5], [1, 0, 6], [0, 1, 7]])
    np.save(path := tmp_path / "rows.npy", rows)
    ferrule.duplicates(ferrule.vectors(path if stored else rows, dims=2)).clean(tmp_path / "c.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "c.npy"), rows[[0, 2]])
