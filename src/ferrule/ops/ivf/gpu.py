"""An inverted file on a GPU. A search does not wait for the host between its kernels."""

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.best import Best
from ferrule.ops.common.gather import gather_shortlists
from ferrule.ops.common.kernels import (
    ceil_div,
    gpu_kernel,
    padded_width,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Codebook, InvertedLists, ListCodes
from ferrule.ops.ivf.space import Space
from ferrule.runtime import Array, Device, Stream

SIZES = plan.DeviceSizes(64, training_rows_per_list=256, flat_scan_cost=10)
CENTROIDS, FLAT, PRODUCT_WORDS, PRODUCT_BYTES = range(4)  # as in list_scan.cu

_THREADS = 128


def to_space(
    stream: Stream,
    space: Space,
    values: Array,
    rows: Array | None = None,
    exact: Array | None = None,
) -> Array:
    count, width = len(values if rows is None else rows), space.width
    placed = stream.empty((count, space.padded), np.float32)
    subwarp_kernel("to_space", values.dtype, width)(
        stream, subwarp_blocks(count, width), 256,
        metric=space.metric, values=values, width=width, rows=rows, count=count, exact=exact,
        centre=space.centre, scale=2.0**space.exponent, padded=space.padded, placed=placed,
    )  # fmt: skip
    return placed


def to_directions(
    stream: Stream, placed: Array, labels: Array, centroids: Array, lengths: Array
) -> None:
    (count, padded), kernel = placed.shape, gpu_kernel("to_directions")
    stream.launch(
        kernel, ceil_div(count, 8), 256, placed, padded, count, labels, centroids, lengths
    )


def encode(
    stream: Stream, space: Space, directions: Array, lengths: Array, codebook: Codebook | None,
    target: ListCodes,
) -> None:  # fmt: skip
    (count, padded), (entries, parts) = directions.shape, codebook or (None, 0)
    if codebook is None:
        kernel = gpu_kernel("quantize_directions")
        stream.launch(kernel, ceil_div(count, 8), 256, directions, padded, count, target.codes)
    gpu_kernel("find_terms")(
        stream, ceil_div(count, 8), 256,
        metric=space.metric, directions=directions, lengths=lengths, padded=padded, count=count,
        codes=target.codes, codebook=entries, width=space.width, parts=parts, terms=target.terms,
    )  # fmt: skip


def encode_centroids(stream: Stream, space: Space, centroids: HostArray) -> ListCodes | None:
    gains = np.abs(centroids).max(axis=1, initial=2.0**-100)
    biases = np.einsum("ij,ij->i", centroids, centroids) / 2 * (not space.metric.is_product)
    codes = stream.upload((centroids / gains[:, None]).astype(np.float16))
    return ListCodes(codes, stream.upload(np.stack([biases, gains], 1, dtype=np.float32)))


def search(
    stream: Stream, lists: InvertedLists, values: Array | HostArray, lengths: Array | None,
    queries: Array, k: int, probes: int, allowed: Array | None, pinned: bool,
) -> Best:  # fmt: skip
    metric, (count, width) = lists.space.metric, queries.shape
    batch = _QueryBatch(stream, lists, queries, probes)
    batch.scan_centroids()
    visitors, (codes, terms) = batch.select_probes(), lists.residuals
    spans, members = lists.groups.passing(stream, allowed)
    if allowed is not None:
        masked, size = stream.empty(terms.shape, np.float32), len(terms)
        kernel = gpu_kernel("mask_terms")
        stream.launch(
            kernel, ceil_div(size, 256), 256, terms, size, spans, members, allowed, masked
        )
        terms = masked
    batch.scan_lists(visitors, ListCodes(codes, terms))

    want, best = lists.candidates(k, probes), Best.unwritten(stream, metric, count, k, pinned)
    if isinstance(values, Array):
        room = want + want // 4  # an inexact count saves passes over the costs
        subwarp_kernel("refine_lists", values.dtype, width)(
            stream, count, batch.threads, shared=plan.FINALIST_BYTES * room,
            metric=metric, queries=batch.exact, values=values, lengths=lengths, width=width,
            costs=batch.costs, capacity=batch.capacity, probes=batch.probes, probes_each=probes,
            starts=lists.starts, spans=spans, members=members, want=want, room=room,
            k=k, rows=best.rows, distances=best.distances,
        )  # fmt: skip
        return best

    shortlists = stream.empty((count * want,), np.int32)
    subwarp_kernel("shortlist_rows", values.dtype, width)(
        stream, count, batch.threads,
        costs=batch.costs, capacity=batch.capacity, probes=batch.probes, probes_each=probes,
        starts=lists.starts, members=members, want=want, shortlists=shortlists,
    )  # fmt: skip
    fetched, copies = gather_shortlists(stream, values, shortlists)
    subwarp_kernel("refine_fetched", values.dtype, width)(
        stream, count, batch.threads, shared=plan.FINALIST_BYTES * want,
        metric=metric, queries=batch.exact, fetched=fetched, width=width, shortlists=shortlists,
        copies=copies, want=want, k=k, rows=best.rows, distances=best.distances,
    )  # fmt: skip
    return best


def _splits(device: Device, blocks: int, rows: int) -> int:
    """How many blocks share up to `rows` rows, so that `blocks` visits fill the device."""
    return max(1, min(ceil_div(rows, _THREADS), 8 * device.limits.multiprocessors // blocks))


class _QueryBatch:
    """The device state of one batch of queries. The costs of rows replace those of centroids."""

    def __init__(self, stream: Stream, lists: InvertedLists, queries: Array, probes: int) -> None:
        self.stream, self.lists, self.each = stream, lists, probes
        self.count, width = queries.shape
        self.exact = stream.empty((self.count, padded_width(width)), np.float64)
        self.placed = to_space(stream, lists.space, queries, exact=self.exact)
        self.capacity = lists.capacity(probes)
        self.costs = stream.empty((self.count, self.capacity * (plan.GROUP + 1)), np.float32)
        self.probes = stream.empty((self.count * (probes + 1), 3), np.int32)
        self.threads = 512 if self.count <= 256 else 128  # for each query

    def _scan(
        self, kind: int, grid: tuple[int, int], tile: int, rows: ListCodes,
        visits: Array | None = None, ordered: Array | None = None,
    ) -> None:  # fmt: skip
        lists, space = self.lists, self.lists.space
        gpu_kernel("list_scan", CODES=kind)(
            self.stream, grid, _THREADS,
            shared=tile * plan.pitch(space.padded * (2 if kind == CENTROIDS else 1)), tile=tile,
            metric=space.metric, queries=self.placed, query_count=self.count, padded=space.padded,
            centroids=lists.centroids, starts=lists.starts, lists=lists.count, width=space.width,
            codes=rows.codes, terms=rows.terms, codebook=lists.codebook and lists.codebook.entries,
            parts=lists.parts, all_probes=self.probes, probes_each=self.each, visits=visits,
            ordered=ordered, costs=self.costs, capacity=self.capacity,
        )  # fmt: skip

    def scan_centroids(self) -> None:
        lists = self.lists
        assert lists.centroid_codes is not None
        tile = min(plan.tile(2 * lists.space.padded), self.count)
        blocks = ceil_div(self.count, tile)
        grid = blocks, _splits(self.stream.device, blocks, lists.count)
        self._scan(CENTROIDS, grid, tile, lists.centroid_codes)

    def select_probes(self) -> Array | None:
        """Returns the number of each list's visitors, unless too few queries share a list."""
        lists, visitors = self.lists, None
        if self.count > plan.SMALL_BATCH:
            visitors = self.stream.zeros((lists.count,), np.int32)
        self.stream.launch(
            gpu_kernel("select_probes"), self.count, self.threads,
            self.costs, self.capacity, lists.starts, lists.count, self.each, self.probes, visitors,
            shared=4 * ceil_div(lists.count, 32),
        )  # fmt: skip
        return visitors

    def scan_lists(self, visitors: Array | None, rows: ListCodes) -> None:
        stream, lists, probes = self.stream, self.lists, len(self.probes)
        tile, blocks, visits, ordered = 1, probes, None, None
        if visitors is not None:
            tile = plan.tile(lists.space.padded)
            blocks = probes // tile + min(lists.count, probes)
            firsts = stream.empty((lists.count, 2), np.int32)
            visits, ordered = stream.zeros((blocks, 3), np.int32), stream.empty((probes,), np.int32)
            kernel = gpu_kernel("schedule_visits")
            stream.launch(kernel, 1, 1024, visitors, lists.count, tile, firsts)
            stream.launch(
                gpu_kernel("invert_probes"), ceil_div(probes, 256), 256,
                self.probes, probes, visitors, firsts, tile, ordered, visits,
            )  # fmt: skip
        kind = FLAT
        if lists.parts:
            kind = PRODUCT_BYTES if lists.space.width % (4 * lists.parts) else PRODUCT_WORDS
        grid = blocks, _splits(stream.device, blocks, plan.GROUP * lists.most_groups[0])
        self._scan(kind, grid, tile, rows, visits, ordered)
