"""An inverted file on the CPU. A search takes one matrix product for each list and its visitors."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.best import Best
from ferrule.ops.common.kernels import row_blocks, run_on_cpu
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.refine import refine_and_rank
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Codebook, InvertedLists, ListCodes
from ferrule.ops.ivf.product_quantizer import Decoder
from ferrule.ops.ivf.space import Space
from ferrule.runtime import Array, Stream

SIZES = plan.DeviceSizes(1, "float32", training_rows_per_list=64, flat_scan_cost=2)
_COSTS_AT_ONCE = 1 << 23


def to_space(stream: Stream, space: Space, values: Array, rows: Array | None = None) -> Array:
    def move(values: HostArray, rows: HostArray | None, centre: HostArray, out: HostArray) -> None:
        for block in row_blocks(*out.shape):
            stored = values[block if rows is None else rows[block]]
            out[block] = space.moved(widened(stored, space.metric)[0], centre)

    placed = stream.empty((len(values if rows is None else rows), space.width), np.float32)
    run_on_cpu(stream, move, reads=[values, rows, space.centre], writes=[placed])
    return placed


def to_directions(
    stream: Stream, placed: Array, labels: Array, centroids: Array, lengths: Array
) -> None:
    def to_directions(*views: HostArray) -> None:
        labels, centroids, placed, lengths = views
        for block in row_blocks(*placed.shape):
            residuals = placed[block] - centroids[labels[block]]
            lengths[block] = np.linalg.norm(residuals, axis=1)
            placed[block] = residuals / np.where(lengths[block] > 0, lengths[block], 1)[:, None]

    run_on_cpu(stream, to_directions, reads=[labels, centroids], writes=[placed, lengths])


def encode(
    stream: Stream, space: Space, directions: Array, lengths: Array, codebook: Codebook | None,
    target: ListCodes,
) -> None:  # fmt: skip
    def find_terms(*views: HostArray) -> None:
        directions, lengths, codes, entries, terms = views
        terms[:, 0] = 0 if space.metric.is_product else lengths**2 / 2
        terms[:, 1] = lengths
        if codebook is not None:
            decoder = Decoder(entries, codebook.parts)
            for block in row_blocks(*directions.shape):
                decoded = decoder.decode(codes[block])
                along = np.einsum("ij,ij->i", decoded, decoder.spread(directions[block]))
                least = np.maximum(np.linalg.norm(decoded, axis=1) / 4, 1)
                terms[block, 1] /= np.maximum(along, least)

    if codebook is None:
        stream.copy(target.codes, directions)
    reads = [directions, lengths, target.codes, None if codebook is None else codebook.entries]
    run_on_cpu(stream, find_terms, reads=reads, writes=[target.terms])


def encode_centroids(stream: Stream, space: Space, centroids: HostArray) -> ListCodes | None:
    return None


def search(
    stream: Stream, lists: InvertedLists, values: Array | HostArray, lengths: Array | None,
    queries: Array, k: int, probes: int, allowed: Array | None, pinned: bool,
) -> Best:  # fmt: skip
    space, metric, count = lists.space, lists.space.metric, len(queries)
    best = Best.unwritten(stream, metric, count, k, pinned=False)
    want, capacity = lists.candidates(k, probes), plan.GROUP * lists.capacity(probes)

    def search_lists(spans: HostArray | None, members: HostArray, *views: HostArray) -> None:
        queries, stored, centre, centroids, starts, codes, terms, entries, mask = views[:-2]
        (biases, gains), (best_rows, best_distances) = terms.T, views[-2:]
        if allowed is not None:
            passes = mask[members] if spans is None else spans[:, 1]
            biases = np.where(passes, biases, np.float32(np.inf))
        decoder = Decoder(entries, lists.parts) if lists.parts else None
        scan = _Scan(metric, centroids, starts, codes, biases, gains, decoder)

        def answer(block: slice) -> None:
            places = scan.shortlist(_placed(space, centre, queries[block]), probes, want)
            exact, valid = widened(queries[block], metric)
            owners, slots = np.nonzero((places >= 0) & valid[:, None])
            best_rows[block], best_distances[block] = refine_and_rank(
                metric, stored, spans, members, exact, owners, places[owners, slots], k
            )

        # Larger blocks give each list more visitors, but threads need several.
        size = min(max(count // 16, 256) * capacity, _COSTS_AT_ONCE)
        for_each_block(answer, row_blocks(count, capacity, size))

    reads = [
        *lists.groups.passing(stream, allowed), queries,
        values if isinstance(values, Array) else stream.borrow(values), space.centre,
        lists.centroids, lists.starts, *lists.residuals,
        None if lists.codebook is None else lists.codebook.entries, allowed,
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
        threshold = np.take_along_axis(costs, slots[:, -1:], 1)
        for line in np.flatnonzero(np.count_nonzero(costs <= threshold, axis=1) > want):
            if np.isfinite(threshold[line]):  # of rows that tie, keep the first
                near = np.flatnonzero(costs[line] <= threshold[line])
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
