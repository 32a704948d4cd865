"""Links new rows into a graph: each to its nearest nodes, and the nearest of those back to it."""

from dataclasses import replace
from functools import reduce

import numpy as np

from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.index.rows import StoredRows
from ferrule.algorithms.index.tuner import loader_of
from ferrule.core.context import CallContext
from ferrule.core.results import Ids
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, Mask, RowIds
from ferrule.ops.common.best import combine
from ferrule.ops.common.gather import concatenate, scatter_rows
from ferrule.ops.common.identical.groups import Groups, number_groups, spans_and_members
from ferrule.ops.common.kernels import ceil_div, row_blocks
from ferrule.ops.graph import beam_search, plan, prune, quantize_nodes, sketch_entries
from ferrule.ops.graph.structure import Graph, NodeCodes
from ferrule.runtime import Array, Stream

_ROWS_AT_ONCE = 1 << 16  # they find each other by exact search, and are numbered in 16 bits
_CACHED_ELEMENTS = 1 << 18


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
    degree, claims = near.shape[1], _claims(near, known, random)
    claims.sort()  # a slot goes to the first who claims it
    slots, first_claim = claims >> 16, np.ones(len(claims), bool)
    np.not_equal(slots[1:], slots[:-1], out=first_claim[1:])
    granted = np.flatnonzero(first_claim)
    slots, sources = slots.take(granted), claims.astype(np.uint16).take(granted).astype(np.int32)
    # Slots are numbered in 32 bits, so a very large graph is patched in parts.
    step = 2**30 // degree
    for first in range(0, len(edges), step):
        own = slice(*slots.searchsorted([first * degree, (first + step) * degree]))
        part, places = edges[first : first + step], (slots[own] - first * degree).astype(np.int32)
        scatter_rows(stream, stream.upload(sources[own] + known), places, part.reshape(part.size))
    linked = np.zeros(len(near), bool)
    linked[sources[: slots.searchsorted(known * degree)]] = True
    return np.flatnonzero(linked).astype(np.int32)


def _claims(near: RowIds, known: int, random: np.random.Generator) -> HostArray:
    """`slot << 16 | new node` for a random later slot of each neighbour that lacks the edge."""
    count, degree = near.shape
    fixed = degree // 2
    targets, sources = np.ascontiguousarray(near[:, :fixed]), np.arange(count)[:, None]
    columns = random.integers(fixed, degree, targets.shape, np.uint8)
    wanted = (targets >= 0) & ~_mutual(targets, known)
    claims, done = np.empty(np.count_nonzero(wanted), np.int64), 0
    for block in row_blocks(count, 8 * fixed, _CACHED_ELEMENTS):
        own = (targets[block] * np.int64(degree) + columns[block]) << 16 | sources[block]
        own = own.compress(wanted[block].ravel())
        claims[done : done + len(own)] = own
        done += len(own)
    return claims


def _mutual(targets: RowIds, known: int) -> Mask:
    """Which of each new node's `targets` are new nodes that have it among their own."""
    (count, fixed), is_new = targets.shape, targets >= known
    width = 8 * ceil_div(fixed, 8)
    selves = np.arange(count, dtype=np.uint16).repeat(width).reshape(count, width)
    # Old targets and padding name the node itself, which no other node takes for an edge back.
    local = selves.copy()
    local[:, :fixed] = (targets - known).astype(np.uint16) * is_new + selves[:, :fixed] * ~is_new
    edges, mutual = np.flatnonzero(is_new), np.zeros(targets.shape, bool)
    for block in row_blocks(len(edges), width, _CACHED_ELEMENTS):
        own = edges[block]
        back = local.take(targets.take(own) - known, axis=0) == selves.take(own // fixed, axis=0)
        # `any` is slow along a short axis, so the flags are read eight at a time.
        mutual.ravel()[own] = reduce(np.bitwise_or, back.view(np.uint64).T) != 0
    return mutual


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
        if (
            not (size := min(-(-len(waiting) // degree), 4 * count // degree + 1 - len(entries)))
            > 0
        ):
            break
        drawn = random.choice(waiting, size, replace=False)
        entries = np.concatenate([entries, drawn])
    return entries
