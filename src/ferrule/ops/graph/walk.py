"""Searches a graph: rounds the queries, chooses their seeds, walks, and measures the best."""

import numpy as np

from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu, subwarp_blocks, subwarp_kernel
from ferrule.ops.graph import cpu_walk, plan
from ferrule.ops.graph.parts import Graph, Rows
from ferrule.runtime import Array, Stream

_SEED_QUERIES, _SEED_WARPS = 64, 4  # of a block in seeds.cu


def widest_useful_beam(stream: Stream, rows: int, degree: int) -> int:
    """The beam at which a walk costs about as much as an exact search of so many rows."""
    rows_per_edge = 48 if on_gpu(stream) else 16  # a matrix product is that much cheaper by the row
    return min(plan.MOST_BEAM, rows // (rows_per_edge * degree))


def walk(
    stream: Stream,
    graph: Graph,
    rows: Rows,
    queries: Array,
    k: int,
    beam: int,
    allowed: Array | None = None,
    hidden: Array | None = None,
    pinned: bool = False,
) -> Best:
    """The best `k` rows that each query's walk meets. An unusable query gets only padding.

    `allowed` is a byte for each row. `hidden` names a row for each query, whose node is treated as
    absent unless it has other rows. With `pinned`, a GPU writes its answer to host memory.
    """
    (count, width), params, degree = queries.shape, graph.params, graph.degree
    sizes, filtered = plan.walk_for(k, beam, degree), allowed is not None
    members = graph.members if allowed is None else graph.members.passing(stream, allowed)
    if not on_gpu(stream):
        return cpu_walk.walk(stream, graph, members, rows, queries, k, sizes, filtered, hidden)

    lines, limits = plan.lines(width), stream.device.limits
    walkers = stream.empty((count, plan.walker_bytes(width)), np.uint8)
    stream.launch(
        subwarp_kernel("round_walkers", queries.dtype, width, LINES=lines),
        subwarp_blocks(count, width, 128), 128,
        params.metric, queries, width, count, params.centre, params.scale, walkers,
    )  # fmt: skip
    stream.launch(
        gpu_kernel("choose_seeds", LINES=lines),
        ceil_div(count, _SEED_QUERIES) * plan.SEEDS // _SEED_WARPS, 32 * _SEED_WARPS,
        *graph.entry_nodes, graph.entries, len(graph.entries), walkers, count,
    )  # fmt: skip
    best = Best.unwritten(stream, params.metric, count, k, pinned)
    bits = plan.table_bits(sizes, degree, filtered, limits.shared_memory)
    stream.launch(
        subwarp_kernel("walk", rows.values.dtype, width, LINES=lines),
        count, plan.threads_for(count, limits.multiprocessors),
        walkers, *graph.nodes, graph.edges, degree, *sizes, bits, filtered, *members,
        hidden, None if hidden is None else graph.node_of,
        params.metric, rows.values, width, rows.lengths, k, best.rows, best.distances,
        shared=sizes.shared_bytes(degree, filtered, bits),
    )  # fmt: skip
    return best
