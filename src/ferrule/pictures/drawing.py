"""Draws a map with matplotlib: dots for a few rows, and for many an image of their density."""

from typing import IO

import numpy as np
from matplotlib import dates, style
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ferrule.pictures.captions import add_captions, captions_of
from ferrule.pictures.colors import Colors
from ferrule.pictures.fonts import families_for
from ferrule.pictures.palette import GREY, PALETTE
from ferrule.pictures.scene import MOST_DOTS, Scene
from ferrule.tables.buffers import Values

_GREY, _PALETTE = to_rgba_array(GREY), to_rgba_array(PALETTE)
_ROOMY_CHARACTERS = 700  # Of captions. More get a larger sheet, or they would hide the points.
_SETTINGS = {
    "text.parse_math": False,  # A label is never a formula, whatever the user's own settings are.
    "svg.fonttype": "none",
    "svg.hashsalt": "ferrule",  # With this, and without a date, the same map is the same bytes.
    "font.size": 10,
}
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def save_image(file: IO[bytes], kind: str, scene: Scene) -> None:
    colors, clusters, limits = scene.colors, scene.clusters, scene.frame
    x, y = scene.points[scene.shown].T
    captions = {} if clusters is None else captions_of(scene)
    texts = [scene.heading, *captions.values(), *((colors.title, *colors.names) if colors else ())]
    with style.context(["default", _SETTINGS, {"font.family": families_for("".join(texts))}]):
        crowded = sum(map(len, captions.values())) > _ROOMY_CHARACTERS
        size = (14, 10.5) if crowded else (10, 7.5)
        figure = Figure(figsize=size, dpi=150, layout="constrained")
        axes = figure.add_subplot()
        shades, palette = np.zeros(len(x), int), _PALETTE
        if clusters is not None:
            shades = scene.cluster_shades[clusters.of[scene.shown]]
        elif colors is not None:
            key = _add_legend if colors.kind == "names" else _add_scale
            shades, palette = key(figure, axes, colors, colors.values[scene.shown])
        if len(x) <= MOST_DOTS:
            behind_first = np.argsort(shades >= 0, kind="stable")
            axes.scatter(
                x[behind_first], y[behind_first], c=palette[shades[behind_first]], linewidths=0,
                s=np.clip(1000 / np.sqrt(len(x) + 1), 5, 50), alpha=0.8, rasterized=len(x) > 2000,
            )  # fmt: skip
        else:
            image = _image(x, y, limits, shades, palette)
            axes.imshow(
                image, extent=limits, origin="lower", aspect="auto", interpolation="nearest"
            )
        axes.set_title(scene.heading, loc="left")
        axes.set(xlim=limits[:2], ylim=limits[2:])
        if scene.axes is None:
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_xlabel(scene.remark, loc="left", color="dimgrey")
        else:
            axes.set(xlabel=scene.axes[0], ylabel=scene.axes[1])
            axes.spines[["top", "right"]].set_visible(False)
        if clusters is not None:
            add_captions(figure, axes, scene, captions)
        figure.savefig(file, format=kind, metadata=_UNDATED.get(kind))


def _image(
    x: Values, y: Values, limits: tuple[float, ...], shades: Values, palette: Values
) -> Values:
    """Each cell has the colour of one of its rows, and is the more solid the more rows it has."""
    across = int(np.clip(0.9 * np.sqrt(len(x)), 320, 640))
    up = 3 * across // 4
    column = ((x - limits[0]) / (limits[1] - limits[0]) * across).astype(int)
    line = ((y - limits[2]) / (limits[3] - limits[2]) * up).astype(int)
    cells = np.minimum(line, up - 1) * across + np.minimum(column, across - 1)
    counts = np.bincount(cells, minlength=up * across)
    chosen = np.full(up * across, -1)
    chosen[cells[shades >= 0]] = shades[shades >= 0]  # grey never hides a colour
    image: Values = palette[chosen]
    full = np.log(max(np.quantile(counts[counts > 0], 0.98), 2))
    density = np.minimum(np.log(np.maximum(counts, 1)) / full, 1)
    image[:, 3] = np.where(counts > 0, 0.4 + 0.6 * density, 0)
    return image.reshape(up, across, 4)


def _add_legend(
    figure: Figure, axes: Axes, colors: Colors, values: Values
) -> tuple[Values, Values]:
    palette = np.concatenate([_PALETTE[: len(colors.names)], _GREY])
    names = [*colors.names, colors.rest] if colors.rest else colors.names
    marks = [
        Line2D([], [], marker="o", linestyle="", color=color) for color in palette[: len(names)]
    ]
    legend = axes.legend(
        marks, ["."] * len(names), title=colors.title, frameon=False, alignment="left",
        loc="upper left", bbox_to_anchor=(1, 1),
    )  # fmt: skip
    # Given at once, a name that begins with an underscore would be left out.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    return values, palette


def _add_scale(figure: Figure, axes: Axes, colors: Colors, values: Values) -> tuple[Values, Values]:
    known = np.isfinite(values)
    least, low, high, most = np.quantile(values[known] if known.any() else [0], [0, 0.01, 0.99, 1])
    if low == high:
        low, high = least, most if most > least else least + 1
    scale = ScalarMappable(Normalize(low, high), "viridis")
    extend = ("neither", "min", "max", "both")[int(least < low) + 2 * int(most > high)]
    label = colors.title if known.all() else f"{colors.title} (grey: missing)"
    bar = figure.colorbar(scale, ax=axes, label=label, extend=extend, shrink=0.7)
    if colors.kind == "dates":
        bar.locator = dates.AutoDateLocator()
        bar.formatter = dates.AutoDateFormatter(bar.locator)
    shades = np.where(known, np.clip((values - low) / (high - low), 0, 1) * 255, -1).astype(int)
    return shades, np.concatenate([scale.cmap(np.arange(256)), _GREY])
