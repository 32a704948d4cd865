"""Saving and loading, and the refusal of files that cannot be trusted."""

import json
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.algorithms.index.storage import file_format
from tests.algorithms.index import make_fixtures
from tests.algorithms.index.kinds import KINDS, checked_recall, embeddings, every_kind
from tests.algorithms.reference import assert_same


def fixture(name):
    return Path(__file__).parent / "fixtures" / f"{name}-v1.ferrule"


def refusal(path):
    with pytest.raises(ferrule.InputError) as caught:
        ferrule.load(path, device="cpu")
    assert path.name in str(caught.value)
    return str(caught.value)


def rewrite(source, target, edit):
    """Copies a file with valid checksums after `edit(table, sections)`."""
    data = bytearray(source.read_bytes())
    (offset,) = struct.unpack_from("<Q", data, 16)
    table = json.loads(data[offset:])
    sections = {
        name: np.ndarray(entry["shape"], entry["type"], data, entry["offset"])
        for name, entry in table["sections"].items()
    }
    edit(table, sections)
    text = json.dumps(table | {"checksums": [zlib.crc32(data[36:offset])]}).encode()
    header = data[:12] + struct.pack("<IQQ", zlib.crc32(text), offset, len(text))
    target.write_bytes(header + struct.pack("<I", zlib.crc32(header)) + data[36:offset] + text)
    return target


@every_kind
@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_a_loaded_index_answers_as_the_saved_one(device, kind, metric, tmp_path, monkeypatch):
    monkeypatch.setattr(file_format, "BLOCK_BYTES", 10_001)
    data, queries = embeddings(900, 8)
    data[500:600] = data[:100]
    saved = kind.build(data.astype(ml_dtypes.bfloat16), device, metric=metric)
    saved.save(tmp_path / "index")
    loaded = ferrule.load(tmp_path / "index", device=device)
    assert repr(loaded) == repr(saved)
    assert_same(loaded.search(queries, **kind.knob), saved.search(queries, **kind.knob))

    before = (tmp_path / "index").read_bytes()
    loaded.save(tmp_path / "index")  # over the very file that it has mapped
    assert (tmp_path / "index").read_bytes() == before
    assert_same(loaded.search(queries, **kind.knob), saved.search(queries, **kind.knob))


@every_kind
def test_an_index_moves_between_a_gpu_and_the_cpu(gpu, kind, tmp_path):
    data, queries = embeddings(1000, 20)
    for source, target in ((gpu, "cpu"), ("cpu", gpu)):
        kind.build(data, source, metric="cosine").save(tmp_path / "index")
        found = ferrule.load(tmp_path / "index", device=target).search(queries, **kind.knob)
        assert checked_recall(found, data, queries, "cosine") > 0.9


@pytest.mark.parametrize("name", KINDS)
def test_files_of_the_first_version_still_load(device, name):
    data, queries = make_fixtures.rows(), make_fixtures.rows()[[1, 40, 99]] + 0.25
    found = ferrule.load(fixture(name), device=device).search(queries, 3, **KINDS[name].knob)
    valid = np.isfinite(data).all(axis=1)
    assert checked_recall(found, np.nan_to_num(data), queries, mask=valid) == 1
    assert found.to_arrow()["neighbor_id"].to_pylist() == [f"r{n}" for n in found.indices.ravel()]


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([2**63, 7, None], pa.uint64()),
        pa.array(["007", "a long id, kept out of line", ""], pa.string_view()),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (["x"], ["y", "x"])]),
    ],
    ids=lambda ids: str(ids.type),
)
def test_ids_keep_their_values_and_type(ids, tmp_path):
    table = pa.table({"id": ids, "vector": [[0.0], [1.0], [2.0]]})
    ferrule.ExactIndex.build(ferrule.vectors(table, id="id"), device="cpu").save(tmp_path / "index")
    found = ferrule.load(tmp_path / "index", device="cpu").search([0.0], 3).to_arrow()
    assert found["neighbor_id"].type == ids.type
    assert found["neighbor_id"].to_pylist() == ids.to_pylist()


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ferrule.ExactIndex.build(np.eye(3), device="cpu").save("~/index")
    assert (tmp_path / "index").is_file()
    assert len(ferrule.load("~/index", device="cpu")) == 3


@every_kind
def test_saving_over_the_file_that_an_index_was_loaded_from(kind, tmp_path):
    (data, queries), path = embeddings(300, 5), tmp_path / "index"
    kind.build(data, "cpu").save(path)
    index, saved = ferrule.load(path, device="cpu"), path.read_bytes()
    before = index.search(queries, **kind.knob)
    index.save(path)
    assert path.read_bytes() == saved
    kind.build(queries, "cpu").save(path)
    assert_same(index.search(queries, **kind.knob), before)


def test_loading_on_the_cpu_maps_the_rows_and_does_not_copy_them(tmp_path):
    data, _ = embeddings(2000, 0, 256)
    KINDS["ivf"].build(data.astype(np.float64), "cpu").save(tmp_path / "index")
    with ferrule.Device("cpu") as device, ferrule.load(tmp_path / "index", device=device):
        device.synchronize()
        assert device.pool.used < 1.2 * data.nbytes  # the float32 codes alone


