"""Searching a graph on the CPU. A batch of queries takes each iteration together."""

import itertools
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import ceil_div, row_blocks, run_on_cpu
from ferrule.ops.common.metrics import widened
from ferrule.ops.common.refine import refine_and_rank
from ferrule.ops.exact.batch import QuantParams
from ferrule.ops.graph import plan
from ferrule.ops.graph.structure import Graph, NodeCodes
from ferrule.runtime import Array, Stream

ROWS_PER_EDGE = 16  # an exact search scans so many rows in the time that following an edge takes

# Keys are those of walker.cuh, but signed: the cost, the node, and whether it has been followed.
_NO_KEY = np.iinfo(np.int64).max
_BATCH_QUERIES = 128
_VISITED_BYTES = 16 << 20
_BEAM_PLACES_PER_TASK = 1 << 16  # short enough that an interrupt is felt quickly


class _Views(NamedTuple):
    edges: HostArray
    entries: HostArray
    node_of: HostArray
    centre: HostArray
    spans: HostArray
    members: HostArray
    codes: HostArray
    terms: HostArray
    entry_codes: HostArray
    entry_terms: HostArray


def _quantized(centred: Floats, scale: float) -> tuple[HostArray, Floats]:
    """Whole numbers from -127 to 127 as float32, and each vector's step after scaling."""
    with np.errstate(over="ignore", under="ignore"):
        multipliers = 127 / np.maximum(np.abs(centred).max(axis=1), 1e-300)
        codes = np.rint(centred * multipliers[:, None]).astype(np.float32)
        return codes, np.minimum(scale / multipliers, plan.LARGEST_STEP)


def quantize_nodes(
    stream: Stream, values: Array, lengths: Array | None, params: QuantParams, chosen: RowIds
) -> NodeCodes:
    count, width = len(chosen), values.shape[1]

    def quantize(values: HostArray, centre: HostArray, codes: HostArray, terms: HostArray) -> None:
        for block in row_blocks(count, width):
            centred = widened(values[chosen[block]], params.metric)[0] - centre
            whole, steps = _quantized(centred, params.scale)
            codes[block], terms[block, 0] = whole, steps
            terms[block, 1] = np.einsum("ij,ij->i", whole, whole) * steps**2 / 2
        if params.metric.is_product:
            terms[:, 1] = 0

    result = NodeCodes(stream.empty((count, width), np.int8), stream.empty((count, 2), np.float32))
    run_on_cpu(stream, quantize, reads=[values, params.centre], writes=result)
    return result


def _flipped(bits: HostArray) -> HostArray:
    """Between the bits of a float32 and an integer that sorts as it does, either way."""
    flipped: HostArray = bits ^ (bits >> 31 & 0x7FFFFFFF)
    return flipped


def _keys(costs: HostArray, nodes: HostArray) -> HostArray:
    keys: HostArray = _flipped(costs.view(np.int32).astype(np.int64)) << 32 | nodes << 1
    return keys


def _nodes(keys: HostArray) -> HostArray:
    return (keys & 0xFFFFFFFF) >> 1


def _merged(lists: HostArray, owners: HostArray, keys: HostArray) -> HostArray:
    """The lowest keys of each list, after adding `keys` to the lists of their rising `owners`."""
    useful = keys < lists[owners, -1]
    owners, size = owners[useful], lists.shape[1]
    places = size + np.arange(len(owners)) - owners.searchsorted(owners)
    wider = np.full((len(lists), places.max(initial=size) + 1), _NO_KEY)
    wider[:, :size], wider[owners, places] = lists, keys[useful]
    wider.sort(axis=1)
    return wider[:, :size]


