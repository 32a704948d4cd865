"""Links new rows into a graph: each to its nearest nodes, and the nearest of those back to it."""

from dataclasses import replace

import numpy as np

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.index.rows import StoredRows
from ferrule.algorithms.index.tuner import loader_of
from ferrule.core.context import CallContext
from ferrule.core.results import Ids
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.best import combine
from ferrule.ops.common.gather import concatenate, scatter_rows
from ferrule.ops.common.identical.groups import Groups, number_groups, spans_and_members
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.graph import beam_search, plan, prune, quantize_nodes, sketch_entries
from ferrule.ops.graph.structure import Graph, NodeCodes
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

_ROWS_AT_ONCE = 1 << 16  # they find each other by exact search
_MOST_SLOTS = 1 << 30  # are numbered in 32 bits, so a very large graph is patched in parts


def extend_graph(call: CallContext, rows: StoredRows, graph: Graph) -> Graph:
    """`graph` holds the first of `rows`."""
    first = len(graph.node_of)
    for start in range(first, rows.count, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, rows.count)
        graph = _extended(call, rows, graph, start, stop)
        call.report("Linking", stop - first, rows.count - first)
    return graph


def _extended(call: CallContext, rows: StoredRows, graph: Graph, start: int, stop: int) -> Graph:
    stream, known, random = call.stream, len(graph.edges), np.random.default_rng(start)
    new, first_of = rows.valid_rows(start, stop), np.full(stop - start, -1, np.int32)
    first_of[new - start] = identical.find_identical(stream, rows.on_device, new) - start
    firsts = new[first_of[new - start] == new - start]
    own_node = number_groups(first_of, firsts - start)
    node_of = concatenate(stream, graph.node_of, np.where(own_node < 0, -1, own_node + known))
    if not len(firsts):
        return replace(graph, node_of=node_of)

    near = _nearest_nodes(call, rows, graph, firsts)
    edges = concatenate(stream, graph.edges, near)
    linked = _link_back(stream, near, known, edges, random)
    entries = _choose_entries(stream, near, known, linked, random)

    def with_codes(codes: NodeCodes, chosen: RowIds) -> NodeCodes:
        more = quantize_nodes(stream, rows.on_device, rows.lengths, graph.params, chosen)
        return NodeCodes(*(concatenate(stream, *pair) for pair in zip(codes, more, strict=True)))

    spans, members = spans_and_members(own_node)
    spans[:, 0] += len(graph.groups.members)
    assert graph.groups.spans is not None
    groups = Groups(
        concatenate(stream, graph.groups.spans, spans),
        concatenate(stream, graph.groups.members, members + start),
    )
    graph = replace(
        graph,
        edges=edges,
        entries=concatenate(stream, graph.entries, entries + known),
        node_of=node_of,
        groups=groups,
        nodes=with_codes(graph.nodes, firsts),
        entry_nodes=with_codes(graph.entry_nodes, firsts[entries]),
        entry_sketches=None,
    )
    return sketch_entries(stream, graph)


def _nearest_nodes(call: CallContext, rows: StoredRows, graph: Graph, firsts: RowIds) -> RowIds:
    """For each new node, `degree` of the old and the new ones, nearest first, padded with -1."""
    stream, degree, past = call.stream, graph.degree, len(graph.node_of)
    if len(graph.groups.members) > len(graph.edges):  # or one node's rows could fill an answer
        assert graph.groups.spans is not None
        spans = stream.download(graph.groups.spans)
        spans[:, 1] = 1
        graph = replace(graph, groups=Groups(stream.upload(spans), graph.groups.members))
    with CallContext(memory=call.limit, stream=stream) as inner:
        asked = loader_of(inner, rows.values, firsts)
        queries = asked.load().values
        old = beam_search(stream, graph, rows.on_device, rows.lengths, queries, degree, degree)
        own = nearest(asked, asked, rows.metric, None, degree, Ids())
    found, later = (old.rows, old.distances), (own.indices, own.distances)
    near = stream.download(combine.merge(stream, rows.metric, found, later, past)[0])
    new_nodes = len(graph.edges) + np.arange(len(firsts), dtype=np.int32)
    return np.concatenate(
        [stream.download(graph.node_of), new_nodes, np.full(1, -1, np.int32)]
    ).take(near)


def _link_back(
    stream: Stream, near: RowIds, known: int, edges: Array, random: np.random.Generator
) -> RowIds:
    """Gives the nearest half of each new node's neighbours an edge to it, in their later half.

    Returns the new nodes, counted from 0, that an old one now leads to.
    """
    count, degree = near.shape
    columns = random.integers(degree // 2, degree, (count, degree // 2), np.uint8)
    slots, sources = np.empty(columns.size, np.int64), np.empty(columns.size, np.int32)
    taken = np.zeros(ceil_div(edges.size, 8), np.uint8)
    granted = cpu_kernels().link_back(near, columns, count, degree, known, taken, slots, sources)
    slots, sources = slots[:granted], sources[:granted]
    step = _MOST_SLOTS // degree
    for first in range(0, len(edges), step):
        part = edges[first : first + step]
        own = slice(None) if len(edges) <= step else slots // degree // step == first // step
        places = (slots[own] - first * degree).astype(np.int32)
        scatter_rows(stream, stream.upload(sources[own]), places, part.reshape(part.size))
    linked = np.zeros(known + count, bool)
    linked[sources.compress(slots < known * degree)] = True
    return np.flatnonzero(linked[known:]).astype(np.int32)


def _choose_entries(
    stream: Stream, near: RowIds, known: int, linked: RowIds, random: np.random.Generator
) -> RowIds:
    """The usual share of the new nodes, and more of those that no old node leads to."""
    count, degree = near.shape
    local = near - known
    among = stream.upload(np.maximum(local, -1, out=local))
    waiting = np.arange(count, dtype=np.int32)
    size = -(-count * plan.sampled_entries(known + count) // (known + count))
    entries: RowIds = random.choice(waiting, size, replace=False)
    drawn = np.concatenate([entries, linked])
    while len(waiting := prune.unreached(stream, among, waiting, drawn)):
        size = min(-(-len(waiting) // degree), 4 * count // degree + 1 - len(entries))
        if size <= 0:
            break
        drawn = random.choice(waiting, size, replace=False)
        entries = np.concatenate([entries, drawn])
    return entries
