"""Binary formats, and sources of several files."""

import gzip
import os
import subprocess
import sys
import threading
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ferrule.errors import InputError
from ferrule.tables import open_source, table, vectors
from ferrule.tables.prefetch import in_any_order, in_order
from tests.tables.support import ROWS, load, mask_of, same, saved

TABLE = pa.table({"id": list("abcdefg"), "e": list(ROWS)})


def write_arrow(path, new=pa.ipc.new_file, compression=None):
    with new(path, TABLE.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(TABLE, 3)


def vecs(matrix):
    return b"".join(len(row).to_bytes(4, "little") + row.tobytes() for row in matrix)


def binary(matrix):
    return np.array(matrix.shape, "<u4").tobytes() + matrix.tobytes()


@pytest.mark.parametrize("name", ["data.parquet", "data.csv", "data.fvecs", "data", "a[1].arrow"])
@pytest.mark.parametrize(
    "write",
    [
        lambda path: pq.write_table(TABLE, path, row_group_size=3),
        write_arrow,
        lambda path: write_arrow(path, compression="zstd"),
        lambda path: write_arrow(path, pa.ipc.new_stream),
        lambda path: write_arrow(path, pa.ipc.new_stream, "lz4"),
    ],
)
def test_tables_are_recognised_by_content(tmp_path, name, write):
    path = tmp_path / name
    write(str(path))
    found = load(path, max_bytes=40, id="id")
    same(found.values, ROWS)
    assert found.ids == list("abcdefg")
    same(load(str(path), start=2, stop=6).values, ROWS[2:6])
    with open_source(path) as source:
        assert source.boundaries() == [0, 3, 6]
        assert pa.Table.from_batches(source.table_batches()).to_pydict() == TABLE.to_pydict()


@pytest.mark.parametrize("matrix", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f4")])
def test_npy(tmp_path, matrix):
    np.save(tmp_path / "m.npy", matrix)
    same(load(tmp_path / "m.npy", max_bytes=40, start=1).values, ROWS[1:])
    with open_source(tmp_path / "m.npy") as source:
        assert source.schema is None
        assert source.matrix is None  # A mapped file that is cut short would kill the process.


@pytest.mark.parametrize(
    "suffix, dtype",
    [
        *{"fvecs": "f4", "ivecs": "i4", "bvecs": "u1"}.items(),
        *{"fbin": "f4", "ibin": "i4", "u8bin": "u1", "i8bin": "i1"}.items(),
    ],
)
def test_benchmark_formats(tmp_path, suffix, dtype):
    matrix = np.arange(35).reshape(7, 5).astype(dtype)
    content = (vecs if "vecs" in suffix else binary)(matrix)
    path = saved(tmp_path, content, f"m.{suffix}")
    same(load(path, max_bytes=40).values, matrix)
    same(load([path, path], start=5, stop=9).values, matrix[[5, 6, 0, 1]])
    with pytest.raises(InputError, match="cut off"):
        open_source(saved(tmp_path, content[:-1], path.name))


@pytest.mark.parametrize("row", [0, 4, 6])
@pytest.mark.parametrize("tensor", [False, True])
def test_a_null_row_of_a_fixed_size_list_in_parquet(tmp_path, row, tensor):
    rows = ROWS.tolist()
    rows[row] = None
    column = pa.array(rows, pa.list_(pa.float32(), 5))
    if tensor:
        column = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [5]), column)
    written = pa.table({"kind": TABLE["id"].dictionary_encode(), "e": column})
    pq.write_table(written, tmp_path / "a.parquet", row_group_size=3)
    found = load(tmp_path / "a.parquet", max_bytes=40)
    assert (found.unreadable, found.causes) == ([row], ["is null"])
    same(np.delete(found.values, row, 0), np.delete(ROWS, row, 0))
    again = pa.Table.from_batches(open_source(tmp_path / "a.parquet").table_batches())
    assert again.to_pylist() == written.to_pylist() and again["e"].type == column.type


