"""A file that changes in mid-run, and outputs that fail."""

import errno
import os

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule import FerruleError, InputError
from ferrule.cli import run
from ferrule.tables import Outputs, open_source
from tests.tables.support import numbered, numbers_in

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture
def on_cpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")


def table(rows):
    return pa.table({"e": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})


def arrow_stream(path, rows):
    with pa.ipc.new_stream(path, table(rows).schema) as writer:
        writer.write_table(table(rows), 100)


WRITERS = {
    "a.npy": np.save,
    "a.parquet": lambda path, rows: pq.write_table(table(rows), path, row_group_size=100),
    "a.feather": lambda path, rows: pyarrow.feather.write_feather(
        table(rows), path, "uncompressed"
    ),
    "a.arrows": arrow_stream,
    "a.csv": lambda path, rows: np.savetxt(path, rows, "%.1f", ","),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("change", ["replace", "overwrite", "cut", "remove"])
@pytest.mark.parametrize("read_first", [0, 1])
def test_the_old_rows_or_an_error(name, change, read_first):
    old = np.full((1000, 4), 0.5)
    WRITERS[name](name, old)
    os.utime(name, (1, 1))
    with open_source(name) as source:
        found, batches = [], source.batches(320) if read_first else None
        if batches is not None:
            found.append(next(batches).values)
        if change in ("replace", "overwrite"):
            WRITERS[name](f"new-{name}" if change == "replace" else name, old + 1)
        actions = {
            "replace": lambda: os.replace(f"new-{name}", name),
            "cut": lambda: os.truncate(name, 200),
            "remove": lambda: os.remove(name),
        }
        actions.get(change, lambda: None)()
        try:
            found += [batch.values for batch in batches or source.batches(320)]
        except InputError as error:
            assert f"{name} was" in str(error) and "while it was read" in str(error)
        else:
            assert read_first and np.array_equal(np.concatenate(found), old)


def test_a_matrix_file_cut_short_during_a_search_does_not_kill_the_process():
    rows = np.random.default_rng(0).normal(size=(5000, 64))
    np.save("a.npy", rows)

    def cut(*_):
        os.truncate("a.npy", 200)

    try:
        found = ferrule.knn("a.npy", rows[-40:], k=1, memory="2MiB", progress=cut)
    except InputError as error:
        assert "cut short" in str(error)
    else:
        assert found.indices.ravel().tolist() == list(range(4960, 5000))
    assert os.path.getsize("a.npy") == 200


@pytest.mark.parametrize("failing", ["a.csv", "b.csv", "c.csv"])
def test_a_rename_that_fails_undoes_the_others(tmp_path, monkeypatch, failing):
    (tmp_path / "a.csv").write_text("old")
    rename = os.replace

    def refusing(draft, target):
        if os.path.basename(target) == failing:
            raise OSError(errno.EIO, "Input/output error")
        rename(draft, target)

    monkeypatch.setattr(os, "replace", refusing)
    with pytest.raises(FerruleError, match=f"Cannot write {failing}: Input"), Outputs() as outputs:
        for name in ("a.csv", "b.csv", "c.csv"):
            outputs.table(name).write(numbered([1]))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.csv": "old"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "line",
    [
        "kmeans in.parquet -k 2 --centroids old.csv -o full.csv",
        "kmeans in.parquet -k 2 --centroids full.csv -o old.csv",
        "dedup in.parquet --clean old.csv -o full.csv",
        "dedup in.parquet --clean full.csv -o old.csv",
        "pca in.parquet --plot full.svg -o old.csv",
    ],
)
def test_a_full_disk_leaves_every_output_of_a_command_as_it_was(tmp_path, capfd, line):
    pq.write_table(numbered([0, 5, 5]), "in.parquet")
    (tmp_path / "old.csv").write_text("old")
    for name in ("full.csv", "full.svg"):
        os.symlink("/dev/full", name)
    assert run(line.split()) == 1
    assert "Cannot write full." in capfd.readouterr().err
    assert (tmp_path / "old.csv").read_text() == "old" and len(os.listdir()) == 4


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_an_arrow_stream_is_read_again_without_a_copy_on_disk(monkeypatch, codec):
    monkeypatch.setattr("ferrule.tables.parts.Spill.keep", None)
    options = pa.ipc.IpcWriteOptions(compression=codec)
    with pa.ipc.new_stream("a.arrow", numbered([]).schema, options=options) as writer:
        for numbers in ([0, 1], [], [2], [3, 4]):
            writer.write_batch(numbered([9]).to_batches()[0][:0])
            writer.write_table(numbered(numbers))
    assert numbers_in("a.arrow") == [0, 1, 2, 3, 4]


def test_a_folder_made_for_outputs_goes_with_them():
    with pytest.raises(KeyError), Outputs() as outputs:
        outputs.table(outputs.folder("new") / "a.csv").close()
        raise KeyError
    assert os.listdir() == []
    with Outputs() as outputs:
        outputs.table(outputs.folder("new") / "a.csv").write(numbered([1]))
    assert os.listdir("new") == ["a.csv"]


@pytest.mark.parametrize("memory", [None, "4MiB"])
def test_a_matrix_file_goes_to_the_device_in_pieces(device, memory):
    rows = np.random.default_rng(0).normal(size=(40_001, 67)).astype(np.float32)
    np.save("a.npy", rows)
    chosen = [0, 15_651, 15_652, 40_000]
    for source, width in (("a.npy", 67), (ferrule.vectors("a.npy", dims=60), 60)):
        found = ferrule.knn(source, rows[chosen, :width], k=1, device=device, memory=memory)
        assert found.indices.ravel().tolist() == chosen and not found.distances.any()
