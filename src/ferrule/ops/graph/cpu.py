"""A graph on the CPU: calls quantize_nodes.c and beam_search.c."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.best import Best
from ferrule.ops.common.identical.groups import Groups
from ferrule.ops.common.kernels import host_views, row_blocks
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.refine import PreparedSearch, groups_to_search, stored_rows
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.exact.batch import QuantParams
from ferrule.ops.graph import plan
from ferrule.ops.graph.structure import Graph, NodeCodes
from ferrule.ops.native import cpu_kernels, padded_codes
from ferrule.runtime import Array, Stream

ROWS_PER_EDGE = 16  # an exact search scans so many rows in the time that following an edge takes

_WALKERS = 32  # as in beam_search.c
_BLOCK_PLACES = 1 << 12  # in the beams of one call of C, which then takes a few milliseconds
_CACHED_BYTES = 4 << 20  # entries beyond this take longer to read than a walk does
_FEWEST_TABLE_BITS, _MOST_TABLE_BITS = 12, 17


def node_codes(codes: HostArray, terms: HostArray) -> Any:
    """The NodeCodes of walker.h."""
    return cpu_kernels().NodeCodes(codes, terms, *codes.shape)


def quantize_into(
    codes: HostArray, terms: HostArray, metric: Metric, values: HostArray, chosen: RowIds,
    centre: HostArray | None = None, scale: float = 1,
) -> None:  # fmt: skip
    padded = codes.shape[1]

    def quantize(block: slice) -> None:
        rows = np.ascontiguousarray(chosen[block], np.int32)
        cpu_kernels().quantize_nodes(
            metric=metric, values=values, rows=rows, count=len(rows), centre=centre, scale=scale,
            wide=np.empty(padded), singles=np.empty(padded, np.float32),
            codes=codes[block], terms=terms[block],
        )  # fmt: skip

    for_each_block(quantize, row_blocks(len(chosen), padded, 1 << 20))


def quantize_nodes(
    stream: Stream, values: Array, lengths: Array | None, params: QuantParams, chosen: RowIds
) -> NodeCodes:
    codes = stream.empty((len(chosen), padded_codes(values.shape[1])), np.int8)
    nodes = NodeCodes(codes, stream.empty((len(chosen), 2), np.float32))
    stored, centre, codes, terms = host_views(stream, reads=[values, params.centre], writes=nodes)
    quantize_into(codes, terms, params.metric, stored, chosen, centre, params.scale)
    return nodes


def sketch_entries(stream: Stream, graph: Graph) -> Graph:
    count, padded = graph.entry_nodes.codes.shape
    if padded < 2 * plan.SKETCH_WIDTH or count * padded <= _CACHED_BYTES:
        return graph
    narrow = stream.empty((count, plan.SKETCH_WIDTH), np.int8)
    sketches = NodeCodes(narrow, stream.empty((count, 2), np.float32))
    codes, terms, *out = host_views(stream, reads=graph.entry_nodes, writes=sketches)
    cpu_kernels().sketch_nodes(graph.params.metric, node_codes(codes, terms), *out)
    return replace(graph, entry_sketches=sketches)


def prepare_search(
    stream: Stream, graph: Graph, values: Array, k: int, beam: int,
    groups: Groups | None = None, allowed: Array | None = None, hidden: Array | None = None,
) -> PreparedSearch:  # fmt: skip
    """`groups` may stand in for the graph's own, with rows left out that are not allowed."""
    kernels, params, sizes = cpu_kernels(), graph.params, plan.walk_for(k, beam, graph.degree)
    groups = graph.groups if groups is None else groups
    arrays = [graph.edges, graph.entries, graph.node_of, params.centre, hidden]
    edges, entries, node_of, centre, absent, *codes = host_views(
        stream, reads=[*arrays, *graph.nodes, *(graph.entry_sketches or graph.entry_nodes)]
    )
    table_bits = (2 * sizes.beam * graph.degree).bit_length()
    arguments = kernels.GraphSearch(
        stored=stored_rows(stream, params.metric, values, groups, allowed),
        nodes=node_codes(*codes[:2]), entry_nodes=node_codes(*codes[2:]), entries=entries,
        edges=edges, node_of=node_of, hidden=absent, centre=centre, scale=params.scale,
        degree=graph.degree, k=k, beam_size=sizes.beam, parents=sizes.parents,
        finalists=sizes.finalists,
        table_bits=min(max(table_bits, _FEWEST_TABLE_BITS), _MOST_TABLE_BITS),
    )  # fmt: skip
    scratch_bytes = cache(partial(kernels.beam_search_bytes, arguments))
    return PreparedSearch(
        params.metric, k, arguments, kernels.beam_search, scratch_bytes,
        max(_WALKERS, _BLOCK_PLACES // sizes.beam), (graph, values, groups, allowed, hidden),
    )  # fmt: skip


def beam_search(
    stream: Stream, graph: Graph, values: Array, lengths: Array | None, queries: Array, k: int,
    beam: int, allowed: Array | None = None, hidden: Array | None = None, pinned: bool = False,
) -> Best:  # fmt: skip
    groups = groups_to_search(stream, graph.groups, allowed, len(queries))
    search = prepare_search(stream, graph, values, k, beam, groups, allowed, hidden)
    return search.best_of(stream, queries)