def test_hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train"], file["group/test"], file["name"] = ROWS, ROWS[:2], list("abcdefg")
        file.create_dataset("unwritten", (10**12, 5), "f4", chunks=(10, 5))
    found = load(tmp_path / "a.h5", max_bytes=40, column="train", id="name")
    same(found.values, ROWS)
    assert found.ids == list("abcdefg")
    same(load(tmp_path / "a.h5", column="/group/test").values, ROWS[:2])
    with pytest.raises(InputError, match=r"'group/test' \(2, 5\).*'train' \(7, 5\)"):
        load(tmp_path / "a.h5")
    with pytest.raises(InputError, match="promises 1,000,000,000,000 rows"):
        load(tmp_path / "a.h5", column="unwritten")


def npy_header(shape, descr="<f4"):
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode().ljust(117)
    return b"\x93NUMPY\1\0\x76\0" + text + b"\n"


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.npy", npy_header((10**15, 5)) + bytes(40), "promises 1,000,000,000,000,000 rows"),
        ("a.npy", npy_header((1, 1), "|O") + bytes(8), "pickled"),
        ("a.npy", npy_header((2, 2, 2)) + bytes(32), "shape"),
        ("a.fbin", b"\xff\xff\xff\x7f\5\0\0\0" + bytes(40), "promises 2,147,483,647 rows"),
        ("a.u8bin", binary(ROWS), "extension"),
        ("a.fvecs", b"\0\0\0\x7f" + bytes(40), "limit is 65,536"),
        ("a.fvecs", vecs([ROWS[0], ROWS[1, :2], ROWS[2, :2]]), "row 1 gives its length as 2"),
        ("a.parquet", b"PAR1\x15" + bytes(50), "cut off"),
        ("a.parquet", b"", "empty"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.npz", b"PK\3\4" + bytes(50), "zip archive"),
        ("a.npy.gz", gzip.compress(npy_header((9, 5)) + bytes(180), mtime=0), "Unpack"),
        ("a.bin", bytes(range(256)), "not in a format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_and_foreign_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as caught:
        load(saved(tmp_path, content, name))
    assert name in str(caught.value)


def test_paths_that_lead_to_no_data(tmp_path):
    for path, message in [
        (tmp_path / "no.parquet", "no such file"),
        (tmp_path / "*.parquet", "No file matches"),
        (tmp_path, "no data files"),
        ("ftp://host/key", "must begin with s3://"),
    ]:
        with pytest.raises(InputError, match=message):
            open_source(path)


def test_rows_run_through_many_files(tmp_path):
    rows = np.random.default_rng(1).normal(size=(60, 3))
    for number in range(20):
        part = pa.table(
            {"id": range(3 * number, 3 * number + 3), "e": list(rows[3 * number :][:3])}
        )
        pq.write_table(part, tmp_path / f"part-{number:02}.parquet", row_group_size=2)
    pq.write_table(pa.table({"e": pa.nulls(0)}), tmp_path / "empty.parquet")
    for marker in ("_SUCCESS", ".part-00.parquet.crc", "README.md"):
        saved(tmp_path, "x", marker)
    for data in (tmp_path, f"{tmp_path}/*.parquet", sorted(tmp_path.glob("part*"))):
        found = load(data, id="id")
        same(found.values, rows)
        assert found.ids == list(range(60))
    same(load(tmp_path, start=7, stop=41).values, rows[7:41])
    message = str(open_source(tmp_path).invalid_row(10, "holds NaN"))
    assert f"row 10 (row 1 of {tmp_path}/part-03.parquet) holds NaN" in message


def test_files_that_differ(tmp_path):
    def files(*tables):
        for number, columns in enumerate(tables):
            pq.write_table(pa.table(columns), tmp_path / f"{number}.parquet")
        return tmp_path

    first = {"id": [1], "e": [ROWS[0]]}
    found = load(files(first, {"E": [[0.1] * 5], "ID": ["x"]}), id="id")
    same(found.values, np.array([ROWS[0].tolist(), [0.1] * 5]))
    assert found.ids == ["1", "x"]
    with pytest.raises(InputError, match="1.parquet has no column 'e'"):
        load(files(first, {"f": [ROWS[0]]}))
    with pytest.raises(InputError, match="numeric column 'y'"):
        load(files({"x": [0.5]}, {"x": [0.5], "y": [0.5]}))
    with pytest.raises(InputError, match="width 1, but .* of width 2"):
        load(files(*({"e": pa.array([[1] * n], pa.list_(pa.int8(), n))} for n in (1, 2))))
    saved(tmp_path, "1,2\n")
    with pytest.raises(InputError, match="several formats"):
        load(tmp_path)


def test_hive_partitions_are_columns_but_never_dimensions(tmp_path):
    for folder in ("lang=a%2Fb/year=2020", "lang=de/year=__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"x": [0.5], "y": [1.5]}), tmp_path / folder / "0.parquet")
    for data in (tmp_path, f"{tmp_path}/**/*.parquet"):
        with open_source(vectors(data, id="lang")) as source:
            assert source.columns_used == ("x", "y")
            assert source.ids().to_pylist() == ["a/b", "de"]
            assert mask_of(source, pc.field("year") >= 2020).tolist() == [True, False]
            assert pa.Table.from_batches(source.table_batches())["year"].to_pylist() == [2020, None]


def test_only_the_needed_row_groups_and_columns_are_touched(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(TABLE, path, row_group_size=3)
    content, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group, column in [(0, 0), (1, 0), (2, 0), (1, 1)]:
        chunk = metadata.row_group(group).column(column)
        content[chunk.data_page_offset : chunk.data_page_offset + 20] = b"\xff" * 20
    fixed = TABLE.set_column(1, "e", TABLE["e"].cast(pa.list_(pa.float32(), 5)))
    pq.write_table(fixed, tmp_path / "lead.parquet")
    path.write_bytes(content)
    both = [tmp_path / "lead.parquet", path]
    same(load(both, start=13).values, ROWS[6:])
    same(load(both, start=7, stop=10).values, ROWS[:3])
    with pytest.raises(InputError, match="a.parquet"):
        load(both)
    with pytest.raises(InputError, match="a.parquet"):
        list(open_source(both).unordered_batches(100))


def test_a_column_name_that_is_not_utf8_is_refused(tmp_path):
    write_arrow(path := str(tmp_path / "a.arrows"), pa.ipc.new_stream)
    content = (tmp_path / "a.arrows").read_bytes()
    saved(tmp_path, content.replace(b"\2\0\0\0id", b"\2\0\0\0i\x90"), "a.arrows")
    with pytest.raises(InputError, match="damaged"):
        load(path)


def test_parallel_decoding_keeps_the_order_and_leaves_no_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_BYTES", 1000)
    monkeypatch.setattr(table, "usable_cores", lambda: 8)
    rows = np.arange(20_000, dtype=np.float32).reshape(-1, 4)
    pq.write_table(pa.table({"e": list(rows)}), tmp_path / "a.parquet", row_group_size=300)
    same(load(tmp_path / "a.parquet").values, rows)
    source = open_source(tmp_path / "a.parquet")
    ready = sorted(source.unordered_batches(1000), key=lambda batch: batch.start)
    same(np.concatenate([batch.values for batch in ready]), rows)
    assert all(batch.values[0, 0] == 4 * batch.start for batch in ready)
    for batches in (source.batches(1000), source.unordered_batches(1000)):
        next(batches)
        batches.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "ferrule-read"]


@pytest.mark.parametrize(
    "run", [partial(in_order, lanes=3, depth=4), partial(in_any_order, threads=3)]
)
def test_read_ahead_is_parallel_and_bounded(run):
    together = threading.Barrier(3, timeout=30)
    made = []

    def produce():
        together.wait()
        for item in range(1000):
            made.append(item)
            yield item

    items = run([produce] * 50)
    assert len(list(islice(items, 10))) == 10
    items.close()
    assert len(made) <= 10 + 3 * 4


def test_parquet_to_parquet_loads_no_heavy_module_and_exits_while_reading(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    script = """if True:
        import sys
        from ferrule.tables import open_source, open_writer, vectors
        source = open_source(vectors(["a.parquet"] * 9, id="id"))
        with open_writer("b.parquet") as writer:
            writer.write(next(source.table_batches()))
        source.ids()
        abandoned = source.batches(20)
        next(abandoned)
        print({"pandas", "pyarrow.dataset", "pyarrow.compute"} & set(sys.modules))
    """
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"set()\n", b"")
