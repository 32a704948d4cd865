"""Draws recall against queries per second, from the JSON of the case "index/curves"."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

COLOURS = {"IVF": "C0", "graph": "C1", "CAGRA": "C1", "IVF-PQ": "C2", "exact": "black"}


def curves_of(results: dict) -> dict[str, list[tuple[float, float]]]:
    """Each index's recalls and queries per second. Settings that failed are left out."""
    case, curves = results["index/curves"], defaultdict(list)
    queries = int(case["notes"][-1].split()[0])
    for timing in case["timings"]:
        if timing["seconds"] is not None:
            recall = float(timing["remark"].split()[1])
            curves[timing["label"].split(",")[0]].append((recall, queries / timing["seconds"]))
    return curves


def draw(curves: dict[str, list[tuple[float, float]]], title: str) -> Figure:
    figure = Figure((7.5, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Recall", ylabel="Queries per second", yscale="log")
    for name, points in curves.items():
        library, kind = name.split()
        style = {"ferrule": "o-", "cuVS": "s:", "FlashLib": "x--"}[library]
        axes.plot(*zip(*points, strict=True), style, color=COLOURS[kind], label=name, markersize=4)
    axes.set_title(title)
    axes.grid(which="both", alpha=0.3)
    figure.legend(loc="outside right upper")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="written by --json")
    parser.add_argument("plot", type=Path, help="a .svg, .png or .pdf file")
    parser.add_argument("--title", default="The 10 nearest rows of lines")
    options = parser.parse_args()
    draw(curves_of(json.loads(options.results.read_text())), options.title).savefig(options.plot)
