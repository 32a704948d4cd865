"""Which files a folder stands for, and what its manifest decides."""

import json
import os
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ferrule import InputError, SkippedRowsWarning
from ferrule.tables import open_source, open_writer, vectors
from tests.tables.support import load, numbered, numbers_in, saved

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def parquet(path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(numbered(numbers), path)


def arrow(path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(path, numbered(numbers).schema) as writer:
        writer.write_table(numbered(numbers))


def test_parts_with_and_without_an_extension(tmp_path):
    parquet(tmp_path / "20260101_0", [0, 1])
    saved(tmp_path, "{}", "notes.json")
    with pytest.warns(SkippedRowsWarning, match="1 file .*notes.json"):
        assert numbers_in(tmp_path) == [0, 1]
    (tmp_path / "notes.json").unlink()
    parquet(tmp_path / "part-1.parquet", [2])
    for name in ("_SUCCESS", ".part-1.parquet.crc", "README.md", ".git/HEAD", ".DS_Store"):
        saved(tmp_path, "x", name)
    assert numbers_in(tmp_path) == numbers_in(f"{tmp_path}/*") == [0, 1, 2]


def test_text_parts_without_an_extension(tmp_path):
    saved(tmp_path, "x,y\n0.5,1\n", "part-00000")
    saved(tmp_path, "x,y\n1.5,2\n", "part-00001.csv")
    saved(tmp_path, "Exported in May\n", "NOTES")
    with pytest.warns(SkippedRowsWarning, match="1 file .*NOTES"):
        assert load(tmp_path).values.tolist() == [[0.5, 1], [1.5, 2]]


def test_every_file_left_out_is_counted(tmp_path):
    others = ["b.parquet.bak", "_c.parquet", ".d.parquet", "_temporary/0/e.parquet", "_temporary/f"]
    for number, name in enumerate(["a.parquet", *others]):
        parquet(tmp_path / name, [number])
    with pytest.warns(SkippedRowsWarning) as caught:
        assert numbers_in(tmp_path) == [0]
    messages = [str(warning.message) for warning in caught]
    assert sum(int(message.split()[2]) for message in messages) == len(others)
    assert all(name.split("/")[0] in " ".join(messages) for name in others)
    assert {warning.filename for warning in caught} == {sys.modules[load.__module__].__file__}


def test_a_working_folder_with_wildcards_in_its_name(tmp_path, monkeypatch):
    parquet(tmp_path / "[a]" / "0.parquet", [4])
    monkeypatch.chdir(tmp_path / "[a]")
    assert numbers_in("*.parquet") == numbers_in(".") == numbers_in(tmp_path / "[a]") == [4]


def test_splits_among_a_folders_files_are_pointed_out(tmp_path):
    parquet(tmp_path / "test-00000-of-00001.parquet", [0])
    parquet(tmp_path / "train-00000-of-00001.parquet", [1])
    with pytest.warns(UserWarning, match="splits test, train"):
        assert numbers_in(tmp_path) == [0, 1]


def save_dataset(folder, **files):
    for name, numbers in files.items():
        arrow(folder / f"{name}.arrow", numbers)
    arrow(folder / "cache-0a1b.arrow", [99])
    saved(folder, "{}", "dataset_info.json")
    listed = [{"filename": f"{name}.arrow"} for name in files]
    saved(folder, json.dumps({"_data_files": listed}), "state.json")


def test_a_saved_dataset_is_the_files_that_it_lists(tmp_path):
    folder = tmp_path / "saved"
    save_dataset(folder, b=[0, 1], a=[2])
    assert numbers_in(folder) == [0, 1, 2]
    assert numbers_in(folder / "a.arrow") == [2]
    for part in (f"{folder}/*.arrow", f"{folder}/*", sorted(folder.iterdir())):
        with pytest.warns(SkippedRowsWarning, match="1 file .*cache-0a1b"):
            assert numbers_in(part) == [2, 0, 1]
    with pytest.raises(InputError, match="not one of the files"):
        load(folder / "cache-0a1b.arrow")
    arrow(folder / "older.arrow", [98])
    with pytest.warns(SkippedRowsWarning, match="older.arrow"):
        assert numbers_in(tmp_path) == [0, 1, 2]
    (folder / "a.arrow").unlink()
    with pytest.raises(InputError, match="lists 'a.arrow', which the folder lacks"):
        load(folder)


def test_several_splits_ask_which_one(tmp_path):
    save_dataset(tmp_path / "train", a=[0])
    saved(tmp_path, '{"splits": ["train"]}', "dataset_dict.json")
    assert numbers_in(tmp_path) == [0]
    save_dataset(tmp_path / "test", a=[1])
    saved(tmp_path, '{"splits": ["train", "test"]}', "dataset_dict.json")
    with pytest.raises(InputError, match="splits 'train', 'test'. Choose one, as in .*/train"):
        load(tmp_path)
    assert numbers_in(tmp_path / "test") == [1]
    assert numbers_in([tmp_path / "train", tmp_path / "test"]) == [0, 1]


def test_the_download_cache_of_a_dataset(tmp_path):
    arrow(tmp_path / "docs-train.arrow", [0])
    arrow(tmp_path / "cache-0a1b.arrow", [99])
    saved(tmp_path, '{"splits": {"train": {}}}', "dataset_info.json")
    assert numbers_in(tmp_path) == [0]
    arrow(tmp_path / "docs-test.arrow", [1])
    saved(tmp_path, '{"splits": {"train": {}, "test": {}}}', "dataset_info.json")
    with pytest.raises(InputError, match="splits 'train', 'test'"):
        load(tmp_path)
    assert numbers_in(f"{tmp_path}/*-test*.arrow") == [1]


def test_a_dataset_as_its_library_saves_and_maps_it(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset(numbered(range(6))).save_to_disk(tmp_path / "d", num_shards=2)
    datasets.load_from_disk(str(tmp_path / "d")).map(lambda row: {"more": 1})
    assert len(list(tmp_path.glob("d/*.arrow"))) == 3
    assert numbers_in(tmp_path / "d") == list(range(6))


@pytest.fixture
def delta(tmp_path):
    """Rows 0 to 5 in two partitions, without row 2."""
    deltalake = pytest.importorskip("deltalake")
    table = numbered(range(6)).append_column("lang", pa.array(["en", "d/é %"] * 3))
    deltalake.write_deltalake(tmp_path / "t", table, partition_by=["lang"])
    deltalake.DeltaTable(tmp_path / "t").delete("n = 2")
    return tmp_path / "t"


def test_delta_gives_its_live_rows(delta, monkeypatch):
    for whole in (delta, delta.parent, f"{delta.parent}/*", f"{delta}/**"):
        assert sorted(numbers_in(whole)) == [0, 1, 3, 4, 5]
    with open_source(vectors(delta, id="n")) as source:
        found = dict(zip(source.ids().to_pylist(), source.column("lang").to_pylist(), strict=True))
        assert found == {0: "en", 4: "en", 1: "d/é %", 3: "d/é %", 5: "d/é %"}
        for file in delta.glob("lang=en/*"):
            with pytest.raises(InputError, match="an input"):
                open_writer(file, inputs=source.files)
    (delta.parent / "link").symlink_to(delta / "lang=en")
    monkeypatch.chdir(delta / "lang=en")
    files = sorted(delta.glob("lang=en/*"), key=os.path.getmtime)
    for part in (delta / "lang=en", f"{delta}/lang=en/*.parquet", ".", files, "../../link"):
        with pytest.warns(SkippedRowsWarning, match="1 file .not in the current version"):
            assert numbers_in(part) == [0, 4]
    with pytest.warns(SkippedRowsWarning, match="1 file"):
        assert sorted(numbers_in(f"{delta}/**/*.parquet")) == [0, 1, 3, 4, 5]
    with pytest.raises(InputError, match="not in its current version"):
        load(files[0])


def test_delta_with_deletion_vectors(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    settings = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path, numbered(range(4)), configuration=settings)
    deltalake.DeltaTable(tmp_path).delete("n = 2")
    with pytest.warns(UserWarning, match="no fixed order"):
        assert sorted(numbers_in(tmp_path)) == [0, 1, 3]
    with pytest.raises(InputError, match="Pass the whole table"):
        load(f"{tmp_path}/*.parquet")


def test_lance_gives_its_live_rows(tmp_path):
    lance = pytest.importorskip("lance")
    lance.write_dataset(numbered(range(6)), tmp_path / "t", max_rows_per_file=4).delete("n = 2")
    assert numbers_in(tmp_path / "t") == [0, 1, 3, 4, 5]
    for part in (tmp_path / "t" / "data", f"{tmp_path}/t/data/*.lance"):
        with pytest.raises(InputError, match="Lance table .* Pass the whole table"):
            load(part)


def test_iceberg_gives_its_live_rows(tmp_path):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("c", uri="sqlite://", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", numbered([0]).schema, location=f"file://{tmp_path}/t")
    table.append(numbered(range(4)))
    before = table.metadata_location
    table.delete("n = 2")
    with pytest.warns(UserWarning, match="newest metadata file, 00002"):
        assert numbers_in(tmp_path / "t") == [0, 1, 3]
    assert numbers_in(table) == numbers_in(table.metadata_location) == [0, 1, 3]
    assert numbers_in(table.scan("n > 0")) == [1, 3]
    saved(tmp_path, os.path.basename(before), "t/metadata/version-hint.text")
    assert numbers_in(tmp_path / "t") == numbers_in(before) == [0, 1, 2, 3]
    with pytest.raises(InputError, match="Iceberg table .* Pass the whole table"):
        load(f"{tmp_path}/t/data/*.parquet")


def test_hudi_gives_its_live_rows(tmp_path):
    pytest.importorskip("hudi")
    settings = {
        "name": "t", "type": "COPY_ON_WRITE", "version": "6", "base.file.format": "PARQUET",
        "recordkey.fields": "n", "checksum": "0",
        "keygenerator.class": "org.apache.hudi.keygen.NonpartitionedKeyGenerator",
    }  # fmt: skip
    lines = [f"hoodie.table.{key}={value}" for key, value in settings.items()]
    saved(
        tmp_path,
        "\n".join([*lines, "hoodie.timeline.layout.version=1"]),
        ".hoodie/hoodie.properties",
    )
    for instant, numbers in (("20240101000000000", [0, 1, 2]), ("20240102000000000", [0, 1])):
        name = f"group-0_0-1-1_{instant}.parquet"
        table = numbered(numbers)
        for own in ("file_name", "partition_path", "record_key", "commit_seqno", "commit_time"):
            table = table.add_column(0, f"_hoodie_{own}", pa.array([instant] * len(numbers)))
        pq.write_table(table, tmp_path / name)
        commit = {"partitionToWriteStats": {"": [{"fileId": "group-0", "path": name}]}}
        saved(tmp_path, json.dumps(commit), f".hoodie/{instant}.commit")
    assert numbers_in(tmp_path) == [0, 1]


@pytest.mark.parametrize(
    ("sign", "module", "package"),
    [
        ("_delta_log/0.json", "deltalake", "deltalake"),
        (".hoodie/hoodie.properties", "hudi", "hudi"),
        ("metadata/v1.metadata.json", "pyiceberg.table", "pyiceberg"),
        ("_versions/1.manifest", "lance", "pylance"),
    ],
)
def test_a_table_without_its_library_is_refused(tmp_path, monkeypatch, sign, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    saved(tmp_path, "{}", f"t/{sign}")
    parquet(tmp_path / "t/data/day=1/0.parquet", [0])
    for whole in (tmp_path, tmp_path / "t"):
        with pytest.raises(InputError, match=f"deleted rows.*pip install {package}"):
            load(whole)
    for part in ("t/data", "t/data/day=1", "t/data/day=1/0.parquet", "*/*/*/*.parquet"):
        with pytest.raises(InputError, match="deleted rows"):
            load(tmp_path / part)
    assert load(saved(tmp_path, "0.5,1\n", "t/queries.csv")).values.tolist() == [[0.5, 1]]
