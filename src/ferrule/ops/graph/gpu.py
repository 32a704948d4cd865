"""Searching a graph on a GPU: quantizes the queries, chooses their entry points, and walks."""

import numpy as np

from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, subwarp_blocks, subwarp_kernel
from ferrule.ops.exact.batch import QuantParams
from ferrule.ops.graph import plan
from ferrule.ops.graph.structure import Graph, NodeCodes
from ferrule.runtime import Array, Stream

ROWS_PER_EDGE = 48  # an exact search scans so many rows in the time that following an edge takes
_SEED_QUERIES, _SEED_WARPS = 64, 4  # of a block in entry_points.cu


def quantize_nodes(
    stream: Stream, values: Array, lengths: Array | None, params: QuantParams, chosen: RowIds
) -> NodeCodes:
    count, width = len(chosen), values.shape[1]
    lines = plan.lines(width)
    codes, terms = stream.empty((count, 128 * lines), np.int8), stream.empty((count, 2), np.float32)
    if count:
        subwarp_kernel("quantize_nodes", values.dtype, width, LINES=lines)(
            stream, subwarp_blocks(count, width), 256,
            metric=params.metric, values=values, width=width, lengths=lengths,
            rows=stream.upload(chosen), count=count, centre=params.centre, scale=params.scale,
            codes=codes, terms=terms,
        )  # fmt: skip
    return NodeCodes(codes, terms)


def beam_search(
    stream: Stream, graph: Graph, values: Array, lengths: Array | None, queries: Array, k: int,
    beam: int, allowed: Array | None = None, hidden: Array | None = None, pinned: bool = False,
) -> Best:  # fmt: skip
    (count, width), params, degree = queries.shape, graph.params, graph.degree
    sizes, filtered = plan.walk_for(k, beam, degree), allowed is not None
    spans, members = graph.groups.passing(stream, allowed)
    lines, limits = plan.lines(width), stream.device.limits
    walkers = stream.empty((count, plan.walker_bytes(width)), np.uint8)
    stream.launch(
        subwarp_kernel("quantize_walkers", queries.dtype, width, LINES=lines),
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
    subwarp_kernel("beam_search", values.dtype, width, LINES=lines)(
        stream, count, plan.threads_for(count, limits.multiprocessors),
        shared=sizes.shared_bytes(degree, filtered, bits), table_bits=bits,
        walkers=walkers, codes=graph.nodes.codes, terms=graph.nodes.terms,
        edges=graph.edges, degree=degree, spans=spans, members=members, filtered=filtered,
        beam_size=sizes.beam, parents=sizes.parents, finalists=sizes.finalists,
        hidden=hidden, node_of=None if hidden is None else graph.node_of,
        metric=params.metric, values=values, width=width, lengths=lengths,
        k=k, rows=best.rows, distances=best.distances,
    )  # fmt: skip
    return best
