"""`result.plot` and `result.examples`."""

import gc
import pickle
import sys
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.algorithms.kmeans import origin
from ferrule.algorithms.maps import clusters, layouts
from ferrule.pictures.plot import Plot

for library in ("matplotlib", "openTSNE", "plotly"):
    pytest.importorskip(library)

# Twelve groups, each along its own axis: no plane through them shows them all apart.
GROUP = np.arange(180) % 12
ROWS = np.eye(12)[GROUP] + np.random.default_rng(0).normal(0, 0.08, (180, 12))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scenes(monkeypatch):
    """What would be drawn. Drawing takes most of a small map's time."""
    found = []
    monkeypatch.setattr(Plot, "draw", lambda self, scene: found.append(scene))
    return found


def clustered(data=ROWS, **how):
    return ferrule.kmeans(data, 12, **{"init": np.eye(12), "device": "cpu"} | how)


def agreement(points):
    """The share of each point's ten neighbours in the picture that are in its cluster."""
    places, cluster = np.c_[points["x"], points["y"]], points["cluster"].to_numpy()
    nearest = np.linalg.norm(places[:, None] - places, axis=2).argsort(axis=1)[:, 1:11]
    return (cluster[nearest] == cluster[:, None]).mean()


def test_neighbours_show_what_components_cannot(device, scenes):
    stages = []
    result = clustered(device=device, progress=lambda *report: stages.append(report))
    points = result.plot("map.png")
    assert points.column_names == ["row", "cluster", "x", "y"]
    assert points["cluster"].to_pylist() == GROUP.tolist()
    assert agreement(points) > 0.95 > 0.7 > agreement(result.plot("map.png", layout="pca"))
    done, totals = zip(*(counts for stage, *counts in stages if stage == "Laying out"), strict=True)
    assert len(done) > 10 and list(done) == sorted(done) and done[-1] == totals[0]


@pytest.mark.parametrize("scale", [1e100, 1e-100])
def test_units_do_not_matter(scenes, scale):
    result = clustered(ROWS * scale, init=np.eye(12) * scale)
    assert agreement(result.plot("map.png")) > 0.95


def test_under_cosine_lengths_do_not_matter(scenes):
    rows = ROWS * np.random.default_rng(0).lognormal(0, 2, (180, 1))
    assert agreement(clustered(rows, metric="cosine").plot("map.png")) > 0.95


@pytest.mark.parametrize("name", ["map.png", "map.svg", "map.pdf", "map.html"])
def test_the_same_map_is_the_same_bytes(tmp_path, monkeypatch, name):
    drawn = []
    for day in ("0", "86400"):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", day)
        ferrule.kmeans(ROWS[:20], 2, device="cpu").plot(name, layout="pca")
        drawn.append((tmp_path / name).read_bytes())
    assert drawn[0] == drawn[1]


@pytest.mark.parametrize("fewest_for_fft", [0, 1000])
def test_the_seed_decides_the_layout_and_threads_do_not(scenes, monkeypatch, fewest_for_fft):
    monkeypatch.setattr(layouts, "_PHASES", [(4, 12, 2), (2, 1, 1)])
    monkeypatch.setattr(layouts, "_FEWEST_FOR_FFT", fewest_for_fft)
    first = clustered(seed=2**40).plot("map.png")
    assert clustered(seed=1).plot("map.png") != first
    monkeypatch.setattr(layouts, "_ROWS_PER_THREAD", 1)
    assert clustered(seed=2**40).plot("map.png") == first


def test_a_sample_is_said_and_has_every_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "MOST_DOTS", 40)
    rows = np.r_[np.random.default_rng(0).random((3000, 2)), [[9, 9], [np.nan, 0]]]
    with pytest.warns(ferrule.SkippedRowsWarning):
        data = ferrule.vectors(rows, invalid="skip")
        result = ferrule.kmeans(data, 2, init=rows[[0, 3000]], device="cpu")
    drawn = result.plot("map.svg")["row"].to_pylist()
    assert len(set(drawn)) == 40 and drawn[-1] == 3000 and drawn[20] > 500
    assert "2 clusters: a sample of 40 of 3,001 rows" in (tmp_path / "map.svg").read_text()


@pytest.mark.parametrize(
    "rows", [[[1.0]], [[0.0], [1.0]], np.ones((30, 3), np.int8), np.arange(5.0)[:, None]]
)
def test_few_flat_or_identical_rows(rows):
    points = ferrule.kmeans(np.array(rows), 1, device="cpu").plot("map.svg")
    assert len(points) == len(rows) and np.isfinite(np.c_[points["x"], points["y"]]).all()


