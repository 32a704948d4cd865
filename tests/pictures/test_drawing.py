"""Captions in images."""

import warnings
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from ferrule.pictures.plot import Plot
from ferrule.pictures.scene import Clusters, Scene
from ferrule.tables import Outputs

matplotlib = pytest.importorskip("matplotlib")


def draw(path, names, spread=1.0):
    count = len(names)
    points = np.random.default_rng(0).normal(size=(count, 2)) * spread
    points[:2] = [[-3, -3], [3, 3]]
    clusters = Clusters(np.arange(count), np.ones(count, int), names)
    with Outputs() as outputs:
        Plot(path, outputs).draw(Scene(points, "map", None, clusters=clusters))


def test_captions_do_not_overlap_and_those_left_out_are_counted(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (figures.append(a[0]), save(*a, **k)))
    draw(tmp_path / "map.png", ["W" * (n % 30) for n in range(50)], spread=0.1)
    (axes,) = figures[0].axes
    boxes = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
    assert 15 < len(boxes) < 50
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert axes.get_title("right") == f"{len(boxes)} of 50 labelled"


def test_names_stay_text_whatever_the_users_settings(tmp_path):
    names = [r"$\frac{$", "$x^2$", "<b>&amp;\"'", "日本語 Привет", "a\x1b[0m\x00"]
    with matplotlib.rc_context({"text.usetex": True}), warnings.catch_warnings(action="error"):
        draw(tmp_path / "map.svg", names)
    found = {node.text for node in ElementTree.parse(tmp_path / "map.svg").iterfind(".//{*}text")}
    assert {f"{n}: {name}" for n, name in enumerate([*names[:4], r"a\x1b[0m\x00"])} <= found


def test_other_fonts_fill_in_and_what_none_has_is_told_once(tmp_path):
    with warnings.catch_warnings(action="error"):
        draw(tmp_path / "map.png", ["\N{SCRIPT SMALL G}", "\N{MATHEMATICAL BOLD CAPITAL A}"])
    with pytest.warns(UserWarning, match="no installed font") as told:
        draw(tmp_path / "map.png", ["\N{TANGUT COMPONENT-001}", "\N{TANGUT COMPONENT-002}"])
    assert len(told) == 1
