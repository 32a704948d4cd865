"""Turns each node's nearest neighbours into the edges of a navigable graph.

The nearest neighbours of a node mostly lie in the same few directions. As in CAGRA, an edge is
worth less the more detours it has: pairs of hops, each of a lower rank, that end at the same node.
Half of a node's edges are its best by that count. The others lead back along edges that point
at it, so that nodes which are nobody's near neighbour can be found too.
"""

from functools import partial

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, host_views, row_blocks
from ferrule.ops.common.threads import even_blocks, for_each_block, share_out, thread_count
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

_THREAD_NODES = 1 << 15  # the fewest that are worth waking another thread for


def prune(stream: Stream, near: Array, degree: int) -> Array:
    """Up to `degree` of each node's `near` ones, those with the fewest detours first."""
    forward = stream.empty((len(near), min(degree, near.shape[1])), np.int32)
    dispatch(cpu=_prune_on_cpu, gpu=_prune_on_gpu)(stream, near, forward)
    return forward


def add_reverse_edges(stream: Stream, forward: Array, degree: int) -> Array:
    """Each node's edges: half are `forward` ones, then reverse ones, then more forward ones."""
    nodes, kept = forward.shape
    edges, fixed = stream.empty((nodes, degree), np.int32), min(kept, degree // 2)
    dispatch(cpu=_join_on_cpu, gpu=_join_on_gpu)(stream, forward, fixed, edges)
    return edges


def unreached(stream: Stream, edges: Array, waiting: RowIds, starts: RowIds) -> RowIds:
    """Those of the `waiting` nodes to which no path through such nodes leads from `starts`."""
    initial = np.full(len(edges), -1, np.int32)
    initial[waiting], initial[starts] = 0, 1
    depths = stream.upload(initial)
    dispatch(cpu=_spread_on_cpu, gpu=_spread_on_gpu)(stream, edges, depths)
    return np.flatnonzero(stream.download(depths) == 0).astype(np.int32)


def rows_to_nodes(
    stream: Stream, found: Array, slots: RowIds, first_row: int, node_of: Array, near: Array
) -> None:
    """Copies the lines `slots` of `found`, which starts at row `first_row`, as nodes. GPU only."""
    count, k, lines = len(slots), near.shape[1], stream.upload(slots)
    _each(stream, "rows_to_nodes", count * k, found, lines, count, k, node_of, first_row, near)


def _each(stream: Stream, name: str, threads: int, *arguments: object) -> None:
    stream.launch(gpu_kernel(name), ceil_div(threads, 256), 256, *arguments)


def _prune_on_gpu(stream: Stream, near: Array, forward: Array) -> None:
    (nodes, k), kept = near.shape, forward.shape[1]
    stream.launch(gpu_kernel("prune"), nodes, 128, near, k, kept, forward)


def _join_on_gpu(stream: Stream, forward: Array, fixed: int, edges: Array) -> None:
    (nodes, kept), degree = forward.shape, edges.shape[1]
    room = degree - fixed
    claims = stream.empty((nodes, room), np.uint64)
    _each(stream, "clear_claims", claims.size, claims, claims.size)
    _each(stream, "claim_reverse", forward.size, forward, nodes, kept, fixed, room, claims)
    _each(stream, "join_edges", nodes, forward, claims, nodes, kept, fixed, degree, edges)


def _spread_on_gpu(stream: Stream, edges: Array, depths: Array) -> None:
    for depth in range(1, len(edges)):
        grew = stream.zeros((1,), np.int32)
        _each(stream, "spread_depths", len(edges), edges, *edges.shape, depth, depths, grew)
        if not stream.download(grew)[0]:
            break


def _prune_on_cpu(stream: Stream, near: Array, forward: Array) -> None:
    (nodes, k), kept, threads = near.shape, forward.shape[1], thread_count()
    lines, out = host_views(stream, reads=[near], writes=[forward])
    rank_of = np.zeros((threads, nodes), np.uint8)

    def prune_block(block: slice, thread: int) -> None:
        cpu_kernels().prune(lines, k, block.start, block.stop, kept, rank_of[thread], out)

    share_out(prune_block, row_blocks(nodes, k * k, 1 << 21), threads)


def _join_on_cpu(stream: Stream, forward: Array, fixed: int, edges: Array) -> None:
    kernels, (nodes, kept), degree = cpu_kernels(), forward.shape, edges.shape[1]
    lines, out = host_views(stream, reads=[forward], writes=[edges])
    out[:, :fixed], counts = lines[:, :fixed], np.full(nodes, fixed, np.uint8)
    shares = even_blocks(nodes, nodes, _THREAD_NODES)

    def claim(targets: HostArray, own: slice) -> None:
        kernels.claim_reverse(targets, nodes, own.start, own.stop, fixed, degree, counts, out)

    def join(own: slice) -> None:
        kernels.join_edges(lines, kept, own.start, own.stop, fixed, degree, counts, out)

    for targets in lines.T:
        for_each_block(partial(claim, np.ascontiguousarray(targets)), shares)
    for_each_block(join, row_blocks(nodes, 1, _THREAD_NODES))


def _spread_on_cpu(stream: Stream, edges: Array, depths: Array) -> None:
    """Gives a depth to every node of depth 0 that can be reached from those of depth 1."""
    (lines, own), depth = host_views(stream, reads=[edges], writes=[depths]), 1
    while len(frontier := np.flatnonzero(own == depth)):
        depth += 1
        for block in row_blocks(len(frontier), lines.shape[1], 1 << 20):
            ends = lines[frontier[block]]
            own[ends[(ends >= 0) & (own[ends] == 0)]] = depth