def test_components_are_those_of_all_rows(scenes):
    rows = ROWS * np.arange(1, 13)
    points = clustered(rows).plot("map.png", layout="pca")
    u, s, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    found = np.abs(np.c_[points["x"], points["y"]])
    np.testing.assert_allclose(found, np.abs(u * s)[:, :2], atol=1e-4)


def test_a_cluster_is_named_by_its_most_typical_row_that_has_text(scenes):
    texts = ["far", " in the\nmiddle ", "far", "near", None, "further", None]
    table = pa.table({"text": texts, "v": [[x] for x in (0.0, 1, 2, 99, 100, 102, 500)]})
    result = ferrule.kmeans(table, 3, init=[[1], [100], [500]], device="cpu")
    result.plot("map.html", layout="pca", label="text")
    assert scenes[0].clusters.names == ["in the middle", "near", ""]
    assert scenes[0].texts[:5] == ["far", "in the middle", "far", "near", ""]


def test_examples_are_the_nearest_rows_with_ids_and_kept_columns():
    values = [[3.0], None, [100], [1], [0], [4], [2]]
    table = pa.table({"key": list("abcdefg"), "rank": range(7), "v": values})
    data = ferrule.vectors(table, id="key", keep="rank", invalid="skip")
    with pytest.warns(ferrule.SkippedRowsWarning):
        result = pickle.loads(pickle.dumps(ferrule.kmeans(data, 2, init=[[2], [100]])))
    assert result.examples(3).to_pydict() == {
        "row": [6, 0, 3, 2],
        "cluster": [0, 0, 0, 1],
        "rank": [1, 2, 3, 1],
        "distance": [0, 1, 1, 0],
        "id": list("gadc"),
        "rank_": [6, 0, 3, 2],
    }
    assert len(result.examples(10**30)) == 6
    with pytest.raises(ferrule.InputError, match="count is 0"):
        result.examples(0)


def test_a_generators_rows_are_plotted(scenes):
    result = clustered(ROWS[start : start + 60] for start in range(0, 180, 60))
    assert len(result.plot("map.png", layout="pca")) == 180


def test_rows_on_a_device_are_plotted_while_they_live(device, scenes):
    with device.stream() as stream:
        rows = stream.upload(ROWS)
        result = clustered(rows, device=device, stream=stream)
        assert agreement(result.plot("map.png")) > 0.95
        del rows
        gc.collect()
        with pytest.raises(ferrule.InputError, match="the rows are gone"):
            result.plot("map.png")


def test_large_data_is_not_kept_alive(scenes, monkeypatch):
    monkeypatch.setattr(origin, "_MOST_HELD_BYTES", 1000)
    rows = np.c_[ROWS, ROWS]
    result, alive = clustered(ferrule.vectors(rows, dims=12)), weakref.ref(rows)
    assert len(result.plot("map.png", layout="pca")) == 180
    del rows
    gc.collect()
    assert alive() is None
    with pytest.raises(ferrule.InputError, match="Keep the data in a variable"):
        result.plot("map.png")


def test_a_pickle_leaves_the_rows_behind():
    pickled = pickle.dumps(clustered())
    assert len(pickled) < ROWS.nbytes / 3
    with pytest.raises(ferrule.InputError, match="unpickled.*init=result.centroids"):
        pickle.loads(pickled).plot("map.png")


@pytest.mark.parametrize("layout", ["neighbors", "pca"])
def test_changed_rows_are_refused_and_an_earlier_map_stays(tmp_path, layout):
    pq.write_table(pa.table({"v": list(ROWS)}), "rows.parquet")
    rows = ROWS.copy()
    results = clustered("rows.parquet"), clustered(rows)
    pq.write_table(pa.table({"v": list(ROWS[1:])}), "rows.parquet")
    rows[7] *= 2
    (tmp_path / "map.png").write_text("earlier")
    for result in results:
        with pytest.raises(ferrule.InputError, match="has changed or gone since it was clustered"):
            result.plot("map.png", layout=layout)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["map.png", "rows.parquet"]
    assert (tmp_path / "map.png").read_text() == "earlier"


def test_without_its_library_the_layout_is_components(scenes, monkeypatch):
    monkeypatch.setitem(sys.modules, "openTSNE", None)
    clustered().plot("map.png")
    assert scenes[0].axes[0].startswith("PC1")
    with pytest.raises(ferrule.UnavailableError, match=r"openTSNE.*ferrule\[plot\]"):
        clustered().plot("map.png", layout="neighbors")
