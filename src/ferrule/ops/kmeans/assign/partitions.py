"""Divides rows that lie in tight, distant groups, to quantize each about its own centre.

These choices only ever affect speed.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import Floats, RowIds
from ferrule.ops.common.mainloop import TILE_QUERIES

MOST_PARTITIONS = 64


def farthest_first(centroids: Floats) -> RowIds:
    """A few centroids, each the farthest from those before, that leave most others close to one."""
    anchors, radii, gaps = [0], [], np.full(len(centroids), np.inf)
    for _ in range(min(MOST_PARTITIONS, len(centroids) // 4)):
        offsets = centroids - centroids[anchors[-1]]
        np.minimum(gaps, np.einsum("ij,ij->i", offsets, offsets), out=gaps)
        radii.append(np.sort(gaps)[len(gaps) * 19 // 20])
        anchors.append(int(gaps.argmax()))
    enough = next(count for count, radius in enumerate(radii, 1) if radius <= 8 * radii[-1])
    return np.array(anchors[:enough], np.int32)


def arrange(nearest: NDArray[np.int32]) -> tuple[RowIds, list[slice]]:
    """The rows in the order of their `nearest` anchor, and that order cut at the edges of tiles."""
    keys = nearest.astype(np.uint8)
    edges = (np.cumsum(np.bincount(keys)) + TILE_QUERIES // 2) // TILE_QUERIES * TILE_QUERIES
    cuts = sorted({0, len(keys), *edges[edges < len(keys)].tolist()})
    order = np.argsort(keys, kind="stable").astype(np.int32)
    return order, list(itertools.starmap(slice, itertools.pairwise(cuts)))
