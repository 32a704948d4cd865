"""Searching an inverted file on a GPU, with no wait for the host between the kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.best import Best
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, padded_width, subwarp_kernel
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Codes, Lists
from ferrule.runtime import Array, Device, Stream

CENTROIDS, FLAT, PRODUCT_WORDS, PRODUCT_BYTES = range(4)  # as in estimate.cu

_THREADS = 128


def search(
    stream: Stream,
    lists: Lists,
    values: Array | NDArray[Any],
    lengths: Array | None,
    queries: Array,
    k: int,
    probes: int,
    allowed: Array | None,
    pinned: bool,
) -> Best:
    metric, (count, width) = lists.space.metric, queries.shape
    batch = _Batch(stream, lists, queries, probes)
    batch.estimate_centroids()
    batch.estimate_rows(batch.pick_lists(), _admitted(stream, lists, allowed))

    want = lists.candidates(k, probes)
    costs = batch.costs, batch.capacity, batch.probes, probes, lists.starts, lists.members
    best = Best.unwritten(stream, metric, count, k, pinned)
    if isinstance(values, Array):
        room = want + want // 4  # an inexact count saves passes over the costs
        stream.launch(
            subwarp_kernel("finish", values.dtype, width), count, batch.threads,
            metric, batch.exact, values, lengths, width, *costs, lists.next_twin, allowed,
            want, room, k, best.rows, best.distances,
            shared=12 * room + 16 * k,
        )  # fmt: skip
        return best

    rows = stream.empty((count * want,), np.int32)
    stream.launch(
        subwarp_kernel("shortlist", values.dtype, width), count, batch.threads, *costs, want, rows
    )
    fetched = gather_rows(stream, values, np.maximum(stream.download(rows), 0))
    stream.launch(
        subwarp_kernel("finish_fetched", values.dtype, width), count, batch.threads,
        metric, batch.exact, fetched, width, rows, want, k, best.rows, best.distances,
        shared=12 * want + 16 * k,
    )  # fmt: skip
    return best


def _admitted(stream: Stream, lists: Lists, allowed: Array | None) -> Codes:
    if allowed is None:
        return lists.residuals
    codes, terms = lists.residuals
    count, admitted = len(terms), stream.empty(terms.shape, np.float32)
    stream.launch(
        gpu_kernel("admit"), ceil_div(count, 256), 256,
        terms, lists.members, count, lists.next_twin, allowed, admitted,
    )  # fmt: skip
    return Codes(codes, admitted)


def _splits(device: Device, blocks: int, rows: int) -> int:
    """How many blocks share up to `rows` rows, so that `blocks` visits fill the device."""
    return max(1, min(ceil_div(rows, _THREADS), 8 * device.limits.multiprocessors // blocks))


class _Batch:
    """The device state of one batch of queries. The costs of rows replace those of centroids."""

    def __init__(self, stream: Stream, lists: Lists, queries: Array, probes: int) -> None:
        self.stream, self.lists, self.each = stream, lists, probes
        self.count, width = queries.shape
        self.exact = stream.empty((self.count, padded_width(width)), np.float64)
        self.placed = lists.space.place(stream, queries, exact=self.exact)
        self.capacity = lists.capacity(probes)
        self.costs = stream.empty((self.count, self.capacity * (plan.GROUP + 1)), np.float32)
        self.probes = stream.empty((self.count * (probes + 1), 3), np.int32)
        self.threads = 512 if self.count <= 256 else 128  # for each query

    def _estimate(
        self, kind: int, grid: tuple[int, int], tile: int, rows: Codes, *visits: Array | None
    ) -> None:
        lists, space = self.lists, self.lists.space
        self.stream.launch(
            gpu_kernel("estimate", CODES=kind), grid, _THREADS,
            space.metric, self.placed, self.count, space.padded, tile,
            lists.centroids, lists.starts, lists.count, *rows,
            lists.book and lists.book.entries, space.width, lists.parts,
            self.probes, self.each, *visits, self.costs, self.capacity,
            shared=tile * plan.pitch(space.padded * (2 if kind == CENTROIDS else 1)),
        )  # fmt: skip

    def estimate_centroids(self) -> None:
        lists = self.lists
        assert lists.rounded_centroids is not None
        tile = min(plan.tile(2 * lists.space.padded), self.count)
        blocks = ceil_div(self.count, tile)
        grid = blocks, _splits(self.stream.device, blocks, lists.count)
        self._estimate(CENTROIDS, grid, tile, lists.rounded_centroids, None, None)

    def pick_lists(self) -> Array | None:
        """Returns the number of each list's visitors, unless too few queries share a list."""
        lists, visitors = self.lists, None
        if self.count > plan.FEW_QUERIES:
            visitors = self.stream.zeros((lists.count,), np.int32)
        self.stream.launch(
            gpu_kernel("pick"), self.count, self.threads,
            self.costs, self.capacity, lists.starts, lists.count, self.each, self.probes, visitors,
            shared=4 * ceil_div(lists.count, 32),
        )  # fmt: skip
        return visitors

    def estimate_rows(self, visitors: Array | None, rows: Codes) -> None:
        stream, lists, probes = self.stream, self.lists, len(self.probes)
        tile, blocks, visits, ordered = 1, probes, None, None
        if visitors is not None:
            tile = plan.tile(lists.space.padded)
            blocks = probes // tile + min(lists.count, probes)
            firsts = stream.empty((lists.count, 2), np.int32)
            visits, ordered = stream.zeros((blocks, 3), np.int32), stream.empty((probes,), np.int32)
            stream.launch(
                gpu_kernel("schedule"),
                1,
                1024,
                visitors,
                lists.count,
                tile,
                firsts,
            )
            stream.launch(
                gpu_kernel("invert"), ceil_div(probes, 256), 256,
                self.probes, probes, visitors, firsts, tile, ordered, visits,
            )  # fmt: skip
        kind = FLAT
        if lists.parts:
            kind = PRODUCT_BYTES if lists.space.width % (4 * lists.parts) else PRODUCT_WORDS
        grid = blocks, _splits(stream.device, blocks, plan.GROUP * lists.most_groups[0])
        self._estimate(kind, grid, tile, rows, visits, ordered)
