"""Builds a graph: a node for each distinct row, edges from near neighbours, and entries."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from ferrule.algorithms.exact.join import Join
from ferrule.algorithms.index.rows import StoredRows
from ferrule.core.context import CallContext
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import row_blocks
from ferrule.ops.exact import quantize
from ferrule.ops.exact.batch import QuantParams
from ferrule.ops.exact.merge_topk import TopKSink
from ferrule.ops.graph import cpu_near, link, plan
from ferrule.ops.graph.codes import round_nodes
from ferrule.ops.graph.parts import Graph, Members, Rows
from ferrule.runtime import Array, Stream


def graph_bytes(stream: Stream, rows: int, width: int, degree: int, building: bool) -> int:
    """The most device memory that a graph takes beside its rows, exact search aside."""
    codes = (rows + plan.most_entries(rows, degree)) * (128 * plan.lines(width) + 16)
    held = codes + rows * 4 * degree + quantize.fixed_bytes(stream, width)
    return held + rows * (16 + 8 * degree * building) + (1 << 16)


def build_graph(call: CallContext, rows: StoredRows, degree: int, seed: int) -> Graph:
    stream, usable = call.stream, rows.usable()
    # A crowd of identical rows would use up each other's edges, and trap every walk that met it.
    twins = identical.find_twins(stream, rows.on_device, usable)[0]
    firsts, node_of = usable[twins == usable], np.full(rows.count, -1, np.int32)
    node_of[firsts] = np.arange(len(firsts))
    node_of[usable] = node_of[twins]
    if len(firsts) <= 1:
        edges = stream.upload(np.full((len(firsts), degree), -1, np.int32))
    else:
        k = plan.near_count(len(firsts), degree)
        if link.affords_exact_search(stream):
            near = _exact_neighbours(call, rows, firsts, node_of, k)
        else:
            near = _estimated_neighbours(call, rows, firsts, k, seed)
        forward = link.prune(stream, near, degree)
        del near
        edges = link.add_reverse_edges(stream, forward, degree)
        del forward
    return assemble(stream, rows, node_of, edges, _choose_entries(stream, edges, seed))


def _exact_neighbours(
    call: CallContext, rows: StoredRows, firsts: RowIds, node_of: RowIds, k: int
) -> Array:
    stream, count = call.stream, len(firsts)
    near, nodes = stream.empty((count, k), np.int32), stream.upload(node_of)
    mask = np.zeros(rows.count, bool)
    mask[firsts] = True

    def report(stage: str, done: int, total: int | None) -> None:
        call.report("Linking", done, count)

    with CallContext(memory=call.limit, progress=report, stream=stream) as inner:
        loader, done = rows.loader(inner), 0
        join = Join(loader, loader, rows.metric, mask, k=k, answer=k * Best.BYTES + 4)
        with closing(join.groups()) as groups:
            for group in groups:
                slots = group.chosen(mask)
                if slots is not None and len(slots):
                    best = Best.cleared(stream, rows.metric, len(group.values), k)
                    join.search(group, slots, TopKSink(best))
                    link.note_near(stream, best.rows, slots, nodes, near[done : done + len(slots)])
                    done += len(slots)
                    del best
    return near


def _estimated_neighbours(
    call: CallContext, rows: StoredRows, firsts: RowIds, k: int, seed: int
) -> Array:
    stream, done = call.stream, 0
    params = quantize.widest_params(stream, rows.on_device, rows.metric, firsts)
    nodes = round_nodes(stream, Rows(rows.on_device, rows.lengths), params, firsts)
    near = stream.empty((len(firsts), k), np.int32)
    cells = cpu_near.divide(stream, nodes, k, seed)
    for part in row_blocks(len(cells), 1, cpu_near.CELLS_PER_TASK):
        cpu_near.search_cells(stream, nodes, cells[part], near)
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
        waiting = link.unreached(stream, edges, waiting, drawn)
        room = min(len(waiting), plan.most_entries(count, degree) - len(entries))
        size, share = min(room, max(plan.SEEDS, int(len(waiting) * share))), 2 * share
    return random.permutation(entries)


def assemble(
    stream: Stream, rows: StoredRows, node_of: RowIds, edges: Array, entries: RowIds
) -> Graph:
    """Adds what a file does not hold, because each device makes it quickly in its own form."""
    members, firsts = Members.of(stream, node_of)
    stored = Rows(rows.on_device, rows.lengths)
    params = QuantParams(rows.metric, stream.empty((0,), np.float64), 1.0, "int8")
    if len(firsts):
        widest = quantize.widest_params(stream, stored.values, rows.metric, firsts)
        params = replace(widest, precision="int8")
    return Graph(
        edges,
        stream.upload(entries),
        stream.upload(node_of),
        members,
        params,
        round_nodes(stream, stored, params, firsts),
        round_nodes(stream, stored, params, firsts[entries]),
    )
