"""Draws ferrule's time beside the fastest peer's for the headline cases, from a run's JSON."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

HEADLINES = {
    "knn/lines": "kNN, real embeddings, width 384",
    "knn/768-k10": "kNN, width 768",
    "knn/128-k10": "kNN, width 128",
    "knn/768-k100": "kNN, width 768, k=100",
    "knn/all-neighbours": "Every row's neighbours",
    "knn/index-1-query": "One query, 1M rows",
    "knn/10k-rows-1-query": "One query, 10,000 rows",
    "kmeans/lines": "k-means, 4,096 clusters",
    "kmeans/128": "k-means, width 128",
    "pca/gaussian": "PCA, 4M x 768",
}
WHITE = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # keeps the line out of a label


def fastest(case: dict, role: str) -> dict:
    timed = [t for t in case["timings"] if t["role"] == role and t["seconds"] is not None]
    return min(timed, key=lambda timing: timing["seconds"])


def draw(results: dict, title: str) -> Figure:
    figure = Figure((7.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Speed, as a multiple of the fastest peer's", title=title)
    for name, label in HEADLINES.items():
        ours, peer = (fastest(results[name], role) for role in ("ours", "peer"))
        ratio = peer["seconds"] / ours["seconds"]
        bars = axes.barh(label, ratio, color="C0")
        axes.bar_label(bars, [f"{ratio:.1f}x {peer['label']}"], padding=4, bbox=WHITE)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.75)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="written by --json")
    parser.add_argument("plot", type=Path, help="a .svg, .png or .pdf file")
    parser.add_argument("--title", default="ferrule beside peers at any precision")
    options = parser.parse_args()
    draw(json.loads(options.results.read_text()), options.title).savefig(options.plot)
