"""Estimates each node's nearest neighbours from the codes, where exact search would take minutes.

The nodes are divided into cells around centres. A cell's nodes are compared with its guests only:
the nodes that have its centre among their nearest few.
"""

from typing import Any, NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import ceil_div, host_views, row_blocks
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.graph.cpu import node_codes, quantize_into
from ferrule.ops.graph.structure import NodeCodes
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream

CELLS_PER_TASK = 32  # between two reports of progress

_CELL_NODES = 256
_CELLS_VISITED = 24
_LLOYD_STEPS = 3
_BLOCK_PRODUCTS = 1 << 30


class Cell(NamedTuple):
    """Two sorted lists of nodes. The guests include the cell's own."""

    own: HostArray
    guests: HostArray


def _decoded(codes: HostArray, terms: HostArray, nodes: HostArray | slice) -> HostArray:
    vectors: HostArray = codes[nodes].astype(np.float32)
    vectors *= terms[nodes, :1]
    return vectors


def _grouped(cells: HostArray, count: int) -> list[HostArray]:
    """For each of `count` cells, the lines of `cells` that name it."""
    keys = cells.astype(np.min_scalar_type(count))  # NumPy sorts 16-bit keys in linear time
    order = np.argsort(keys, axis=None, kind="stable") // cells.shape[1]
    return np.split(order, np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])


def _nearest(owners: Any, guests: Any, k: int, places: HostArray | None = None) -> HostArray:
    """See nearest_nodes.c."""
    kernels, nearest = cpu_kernels(), np.zeros((owners.count, k), np.int32)
    scratch = np.empty(kernels.nearest_nodes_bytes(k), np.uint8)
    kernels.nearest_nodes(owners, guests, places, k, scratch, nearest)
    return nearest


def _nearest_centres(
    codes: HostArray, terms: HostArray, centres: HostArray, count: int
) -> HostArray:
    """For each node, its `count` nearest centres, the nearest first."""
    coded = np.empty(centres.shape, np.int8), np.empty((len(centres), 2), np.float32)
    quantize_into(*coded, Metric.SQEUCLIDEAN, centres, np.arange(len(centres), dtype=np.int32))
    nearest = np.empty((len(codes), count), np.int32)

    def find(block: slice) -> None:
        nearest[block] = _nearest(node_codes(codes[block], terms[block]), node_codes(*coded), count)

    for_each_block(find, row_blocks(len(codes), centres.size, _BLOCK_PRODUCTS // 8))
    return nearest


def divide(stream: Stream, nodes: NodeCodes, k: int, seed: int) -> list[Cell]:
    """Cells that hold each node once, and have more than `k` guests each."""
    count, random = len(nodes.codes), np.random.default_rng(seed)
    wanted, everyone = ceil_div(count, _CELL_NODES), np.arange(count)
    if wanted <= _CELLS_VISITED:
        return [Cell(own, everyone) for own in np.array_split(everyone, wanted)]
    codes, terms = host_views(stream, reads=nodes)
    centres = _decoded(codes, terms, random.choice(count, wanted, replace=False))
    sample = random.choice(count, count // 4, replace=False)
    some = codes[sample], terms[sample]
    for _ in range(_LLOYD_STEPS):
        owners = _grouped(_nearest_centres(*some, centres, 1), wanted)
        for centre, own in zip(centres, owners, strict=True):
            if len(own):
                centre[:] = _decoded(*some, own).mean(axis=0)
    nearest = _nearest_centres(codes, terms, centres, _CELLS_VISITED)
    return [
        Cell(own, guests if len(guests) > 4 * k else everyone)
        for own, guests in zip(
            *(_grouped(n, wanted) for n in (nearest[:, :1], nearest)), strict=True
        )
        if len(own)
    ]


def search_cells(stream: Stream, nodes: NodeCodes, cells: list[Cell], near: Array) -> None:
    """Fills the lines of `near` that belong to the cells' own nodes."""
    codes, terms, lines = host_views(stream, reads=nodes, writes=[near])

    def gathered(numbers: HostArray) -> Any:
        if len(numbers) == len(codes):
            return node_codes(codes, terms)
        return node_codes(codes.take(numbers, axis=0), terms.take(numbers, axis=0))

    def search(cell: Cell) -> None:
        places = cell.guests.searchsorted(cell.own).astype(np.int32)
        found = _nearest(gathered(cell.own), gathered(cell.guests), lines.shape[1], places)
        lines[cell.own] = cell.guests[found]

    parts = [
        Cell(own[block], guests)
        for own, guests in cells
        for block in row_blocks(len(own), len(guests) * codes.shape[1], 4 * _BLOCK_PRODUCTS)
    ]
    for_each_block(search, parts)
