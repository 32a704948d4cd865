"""The CPU's version of link.cu. Both give the same edges."""

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import row_blocks


def prune(near: HostArray, own: HostArray, forward: HostArray) -> None:
    """Fills `forward` for the nodes whose lines of `near` are `own`."""
    k = near.shape[1]
    ranks, rank_of = np.arange(k, dtype=np.uint8), np.zeros(len(near), np.uint8)
    longer_hop = np.maximum.outer(ranks, ranks)
    detours = np.empty(own.shape, np.int32)
    for line, neighbours in zip(detours, own.astype(np.intp), strict=True):
        rank_of[neighbours] = ranks
        direct = rank_of.take(near.take(neighbours, axis=0))
        line[:] = np.bincount(direct[direct > longer_hop], minlength=k)
        rank_of[neighbours] = 0
    order = np.argsort(detours, axis=1, kind="stable")[:, : forward.shape[1]]
    forward[:] = np.take_along_axis(own, order, axis=1)


def join_edges(forward: HostArray, fixed: int, edges: HostArray) -> None:
    (nodes, kept), degree = forward.shape, edges.shape[1]
    edges[:, :fixed], edges[:, fixed:] = forward[:, :fixed], -1
    counts, everyone = np.full(nodes, fixed), np.arange(nodes)
    for targets in forward.T:
        sources = everyone[counts[targets] < degree]
        sources = sources[(forward[targets[sources], :fixed] != sources[:, None]).all(axis=1)]
        claims = np.sort(targets[sources].astype(np.int64) << 32 | sources)
        claimed, sources = claims >> 32, claims & 0xFFFFFFFF
        places = counts[claimed] + np.arange(len(claims)) - np.searchsorted(claimed, claimed)
        won = places < degree
        edges[claimed[won], places[won]] = sources[won]
        counts += np.bincount(claimed[won], minlength=nodes)
    for targets in forward.T[fixed:kept]:
        short = everyone[counts < degree]
        short = short[(edges[short, fixed:] != targets[short, None]).all(axis=1)]
        edges[short, counts[short]] = targets[short]
        counts[short] += 1


def spread(edges: HostArray, depths: HostArray) -> None:
    """Gives a depth to every node of depth 0 that can be reached from those of depth 1."""
    depth = 1
    while len(frontier := np.flatnonzero(depths == depth)):
        depth += 1
        for block in row_blocks(len(frontier), edges.shape[1], 1 << 20):
            ends = edges[frontier[block]]
            depths[ends[(ends >= 0) & (depths[ends] == 0)]] = depth
