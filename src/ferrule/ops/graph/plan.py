"""The sizes of a graph and of its searches. Pure functions of shapes and limits."""

import functools
from typing import NamedTuple

from ferrule.ops.common.kernels import ceil_div

LEAST_DEGREE, MOST_DEGREE = 4, 128
MOST_BEAM = 2048
MOST_K = 1024
SEEDS = 128  # as in walker.cuh
SKETCH_WIDTH = 128  # as in walker.h
# Quantizing moves a cost by about 16 * sqrt(width) * step**2 at most (one standard deviation).
# Nodes within five times that of the k-th are refined. As in beam_search.cu.
NOISE = 80

LARGEST_STEP = 1e12  # as in quantize_nodes.cu

_MOST_PARENTS = 16  # as in beam_search.cu
_MOST_OFFERS = 512
_SAMPLED_ENTRIES = 16384


def lines(width: int) -> int:
    """How many lines of 128 codes a vector takes."""
    return ceil_div(width, 128)


def walker_bytes(width: int) -> int:
    """The size of Walker in walker.cuh."""
    return lines(width) * 128 * 9 + 8 * SEEDS + 128


def near_count(nodes: int, degree: int) -> int:
    """How many nearest neighbours a node's edges are chosen from."""
    return min(nodes - 1, 2 * degree)


def sampled_entries(nodes: int) -> int:
    """How many nodes are drawn as entries. Scoring them costs a small share of a walk."""
    return min(nodes, max(SEEDS, min(_SAMPLED_ENTRIES, nodes // 32)))


def most_entries(nodes: int, degree: int) -> int:
    """The drawn entries, and those added for parts of the graph that they do not reach."""
    return min(nodes, sampled_entries(nodes) + max(SEEDS, 2 * nodes // degree))


class Walk(NamedTuple):
    """The sizes of a beam search. Unlike the threads and the table, they affect its answer."""

    beam: int
    parents: int  # nodes whose edges are followed in one iteration
    finalists: int  # the most nodes that are refined

    def shared_bytes(self, degree: int, filtered: bool, table_bits: int) -> int:
        keys = max(SEEDS, self.parents * degree) + self.beam + self.finalists * filtered
        return 16 * keys + (4 << table_bits)


@functools.lru_cache(256)
def walk_for(k: int, beam: int, degree: int) -> Walk:
    beam = min(max(beam, k), MOST_BEAM)
    parents = min(max(8, beam // 32), _MOST_PARENTS, _MOST_OFFERS // degree)
    return Walk(beam, parents, min(beam, MOST_K))


def threads_for(queries: int, multiprocessors: int) -> int:
    """Few queries get wide blocks, which gather an iteration's neighbours at once."""
    return 512 if queries <= 2 * multiprocessors else 256 if queries <= 4 * multiprocessors else 128


@functools.lru_cache(256)
def table_bits(walk: Walk, degree: int, filtered: bool, shared_memory: int) -> int:
    """A table of visited nodes that seldom forgets, yet leaves room for many blocks."""
    bits = min(max((walk.beam * degree).bit_length(), 11), 12)
    while walk.shared_bytes(degree, filtered, bits) + 128 > shared_memory:
        bits -= 1
    return bits
