"""Draws a map with matplotlib: dots for a few rows, and for many an image of their density."""

from typing import IO

import matplotlib as mpl
import numpy as np
from matplotlib import dates, style
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ferrule.cli.colors import Colors, shortened
from ferrule.cli.terminal import counted
from ferrule.tables.buffers import Values

_MOST_DOTS = 30_000
_MOST_NUMBERED = 40
_GREY = to_rgba_array("#b8b8b8")
_PAIRS = np.delete(to_rgba_array(mpl.colormaps["tab20"](np.arange(20))), [14, 15], axis=0)
_PALETTE = np.concatenate(
    [_PAIRS[::2], to_rgba_array(["#1a2a6c", "#f2c200", "#00563f"]), _PAIRS[1::2]]
)
# A label is never read as a formula, whatever the user's own settings are.
_SETTINGS = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 10}


def save_map(
    file: IO[bytes], kind: str, points: Values, title: str, names: tuple[str, str],
    colors: Colors | None,
) -> None:  # fmt: skip
    x = points[:, 0]
    y = points[:, 1] if points.shape[1] > 1 else np.zeros_like(x)
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    limits = *_limits(x[rows]), *_limits(y[rows])
    inside = (x >= limits[0]) & (x <= limits[1]) & (y >= limits[2]) & (y <= limits[3])
    # In a shuffled order, no colour hides the others because its rows come last.
    shown = np.random.default_rng(0).permutation(np.flatnonzero(inside))
    x, y = x[shown], y[shown]

    with style.context(["default", _SETTINGS]):
        figure = Figure(figsize=(10, 7.5), dpi=150, layout="constrained")
        axes = figure.add_subplot()
        shades, palette = np.zeros(len(x), int), _PALETTE
        if colors is not None and colors.kind == "clusters":
            shades = colors.values[shown] % len(palette)
            _number_clusters(axes, x, y, colors.values[shown])
        elif colors is not None:
            key = _add_legend if colors.kind == "names" else _add_scale
            shades, palette = key(figure, axes, colors, colors.values[shown])
        if len(x) <= _MOST_DOTS:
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
        size = counted(len(rows), "row")
        if outside := len(rows) - len(shown):
            size += f", {outside:,} outside the frame"
        axes.set_title(f"{shortened(title, 60)}: {size}", loc="left")
        axes.set(xlim=limits[:2], ylim=limits[2:], xlabel=names[0], ylabel=names[1])
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(file, format=kind)


def _limits(values: Values) -> tuple[float, float]:
    """All the values, unless a few lie so far out that the rest would shrink to a speck."""
    if not len(values):
        return -1.0, 1.0
    least, low, high, most = np.quantile(values, [0, 0.002, 0.998, 1], method="nearest")
    if reach := high - low:
        near = values[(values >= low - reach) & (values <= high + reach)]
        least, most = near.min(), near.max()
    margin = 0.03 * (most - least) or max(1, abs(most))
    return float(least - margin), float(most + margin)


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


def _number_clusters(axes: Axes, x: Values, y: Values, labels: Values) -> None:
    """Writes the numbers of the largest clusters at their middles, where there is room."""
    sizes = np.bincount(labels[labels >= 0])
    spans = np.array([np.ptp(x) or 1, np.ptp(y) or 1]) if len(x) else np.ones(2)
    taken = np.empty((0, 2))
    for label in np.argsort(-sizes, kind="stable")[: min(_MOST_NUMBERED, np.count_nonzero(sizes))]:
        members = np.flatnonzero(labels == label)[:2000]
        middle = np.array([np.median(x[members]), np.median(y[members])])
        if (np.abs(taken - middle) / spans < 0.03).all(axis=1).any():
            continue
        taken = np.vstack([taken, middle])
        edge = _PALETTE[label % len(_PALETTE)]
        badge = {"boxstyle": "round", "facecolor": "white", "edgecolor": edge, "linewidth": 2}
        axes.text(
            middle[0], middle[1], str(label), ha="center", va="center", weight="bold",
            size=8, bbox=badge,
        )  # fmt: skip