class _QueryBatch:
    """Valid queries. Pairs of a query and a node are kept in the order of their queries."""

    def __init__(
        self, graph: _Views, params: QuantParams, exact: Floats, hidden: HostArray | None
    ) -> None:
        self.graph, self.metric, self.exact = graph, params.metric, exact
        product = params.metric.is_product
        self.codes, steps = _quantized(exact if product else exact - graph.centre, params.scale)
        self.steps = np.ones(len(exact), np.float32) if product else steps.astype(np.float32)
        # The first column stands for the -1 that pads edges.
        self.visited = np.zeros((len(exact), len(graph.edges) + 1), bool)
        self.visited[:, 0] = True
        if hidden is not None:
            starts, counts = graph.spans[graph.node_of[hidden]].T
            alone = (counts == 1) & (graph.members.take(starts, mode="clip") == hidden)
            self.visited[np.arange(len(exact)), graph.node_of[hidden] + 1] = alone | (counts == 0)

    def _unvisited(self, owners: HostArray, nodes: HostArray) -> tuple[HostArray, HostArray]:
        """The new pairs among each of `owners` and its line of `nodes`, once each."""
        visited, stride = self.visited.reshape(-1), self.visited.shape[1]
        pairs = (nodes + (owners * stride + 1)[:, None]).ravel()
        pairs = np.sort(pairs[~visited[pairs]])
        first = np.ones(len(pairs), bool)
        first[1:] = pairs[1:] != pairs[:-1]
        visited[pairs] = True
        return np.divmod(pairs[first] - 1, stride)

    def _seeds(self) -> HostArray:
        graph = self.graph
        count, size = len(graph.entries), ceil_div(len(graph.entries), plan.SEEDS)
        costs = np.full((len(self.codes), ceil_div(count, size) * size), np.inf, np.float32)
        for block in row_blocks(count, self.codes.shape[1], 1 << 17):
            steps, biases = graph.entry_terms[block].T
            products = self.codes @ graph.entry_codes[block].astype(np.float32).T
            costs[:, block] = biases - products * steps * self.steps[:, None]
        best = costs.reshape(len(costs), -1, size).argmin(axis=2) + np.arange(0, count, size)
        seeds: HostArray = graph.entries[best]
        return seeds

    def _score(self, owners: HostArray, nodes: HostArray) -> HostArray:
        codes, products = self.graph.codes, np.empty(len(nodes), np.float32)
        bounds = owners.searchsorted(np.arange(len(self.codes) + 1)).tolist()
        for query, (start, stop) in zip(self.codes, itertools.pairwise(bounds), strict=True):
            if start < stop:
                own = codes.take(nodes[start:stop], axis=0).astype(np.float32)
                np.dot(own, query, out=products[start:stop])
        steps, biases = self.graph.terms.take(nodes, axis=0).T
        return _keys(biases - products * steps * self.steps[owners], nodes)

    def walk(self, sizes: plan.Walk, filtered: bool) -> HostArray:
        """The keys of the best nodes that each query may return."""
        count = len(self.codes)
        beam, passing = (np.full((count, size), _NO_KEY) for size in (sizes.beam, sizes.finalists))
        owners, neighbours = np.arange(count), self._seeds()
        while len(owners):
            owners, nodes = self._unvisited(owners, neighbours)
            keys = self._score(owners, nodes)
            if filtered:
                passes = self.graph.spans[nodes, 1] > 0
                passing = _merged(passing, owners[passes], keys[passes])
            beam = _merged(beam, owners, keys)
            still_open = (beam & 1) == 0
            owners, places = np.nonzero(still_open & (still_open.cumsum(axis=1) <= sizes.parents))
            beam[owners, places] |= 1
            neighbours = self.graph.edges.take(_nodes(beam[owners, places]), axis=0)
        return passing if filtered else beam[:, : sizes.finalists]

    def finalists(self, keys: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """Queries and nodes, as count_finalists in beam_search.cu. The cost of no key is NaN."""
        costs = _flipped(keys >> 32).astype(np.int32).view(np.float32)
        steps = self.graph.terms.take(_nodes(keys[:, k - 1]), axis=0, mode="clip")[:, 0]
        if not self.metric.is_product:
            steps = np.maximum(steps, self.steps) ** 2
        limits = costs[:, k - 1] + plan.NOISE * self.exact.shape[1] ** 0.5 * steps
        owners, places = np.nonzero((keys != _NO_KEY) & ~(costs > limits[:, None]))
        return owners, _nodes(keys[owners, places])


def beam_search(
    stream: Stream, graph: Graph, values: Array, lengths: Array | None, queries: Array, k: int,
    beam: int, allowed: Array | None = None, hidden: Array | None = None, pinned: bool = False,
) -> Best:  # fmt: skip
    params, sizes = graph.params, plan.walk_for(k, beam, graph.degree)
    batch_size = min(_BATCH_QUERIES, 1 + _VISITED_BYTES // len(graph.edges))
    best = Best.cleared(stream, params.metric, len(queries), k)
    groups = graph.groups.passing(stream, allowed)
    arrays = graph.edges, graph.entries, graph.node_of, params.centre, *groups, *graph.nodes

    def walk(queries: HostArray, hidden: HostArray | None, *views: HostArray) -> None:
        own, (stored, found, distances) = _Views(*views[:-3]), views[-3:]
        for block in row_blocks(len(queries), 1, batch_size):
            exact, valid = widened(queries[block], params.metric)
            if len(slots := block.start + np.flatnonzero(valid)):
                absent = None if hidden is None else hidden[slots]
                batch = _QueryBatch(own, params, exact[valid], absent)
                owners, nodes = batch.finalists(batch.walk(sizes, allowed is not None), k)
                found[slots], distances[slots] = refine_and_rank(
                    params.metric, stored, own.spans, own.members, batch.exact, owners, nodes, k
                )

    for part in row_blocks(len(queries), sizes.beam, _BEAM_PLACES_PER_TASK):
        absent = None if hidden is None else hidden[part]
        reads = [queries[part], absent, *arrays, *graph.entry_nodes, values]
        run_on_cpu(stream, walk, reads=reads, writes=[best.rows[part], best.distances[part]]).wait()
    return best
