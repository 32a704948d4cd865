"""Saved indexes that have been, or are then, added to and removed from."""

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from tests.algorithms.index import make_fixtures
from tests.algorithms.index.kinds import (
    KINDS,
    checked_recall,
    embeddings,
)
from tests.algorithms.index.test_changes import built, documents
from tests.algorithms.index.test_files import fixture, refusal, rewrite


@pytest.mark.parametrize("name", KINDS)
def test_a_file_of_the_first_version_can_be_added_to(name, tmp_path):
    data, index = make_fixtures.rows(), ferrule.load(fixture(name), device="cpu")
    new = pa.table({"name": ["r3", "new"], "vector": list(data[[3, 4]] + 1)})
    with pytest.raises(ferrule.InputError, match="Name their column"):
        index.add(new)
    assert index.add(ferrule.vectors(new, id="name"), replace=True) == range(120, 122)
    index.save(tmp_path / "index")
    index = ferrule.load(tmp_path / "index", device="cpu")
    found = index.search(data[[3, 4, 5]] + np.float32([[1], [1], [0]]), 1, **KINDS[name].knob)
    assert found.to_arrow()["neighbor_id"].to_pylist() == ["r3", "new", "r5"]
    assert len(index) == 121


@pytest.mark.parametrize("name", KINDS)
def test_files_of_the_second_version_still_load(device, name):
    data = make_fixtures.rows()
    index = ferrule.load(fixture(name).with_name(f"{name}-v2.ferrule"), device=device)
    live = np.isfinite(data).all(axis=1) & ~np.isin(np.arange(120), make_fixtures.REMOVED)
    queries = data[[1, 50, 80, 99, 115]] + 0.25
    found = index.search(queries, 3, **KINDS[name].knob)
    assert checked_recall(found, np.nan_to_num(data), queries, mask=live) == 1 and len(index) == 89
    table, rows = found.to_arrow(), found.indices.ravel()
    assert table["neighbor_id"].to_pylist() == [f"r{row}" for row in rows]
    assert table["neighbor_even"].to_pylist() == (rows % 2 == 0).tolist()


@pytest.mark.parametrize(
    "edit",
    [
        lambda _, sections: sections["numbers"].put(0, 50),
        lambda _, sections: sections["numbers"].put(-1, 100),
        lambda _, sections: sections["removed"].put(0, 70),
        lambda _, sections: sections["added"].put(0, np.nan),
        lambda _, sections: sections["queries"].put(0, np.nan),
        lambda _, sections: sections["kept"].put(range(8, 200), 255),
        lambda table, _: table["sections"].pop("added"),
        lambda table, _: table["sections"]["added"].update(shape=[10, 23]),
        lambda table, _: table["settings"].update(built=61),
        lambda table, _: table["settings"].update(dropped=-1),
        lambda table, _: table.update(id_column=3),
        lambda table, _: table.update(calibrations=[]),
        lambda table, _: table["calibrations"]["tunings"][0].update(floor=["beam", 0, 1, "rows"]),
    ],
)
def test_a_changed_index_that_contradicts_itself_is_refused(edit, tmp_path):
    data, queries = embeddings(110, 4)
    index = built(KINDS["ivf"], data, 100)
    index.remove(rows=range(40))
    index.add(documents(data, range(100, 110)))
    index.remove(rows=[50])
    index.calibrate(queries)
    index.save(tmp_path / "sound")
    assert (
        len(
            ferrule.load(
                rewrite(tmp_path / "sound", tmp_path / "same", lambda *_: None), device="cpu"
            )
        )
        == 69
    )
    assert "damaged" in refusal(rewrite(tmp_path / "sound", tmp_path / "crafted", edit))