@pytest.mark.parametrize("name", KINDS)
def test_any_cut_or_flipped_bit_is_refused(name, tmp_path):
    whole, path = fixture(name).read_bytes(), tmp_path / "hurt.ferrule"
    for at in [*range(40), *range(40, len(whole), 211), len(whole) - 1]:
        path.write_bytes(whole[:at])
        assert "cut off" in refusal(path) or at == 0
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        assert "damaged" in refusal(path) or 8 <= at < 12
    path.write_bytes(whole + b"\0")
    assert "too long" in refusal(path)


def test_a_newer_version_or_kind_is_refused_as_such(tmp_path):
    whole, path = fixture("ivf").read_bytes(), tmp_path / "newer.ferrule"
    path.write_bytes(whole[:8] + struct.pack("<I", 3) + whole[12:])
    assert "format version is 3, newer" in refusal(path)
    rewrite(fixture("ivf"), path, lambda table, _: table.update(kind="tree"))
    assert "no index of kind tree" in refusal(path)
    rewrite(fixture("ivf"), path, lambda table, _: table.update(metric="jaccard"))
    assert "no metric jaccard. Upgrade" in refusal(path)


@pytest.mark.parametrize("name", KINDS)
def test_unknown_keys_and_sections_are_ignored(name, tmp_path):
    def extend(table, _):
        table["note"], table["settings"]["extra"] = "added later", 1
        table["sections"]["extra"] = table["sections"]["rows"]

    path, query = (
        rewrite(fixture(name), tmp_path / "newer.ferrule", extend),
        make_fixtures.rows()[1],
    )
    newer, plain = (ferrule.load(file, device="cpu") for file in (path, fixture(name)))
    assert_same(newer.search(query, **KINDS[name].knob), plain.search(query, **KINDS[name].knob))


def test_other_things_than_an_index_are_refused(tmp_path):
    np.save(tmp_path / "rows.npy", np.eye(3))
    assert "not a ferrule index" in refusal(tmp_path / "rows.npy")
    assert "not a ferrule index" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent")


@pytest.mark.parametrize("name", KINDS)
def test_offsets_are_checked_even_if_the_checksums_hold(name, tmp_path):
    path = rewrite(fixture(name), tmp_path / "crafted.ferrule", lambda *_: None)
    assert len(ferrule.load(path, device="cpu")) == len(make_fixtures.rows())
    for section, array in file_format.IndexFile(fixture(name)).sections.items():
        for value in (-2, 2**30) if array.dtype in (np.int32, np.int64) else ():
            rewrite(fixture(name), path, lambda _, found: found[section].put(-1, value))  # noqa: B023
            assert "damaged" in refusal(path), section
        for change in ({"offset": 2**40}, {"shape": [2**40]}, {"shape": [-1]}, {"type": "object"}):
            rewrite(fixture(name), path, lambda t, _: t["sections"][section].update(change))  # noqa: B023
            assert "damaged" in refusal(path), section


@pytest.mark.parametrize(
    "edit",
    [
        lambda _, sections: sections["next_twin"].put(50, 50),
        lambda _, sections: sections["next_twin"].put([1, make_fixtures.SKIPPED], [-1, 100]),
        lambda _, sections: sections["members"].put(0, sections["members"][1]),
        lambda _, sections: sections["members"].put(0, make_fixtures.SKIPPED),
        lambda _, sections: sections["starts"].put(1, sections["starts"][2] + 1),
        lambda _, sections: sections["centroids"].put(0, np.nan),
        lambda _, sections: sections["rows"].put(0, np.inf),
        lambda _, sections: sections["ids"].put(range(8, 200), 255),
        lambda table, _: table["sections"]["rows"].update(shape=[60, 8]),
        lambda table, _: table["sections"].pop("starts"),
        lambda table, _: table["settings"].update(code_bytes=2),
        lambda table, _: table["settings"].update(exponent="1"),
        lambda table, _: table.update(metric=None),
    ],
)
def test_sections_that_contradict_each_other_are_refused(edit, tmp_path):
    assert "damaged" in refusal(rewrite(fixture("ivf"), tmp_path / "crafted.ferrule", edit))


KILLED_WHILE_SAVING = """
import os, signal, sys, ferrule
from ferrule.algorithms.index.storage import saving

def pieces(stream, array):
    yield stream.download(array[:1000])
    os.kill(os.getpid(), signal.SIGKILL)

saving._pieces = pieces
ferrule.ExactIndex.build([[1.0] * 64] * 2000, device="cpu").save(sys.argv[1])
"""


def test_a_killed_save_leaves_the_previous_file_whole(tmp_path):
    path = tmp_path / "index"
    path.write_bytes(fixture("exact").read_bytes())
    script = f"import sys; sys.path[:0] = {sys.path!r}\n{KILLED_WHILE_SAVING}"
    done = subprocess.run([sys.executable, "-c", script, path], timeout=120)
    assert done.returncode == -signal.SIGKILL
    assert max(draft.stat().st_size for draft in tmp_path.glob(".index*")) > 100_000
    assert path.read_bytes() == fixture("exact").read_bytes()


def test_a_failed_save_leaves_nothing_behind(tmp_path, monkeypatch):
    index = ferrule.load(fixture("exact"), device="cpu")
    with pytest.raises(ferrule.InputError, match="does not exist"):
        index.save(tmp_path / "absent" / "index")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(file_format.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        index.save(tmp_path / "index")
    assert not list(tmp_path.iterdir())
