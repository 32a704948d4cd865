"""Estimates each node's nearest neighbours from the codes, where exact search would take minutes.

The nodes are divided into cells around centres. A cell's nodes are compared with its guests only:
the nodes that have its centre among their nearest few.
"""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import ceil_div, row_blocks, run_on_cpu
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.graph.structure import NodeCodes
from ferrule.runtime import Array, Stream

CELLS_PER_TASK = 32  # few enough that an interrupt is felt quickly

_CELL_NODES = 256
_CELLS_VISITED = 24
_LLOYD_STEPS = 3
_COSTS_PER_BLOCK = 1 << 21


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
    order = np.argsort(cells, axis=None, kind="stable") // cells.shape[1]
    return np.split(order, np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])


def _nearest_centres(
    codes: HostArray, terms: HostArray, centres: HostArray, count: int
) -> HostArray:
    """For each node, `count` centres: the nearest, then the next in any order."""
    biases = np.einsum("ij,ij->i", centres, centres) / 2
    nearest = np.empty((len(codes), count), np.int32)
    for block in row_blocks(len(codes), max(centres.shape), _COSTS_PER_BLOCK):
        costs = biases - _decoded(codes, terms, block) @ centres.T
        first = costs.argmin(axis=1)
        nearest[block, 0] = first
        if count > 1:
            costs[np.arange(len(costs)), first] = np.inf
            nearest[block, 1:] = np.argpartition(costs, count - 2, axis=1)[:, : count - 1]
    return nearest


def divide(stream: Stream, nodes: NodeCodes, k: int, seed: int) -> list[Cell]:
    """Cells that hold each node once, and have more than `k` guests each."""
    count, cells = len(nodes.codes), []
    random, wanted = np.random.default_rng(seed), ceil_div(count, _CELL_NODES)
    if wanted <= _CELLS_VISITED:
        return [Cell(np.arange(count), np.arange(count))]

    def divide(codes: HostArray, terms: HostArray) -> None:
        centres = _decoded(codes, terms, random.choice(count, wanted, replace=False))
        sample = random.choice(count, count // 4, replace=False)
        some = codes[sample], terms[sample]
        for _ in range(_LLOYD_STEPS):
            owners = _grouped(_nearest_centres(*some, centres, 1), wanted)
            for centre, own in zip(centres, owners, strict=True):
                if len(own):
                    centre[:] = _decoded(*some, own).mean(axis=0)
        nearest = _nearest_centres(codes, terms, centres, _CELLS_VISITED)
        for own, guests in zip(
            *(_grouped(n, wanted) for n in (nearest[:, :1], nearest)), strict=True
        ):
            if len(own):
                cells.append(Cell(own, guests if len(guests) > 4 * k else np.arange(count)))

    run_on_cpu(stream, divide, reads=nodes).wait()
    return cells


def _search_cell(codes: HostArray, terms: HostArray, cell: Cell, near: HostArray) -> None:
    guests, biases, k = _decoded(codes, terms, cell.guests), terms[cell.guests, 1], near.shape[1]
    for block in row_blocks(len(cell.own), len(guests), _COSTS_PER_BLOCK):
        places = cell.guests.searchsorted(cell.own[block])
        costs = guests[places] @ guests.T
        np.subtract(biases, costs, out=costs)
        costs[np.arange(len(places)), places] = np.inf
        best = np.argpartition(costs, k - 1, axis=1)[:, :k]
        order = np.take_along_axis(costs, best, axis=1).argsort(axis=1)
        near[cell.own[block]] = cell.guests[np.take_along_axis(best, order, axis=1)]


def search_cells(stream: Stream, nodes: NodeCodes, cells: list[Cell], near: Array) -> None:
    """Fills the lines of `near` that belong to the cells' own nodes."""

    def search_cells(codes: HostArray, terms: HostArray, near: HostArray) -> None:
        def search(block: slice) -> None:
            _search_cell(codes, terms, cells[block.start], near)

        for_each_block(search, row_blocks(len(cells), 1, 1))

    run_on_cpu(stream, search_cells, reads=nodes, writes=[near]).wait()
