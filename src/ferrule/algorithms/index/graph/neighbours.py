"""Each node's nearest neighbours on a GPU, from which its edges are chosen.

An exact self-join is quadratic. So many nodes are divided into cells by k-means, and a cell's own
nodes are compared only with its guests: the nodes that have its centroid among their nearest few.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from ferrule.algorithms.exact.join import Join
from ferrule.algorithms.exact.knn import nearest
from ferrule.algorithms.index.rows import StoredRows
from ferrule.algorithms.kmeans.fit import train
from ferrule.core.context import CallContext
from ferrule.core.loader import Chunk, ChunkLoader
from ferrule.core.results import Ids
from ferrule.core.sizing import fits
from ferrule.driver.host import usable_cores
from ferrule.ops.common.arrays import HostArray, Mask, RowIds
from ferrule.ops.common.best import Best
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import ceil_div, row_blocks
from ferrule.ops.common.metrics import Metric
from ferrule.ops.exact.merge_topk import TopKSink
from ferrule.ops.graph import prune
from ferrule.runtime import Array
from ferrule.tables.matrices import ResidentSource

T = TypeVar("T")

MOST_EXACT_NODES = 1_500_000
CELL_NODES = 2 * 132 * 128  # two full batches of queries on the largest cards
CELLS_VISITED = 6
_LANES = 3
_TRAINING_NODES_PER_CELL = 1024
_ROOM_IN_CELLS = 4 * CELLS_VISITED  # the busiest cell has several times the usual guests


def near_nodes(
    call: CallContext, rows: StoredRows, firsts: RowIds, node_of: RowIds, k: int, seed: int
) -> Array:
    """Nodes x k. Node i stands for row firsts[i]."""
    stream, values, count = call.stream, rows.on_device, len(firsts)
    near, done = stream.empty((count, k), np.int32), 0

    def advance(nodes: int) -> None:
        nonlocal done
        done += nodes
        call.report("Linking", done, count)

    room = _ROOM_IN_CELLS * CELL_NODES * rows.width * values.dtype.itemsize
    with CallContext(memory=call.limit, stream=stream) as inner:
        if count <= MOST_EXACT_NODES or not fits(inner, 2 * _LANES * room):
            mask = np.zeros(len(values), bool)
            mask[firsts] = True
            _link(inner, values, rows.metric, mask, mask, node_of, near, advance)
            return near
        visits = _nearest_cells(inner, values, rows.metric, firsts, seed)

        def link_cell(lane: CallContext, cell: tuple[RowIds, RowIds]) -> int:
            nodes, own = np.concatenate(cell), len(cell[0])
            with gather_rows(lane.stream, values, firsts.take(nodes)) as gathered:
                asked = np.arange(len(nodes)) < own
                _link(lane, gathered, rows.metric, None, asked, nodes, near, lambda _: None)
            return own

        _in_lanes(inner, link_cell, _cells(visits, k), advance)
    return near


def _in_lanes(
    call: CallContext, work: Callable[[CallContext, T], int], items: Iterable[T],
    advance: Callable[[int], None],
) -> None:  # fmt: skip
    """Works on a few items at once, each on a stream, so that the card never waits for the host."""
    limited = call.limit is not None or call.stream.budget is not None
    idle: SimpleQueue[CallContext] = SimpleQueue()

    def in_a_lane(item: T) -> int:
        lane = idle.get()
        try:
            return work(lane, item)
        finally:
            idle.put(lane)

    with ExitStack() as stack:
        for _ in range(1 if limited else _LANES):
            stream = stack.enter_context(call.stream.sibling())
            idle.put(lane := stack.enter_context(CallContext(memory=call.limit, stream=stream)))
            lane.blocking = True
        threads = ThreadPoolExecutor(idle.qsize(), "ferrule-link")
        stack.callback(threads.shutdown, cancel_futures=True)
        for done in threads.map(in_a_lane, items):
            advance(done)


def _loader(call: CallContext, values: Array) -> ChunkLoader:
    return ChunkLoader(call, ResidentSource(values, "the rows"), Chunk(0, values))


def _link(
    call: CallContext, values: Array, metric: Metric, mask: Mask | None, asked: Mask,
    node_of: RowIds, near: Array, advance: Callable[[int], None],
) -> None:  # fmt: skip
    """Fills the lines of `near` for the `asked` rows, from the rows that `mask` passes."""
    stream, loader, k = call.stream, _loader(call, values), near.shape[1]
    nodes = stream.upload(node_of)
    join = Join(loader, loader, metric, mask, k=k, answer=k * Best.BYTES + 4)
    with closing(join.groups()) as groups:
        for group in groups:
            slots = group.chosen(asked)
            if slots is not None and len(slots):
                best = Best.cleared(stream, metric, len(group.values), k)
                join.search(group, slots, TopKSink(best))
                prune.rows_to_nodes(stream, best.rows, slots, group.first, nodes, near)
                advance(len(slots))
                del best


def _nearest_cells(
    call: CallContext, values: Array, metric: Metric, firsts: RowIds, seed: int
) -> HostArray:
    """Nodes x CELLS_VISITED, the nearest first."""
    stream, cells = call.stream, ceil_div(len(firsts), CELL_NODES)
    metric = Metric.COSINE if metric.normalises else Metric.EUCLIDEAN
    size = min(len(firsts), _TRAINING_NODES_PER_CELL * cells, CELLS_VISITED * CELL_NODES)
    sample = np.sort(np.random.default_rng(seed).choice(firsts, size, replace=False))
    centroids = train(stream, gather_rows(stream, values, sample), cells, metric, seed=seed)
    on_device = stream.upload(centroids)
    visits = np.empty((len(firsts), min(cells, CELLS_VISITED)), np.uint16)

    def visit(lane: CallContext, block: slice) -> int:
        with gather_rows(lane.stream, values, firsts[block]) as nodes:
            loaders = _loader(lane, on_device), _loader(lane, nodes)
            visits[block] = nearest(*loaders, metric, None, visits.shape[1], Ids()).indices
        return 0

    _in_lanes(call, visit, row_blocks(len(firsts), 1, CELLS_VISITED * CELL_NODES), lambda _: None)
    return visits


def _cells(visits: HostArray, k: int) -> Iterator[tuple[RowIds, RowIds]]:
    """Each cell's own nodes and its other guests, together more than `k`."""
    cells = int(visits.max()) + 1

    def group(block: slice, columns: slice) -> list[RowIds]:
        named = visits[block, columns]
        # NumPy sorts 16-bit keys in linear time, without the interpreter's lock.
        order = np.argsort(named, axis=None, kind="stable").astype(np.int32)
        ends = np.bincount(named.ravel(), minlength=cells).cumsum()
        return np.split(block.start + order // max(named.shape[1], 1), ends[:-1])

    blocks = row_blocks(len(visits), 1, 1 << 19)
    with ThreadPoolExecutor(usable_cores(), "ferrule-cells") as threads:
        owners = list(threads.map(lambda block: group(block, slice(1)), blocks))
        visitors = list(threads.map(lambda block: group(block, slice(1, None)), blocks))
    for cell in range(cells):
        own, guests = (np.concatenate([part[cell] for part in p]) for p in (owners, visitors))
        if len(own) + len(guests) <= k:
            guests = np.setdiff1d(np.union1d(guests, np.arange(k + 1, dtype=np.int32)), own)
        if len(own):
            yield own, guests
