"""A map of clusters as one web page, which holds plotly.js and needs no network.

Users' text travels as JSON, and page.js only ever assigns it to `textContent`. It never reaches
plotly, which would read it as markup.
"""

import json
from importlib.resources import files
from string import Template

import numpy as np
from plotly.offline import get_plotlyjs

from ferrule.pictures.colors import shortened
from ferrule.pictures.palette import CLUSTER_SHADES, PALETTE
from ferrule.pictures.scene import Scene

_MOST_IN_CAPTION = 40
_MOST_ON_HOVER = 300


def page_of(scene: Scene) -> str:
    clusters, rows = scene.clusters, scene.rows
    assert clusters is not None and rows is not None
    left, right, bottom, top = scene.frame
    corner, span = np.array([left, bottom]), np.array([right - left, top - bottom])
    x, y = ((scene.points - corner) / span).round(6).T  # The frame is the unit square.
    present, of = np.unique(clusters.of, return_inverse=True)
    listed = [
        {
            "number": cluster,
            "caption": clusters.caption(cluster, _MOST_IN_CAPTION),
            "size": int(clusters.sizes[cluster]),
            "shade": int(scene.cluster_shades[cluster]),
        }
        for cluster in present.tolist()
    ]
    for cluster, anchor in scene.anchors.items():
        listed[int(present.searchsorted(cluster))]["anchor"] = ((anchor - corner) / span).tolist()
    content = {
        "heading": scene.heading,
        "remark": scene.remark if scene.axes is None else " by ".join(filter(None, scene.axes)),
        "palette": PALETTE[:CLUSTER_SHADES],
        "clusters": listed,
        "x": x.tolist(),
        "y": y.tolist(),
        "cluster": of.tolist(),
        "row": rows.tolist(),
        "text": [shortened(text, _MOST_ON_HOVER) for text in scene.texts],
    }
    as_json = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    here = files(__package__)
    return Template((here / "page.html").read_text("utf-8")).substitute(
        content=as_json.replace("<", "\\u003c"),  # Nothing else can end a script element.
        plotly=get_plotlyjs(),
        script=(here / "page.js").read_text("utf-8"),
    )
