"""Builds a graph: a node for each distinct row, edges from near neighbours, and entries."""

from dataclasses import replace

import numpy as np

from ferrule.algorithms.index.graph.neighbours import near_nodes
from ferrule.algorithms.index.rows import StoredRows
from ferrule.core.context import CallContext
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.identical.groups import Groups, number_groups, spans_and_members
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.exact import quantize
from ferrule.ops.exact.batch import QuantParams
from ferrule.ops.graph import cpu_neighbours, plan, prune, quantize_nodes, sketch_entries
from ferrule.ops.graph.structure import Graph
from ferrule.runtime import Array, Stream

_NODE_BYTES = 16  # a node's terms and span, or an entry's terms and number
_ROW_BYTES = 16  # a row's node and its place among the members, twice over
_SMALL_ARRAYS = 1 << 16


def graph_bytes(stream: Stream, rows: int, width: int, degree: int, building: bool) -> int:
    """The most device memory that a graph takes beside its rows, exact search aside."""
    codes = (rows + plan.most_entries(rows, degree)) * (128 * plan.lines(width) + _NODE_BYTES)
    sketch = for_device(stream, cpu=plan.SKETCH_WIDTH + _NODE_BYTES, gpu=0)
    codes += plan.most_entries(rows, degree) * sketch
    held = codes + rows * 4 * degree + quantize.fixed_bytes(stream, width)
    candidates = 4 * 2 * degree * building  # the neighbours that a node's edges are chosen from
    return held + rows * (_ROW_BYTES + candidates) + _SMALL_ARRAYS


def build_graph(call: CallContext, rows: StoredRows, degree: int, seed: int) -> Graph:
    # Many identical rows would use up each other's edges, and trap every walk that met them.
    stream, (firsts, first_of) = call.stream, rows.distinct(call.stream)
    node_of = number_groups(first_of, firsts)
    if len(firsts) <= 1:
        edges = stream.upload(np.full((len(firsts), degree), -1, np.int32))
    else:
        k = plan.near_count(len(firsts), degree)
        find = for_device(stream, cpu=_estimated_neighbours, gpu=near_nodes)
        near = find(call, rows, firsts, node_of, k, seed)
        forward = prune.prune(stream, near, degree)
        del near
        edges = prune.add_reverse_edges(stream, forward, degree)
        del forward
    return assemble(stream, rows, node_of, edges, _choose_entries(stream, edges, seed))


def _estimated_neighbours(
    call: CallContext, rows: StoredRows, firsts: RowIds, node_of: RowIds, k: int, seed: int
) -> Array:
    stream, done = call.stream, 0
    params = quantize.widest_params(stream, rows.on_device, rows.metric, firsts)
    nodes = quantize_nodes(stream, rows.on_device, rows.lengths, params, firsts)
    near = stream.empty((len(firsts), k), np.int32)
    cells = cpu_neighbours.divide(stream, nodes, k, seed)
    for part in row_blocks(len(cells), 1, cpu_neighbours.CELLS_PER_TASK):
        cpu_neighbours.search_cells(stream, nodes, cells[part], near)
        done += sum(len(cell.own) for cell in cells[part])
        call.report("Linking", done, len(firsts))
    return near


def _choose_entries(stream: Stream, edges: Array, seed: int) -> RowIds:
    """A sample of the nodes, and more from every part of the graph that the sample cannot reach.

    Separate clusters share no edges. Each search scores all entries, so it need not cross over.
    """
    random, (count, degree) = np.random.default_rng(seed), edges.shape
    waiting, entries = np.arange(count, dtype=np.int32), np.empty(0, np.int32)
    size, share = plan.sampled_entries(count), 1 / (2 * degree)
    while size:
        drawn = random.choice(waiting, size, replace=False)
        entries = np.concatenate([entries, drawn])
        waiting = prune.unreached(stream, edges, waiting, drawn)
        room = min(len(waiting), plan.most_entries(count, degree) - len(entries))
        size, share = min(room, max(plan.SEEDS, int(len(waiting) * share))), 2 * share
    return random.permutation(entries)


def assemble(
    stream: Stream, rows: StoredRows, node_of: RowIds, edges: Array, entries: RowIds
) -> Graph:
    """Adds what a file does not hold, because each device makes it quickly in its own form."""
    spans, members = spans_and_members(node_of)
    firsts, groups = members[spans[:, 0]], Groups(stream.upload(spans), stream.upload(members))
    params = QuantParams(rows.metric, stream.empty((0,), np.float64), 1.0, "int8")
    if len(firsts):
        widest = quantize.widest_params(stream, rows.on_device, rows.metric, firsts)
        params = replace(widest, precision="int8")
    nodes = quantize_nodes(stream, rows.on_device, rows.lengths, params, firsts)
    entry_nodes = quantize_nodes(stream, rows.on_device, rows.lengths, params, firsts[entries])
    on_device = stream.upload(entries), stream.upload(node_of)
    return sketch_entries(stream, Graph(edges, *on_device, groups, params, nodes, entry_nodes))
