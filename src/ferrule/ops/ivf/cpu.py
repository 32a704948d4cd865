"""Searching an inverted file on the CPU: one matrix product for each list and its visitors."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.encode import Decoder
from ferrule.ops.ivf.lists import Lists
from ferrule.ops.ivf.rerank import rerank, skip_forbidden, with_twins
from ferrule.ops.ivf.space import Space
from ferrule.runtime import Array, Stream

_COSTS_AT_ONCE = 1 << 23


def search(
    stream: Stream,
    lists: Lists,
    values: Array | HostArray,
    queries: Array,
    k: int,
    probes: int,
    allowed: Array | None,
) -> Best:
    space, metric, count = lists.space, lists.space.metric, len(queries)
    best = Best.unwritten(stream, metric, count, k, pinned=False)
    want, capacity = lists.candidates(k, probes), plan.GROUP * lists.capacity(probes)

    def search_lists(
        queries: HostArray, stored: HostArray, centre: HostArray, centroids: HostArray, starts: HostArray, members: HostArray,
        next_twin: HostArray | None, codes: HostArray, terms: HostArray, book: HostArray | None, allowed: HostArray | None,
        best_rows: HostArray, best_distances: HostArray,
    ) -> None:  # fmt: skip
        biases, gains = terms.T
        if allowed is not None:
            following: HostArray | int = -1
            if next_twin is not None:
                next_twin = skip_forbidden(next_twin, allowed)
                following = next_twin[members]
            members = np.where(allowed[members], members, following)
            biases = np.where(members < 0, np.float32(np.inf), biases)
        decoder = None if book is None else Decoder(book, lists.parts)
        scan = _Scan(metric, centroids, starts, codes, biases, gains, decoder)

        def answer(block: slice) -> None:
            places = scan.shortlist(_placed(space, centre, queries[block]), probes, want)
            rows = np.where(places >= 0, members[places], -1)
            found = rerank(metric, stored, queries[block], rows, k)
            found = found if next_twin is None else with_twins(metric, *found, next_twin)
            best_rows[block], best_distances[block] = found

        # Larger blocks give each list more visitors, but threads need several.
        size = min(max(count // 16, 256) * capacity, _COSTS_AT_ONCE)
        for_each_block(answer, row_blocks(count, capacity, size))

    reads = [
        queries, values if isinstance(values, Array) else stream.borrow(values), space.centre,
        lists.centroids, lists.starts, lists.members, lists.next_twin, *lists.residuals,
        None if lists.book is None else lists.book.entries, allowed,
    ]  # fmt: skip
    run_on_cpu(stream, search_lists, reads=reads, writes=[best.rows, best.distances])
    return best


def _placed(space: Space, centre: HostArray, queries: HostArray) -> HostArray:
    if space.metric.is_product:  # only a query's direction matters
        return widened(queries, Metric.COSINE)[0].astype(np.float32)
    return space.moved(widened(queries, space.metric)[0], centre).astype(np.float32)


class _Scan(NamedTuple):
    metric: Metric
    centroids: HostArray
    starts: HostArray
    codes: HostArray
    biases: HostArray
    gains: HostArray
    decoder: Decoder | None

    def shortlist(self, queries: HostArray, probes: int, want: int) -> HostArray:
        """The places in the lists of each query's `want` lowest costs, padded with -1."""
        closeness = queries @ self.centroids.T
        if not self.metric.is_product:
            closeness -= np.einsum("ij,ij->i", self.centroids, self.centroids) / 2
        chosen = np.argpartition(closeness, -probes, axis=1)[:, -probes:]
        sizes = np.diff(self.starts).astype(np.intp)[chosen]
        ends = np.cumsum(sizes, axis=1)
        costs = np.full((len(queries), max(ends.max(), want)), np.inf, np.float32)
        # Where each probe's costs begin among all costs.
        firsts = (ends - sizes + np.arange(len(costs))[:, None] * costs.shape[1]).ravel()

        chosen = chosen.ravel()
        order = np.argsort(chosen, kind="stable")
        for visit in np.split(order, np.flatnonzero(np.diff(chosen[order])) + 1):
            found = self._costs(chosen[visit[0]], queries[visit // probes])
            runs = as_strided(costs, (costs.size - found.shape[1] + 1, found.shape[1]), (4, 4))
            runs[firsts[visit]] = found

        slots = np.argpartition(costs, want - 1, axis=1)[:, :want]
        bar = np.take_along_axis(costs, slots[:, -1:], 1)
        for line in np.flatnonzero(np.count_nonzero(costs <= bar, axis=1) > want):
            if np.isfinite(bar[line]):  # of rows that tie, keep the first
                near = np.flatnonzero(costs[line] <= bar[line])
                slots[line] = near[np.argsort(costs[line, near], kind="stable")[:want]]
        slots += np.arange(len(costs))[:, None] * costs.shape[1]
        probe = np.searchsorted(firsts, slots, side="right") - 1
        places = self.starts[chosen[probe]] + (slots - firsts[probe])
        return np.where(np.isfinite(costs.ravel()[slots]), places, -1)

    def _costs(self, number: int, queries: HostArray) -> HostArray:
        own, centroid = slice(self.starts[number], self.starts[number + 1]), self.centroids[number]
        if self.metric.is_product:
            offsets = -(queries @ centroid)
        else:
            queries -= centroid
            offsets = np.einsum("ij,ij->i", queries, queries) / 2
        if self.decoder is None:
            products = queries @ self.codes[own].T
        else:
            products = self.decoder.spread(queries) @ self.decoder.decode(self.codes[own]).T
        products *= self.gains[own]
        costs: HostArray = np.subtract(self.biases[own], products, out=products)
        costs += offsets[:, None]
        return costs
