"""Turns each node's nearest neighbours into the edges of a navigable graph.

The nearest neighbours of a node mostly lie in the same few directions. As in CAGRA, an edge is
worth less the more detours it has: pairs of hops, each of a lower rank, that end at the same node.
Half of a node's edges are its best by that measure. The others lead back along edges that point
at it, so that nodes which are nobody's near neighbour can be found too.
"""

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu, row_blocks, run_on_cpu
from ferrule.ops.graph import cpu_link
from ferrule.runtime import Array, Stream


def _each(stream: Stream, name: str, threads: int, *arguments: object) -> None:
    stream.launch(gpu_kernel(name), ceil_div(threads, 256), 256, *arguments)


def affords_exact_search(stream: Stream) -> bool:
    """Whether to link exact neighbours. On a CPU, cpu_near.py estimates them instead."""
    return on_gpu(stream)


def note_near(stream: Stream, found: Array, slots: RowIds, node_of: Array, near: Array) -> None:
    """Sets `near` to the nodes of the rows in the lines `slots` of `found`. GPU only."""
    _each(stream, "note_near", near.size, found, stream.upload(slots), *near.shape, node_of, near)


def prune(stream: Stream, near: Array, degree: int) -> Array:
    """Up to `degree` of each node's `near` ones, those with the fewest detours first."""
    nodes, k = near.shape
    forward = stream.empty((nodes, min(degree, k)), np.int32)
    if on_gpu(stream):
        kernel = gpu_kernel("prune")
        stream.launch(kernel, nodes, 128, near, k, forward.shape[1], forward)
        return forward
    for part in row_blocks(nodes, k * k, 1 << 25):  # short enough that an interrupt is felt quickly
        run_on_cpu(stream, cpu_link.prune, reads=[near, near[part]], writes=[forward[part]]).wait()
    return forward


def add_reverse_edges(stream: Stream, forward: Array, degree: int) -> Array:
    """Each node's edges: half are `forward` ones, then reverse ones, then more forward ones."""
    nodes, kept = forward.shape
    fixed = min(kept, degree // 2)
    edges, room = stream.empty((nodes, degree), np.int32), degree - fixed

    def join_edges(forward: HostArray, edges: HostArray) -> None:
        cpu_link.join_edges(forward, fixed, edges)

    if on_gpu(stream):
        claims = stream.empty((nodes, room), np.uint64)
        _each(stream, "clear_claims", claims.size, claims, claims.size)
        _each(stream, "claim_reverse", forward.size, forward, nodes, kept, fixed, room, claims)
        _each(stream, "join_edges", nodes, forward, claims, nodes, kept, fixed, room, degree, edges)
    else:
        run_on_cpu(stream, join_edges, reads=[forward], writes=[edges])
    return edges


def unreached(stream: Stream, edges: Array, waiting: RowIds, starts: RowIds) -> RowIds:
    """Those of the `waiting` nodes to which no path through such nodes leads from `starts`."""
    initial = np.full(len(edges), -1, np.int32)
    initial[waiting], initial[starts] = 0, 1
    depths = stream.upload(initial)
    if on_gpu(stream):
        for depth in range(1, len(edges)):
            grew = stream.zeros((1,), np.int32)
            _each(stream, "spread", len(edges), edges, *edges.shape, depth, depths, grew)
            if not stream.download(grew)[0]:
                break
    else:
        run_on_cpu(stream, cpu_link.spread, reads=[edges], writes=[depths])
    return np.flatnonzero(stream.download(depths) == 0).astype(np.int32)
