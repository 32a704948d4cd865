"""Colours that stay apart for colour-blind readers."""

import numpy as np

from ferrule.ops.common.arrays import HostArray

# Paul Tol's "muted" scheme. The last three are as far from it, and from each other, as its own
# colours are under protanopia, deuteranopia and tritanopia.
PALETTE = (
    "#332288", "#cc6677", "#44aa99", "#ddcc77", "#882255", "#88ccee", "#117733", "#aa4499",
    "#999933", "#8888ee", "#000000", "#8800ee",
)  # fmt: skip
GREY = "#b8b8b8"
CLUSTER_SHADES = 9


def spaced_shades(places: HostArray) -> HostArray:
    """A colour's index for each place in turn: the one that is used farthest from it so far."""
    shades = np.arange(len(places)) % CLUSTER_SHADES
    for at in range(CLUSTER_SHADES, len(places)):
        nearest = np.full(CLUSTER_SHADES, np.inf)
        np.minimum.at(nearest, shades[:at], np.hypot(*(places[:at] - places[at]).T))
        shades[at] = nearest.argmax()
    return shades
