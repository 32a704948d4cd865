"""Clusters' captions in an image: each near its cluster, and none on another."""

from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ferrule.ops.common.arrays import HostArray
from ferrule.pictures.palette import PALETTE
from ferrule.pictures.scene import Scene

_MOST_CAPTIONS = 100
_MOST_CHARACTERS = 40
_POINTS = 8  # The font's size.
_MARGIN = 4  # In points, around the text: its badge, and a gap.
# Where a caption may stand, in points from its cluster, nearest first. It is wider than it is high.
_MOVES = np.array(
    sorted(
        ((x, y) for x in range(-120, 121, 6) for y in range(-72, 73, 3)),
        key=lambda move: np.hypot(move[0] / 2, move[1]),
    )
)


def captions_of(scene: Scene) -> dict[int, str]:
    assert scene.clusters is not None
    largest = islice(scene.anchors, _MOST_CAPTIONS)
    return {cluster: scene.clusters.caption(cluster, _MOST_CHARACTERS) for cluster in largest}


def add_captions(figure: Figure, axes: Axes, scene: Scene, captions: dict[int, str]) -> None:
    """Comes last, because it fixes the layout in order to measure."""
    assert scene.clusters is not None
    figure.get_layout_engine().execute(FigureCanvasAgg(figure).figure)
    figure.set_layout_engine("none")
    renderer, scale = figure.canvas.get_renderer(), 72 / figure.dpi
    frame, taken = axes.bbox.get_points() * scale, np.empty((0, 2, 2))
    for cluster, caption in captions.items():
        anchor, color = scene.anchors[cluster], PALETTE[scene.cluster_shades[cluster]]
        badge = {"boxstyle": "round,pad=0.25", "facecolor": "#ffffffe0", "edgecolor": color}
        text = axes.text(*anchor, caption, ha="center", va="center", size=_POINTS, bbox=badge)
        # Another program lays out an .svg's text, perhaps a little wider.
        half = text.get_window_extent(renderer).size * scale / 2 * [1.03, 1] + _MARGIN
        middle = axes.transData.transform(anchor) * scale
        box = _free_box(middle, half, frame, taken)
        if box is None:
            text.remove()
            continue
        taken = np.concatenate([taken, [box]])
        place = axes.transData.inverted().transform(box.mean(axis=0) / scale)
        text.set_position(place)
        if (np.abs(box.mean(axis=0) - middle) > half - _MARGIN / 2).any():
            line = np.transpose([anchor, place])
            axes.plot(*line, color="#222222", linewidth=0.6, marker="o", markevery=[0], ms=2)
    if len(taken) < (count := np.count_nonzero(scene.clusters.sizes)):
        axes.set_title(f"{len(taken):,} of {count:,} labelled", loc="right", size=10)


def _free_box(
    middle: HostArray, half: HostArray, frame: HostArray, taken: HostArray
) -> HostArray | None:
    """The lower and upper corners of the nearest box that is in the frame and meets no other."""
    low, high = middle + _MOVES - half, middle + _MOVES + half
    meets = (low[:, None] < taken[:, 1]) & (high[:, None] > taken[:, 0])
    free = ((low >= frame[0]) & (high <= frame[1])).all(axis=1) & ~meets.all(axis=2).any(axis=1)
    return np.array([low[free][0], high[free][0]]) if free.any() else None
