"""Builds an inverted file: trains on a sample, then assigns and encodes the rows in batches."""

from collections.abc import Iterator

import numpy as np

from ferrule.algorithms.index import recall_tuning
from ferrule.algorithms.index.rows import (
    StoredRows,
    host_matrix,
    indexing,
    own_rows,
    own_rows_on_host,
)
from ferrule.algorithms.kmeans.fit import assign, train
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import rows_that_fit
from ferrule.ops import ivf
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.identical.groups import Groups, number_groups, spans_and_members
from ferrule.ops.common.metrics import Metric
from ferrule.ops.ivf import plan, product_quantizer
from ferrule.ops.ivf.lists import Codebook, InvertedLists, ListCodes
from ferrule.ops.ivf.product_quantizer import ProductQuantizer
from ferrule.ops.ivf.space import Space
from ferrule.ops.kmeans import assign as lloyd
from ferrule.runtime import Array, Stream

_ITERATIONS = 10
_SPACE_SAMPLE = 256
_BATCH_BYTES = 1 << 30
_TRAINING_BYTES = 8 << 30
_PADDING = 64  # the most elements that a device adds to a vector
_ROW_BYTES = 16  # a row's terms and number, rounded up
_SPAN_BYTES = 4  # what the span of a group of identical rows adds to that
_CENTROID_BYTES, _CODEBOOK_BYTES, _CENTRE_BYTES = 6, 8 * plan.ENTRIES, 32  # for each element


def held_bytes(call: CallContext, rows: int, width: int, lists: int, parts: int) -> int:
    """The most that finished lists hold on the device."""
    sizes = ivf.sizes(call.stream)
    codes = parts or sizes.padded(width)
    tables = _CENTROID_BYTES * lists + _CODEBOOK_BYTES * bool(parts) + _CENTRE_BYTES
    return rows * (codes + _ROW_BYTES + _SPAN_BYTES * (not parts)) + tables * (width + _PADDING)


def passing_bytes(call: CallContext, width: int) -> int:
    """What a row takes while it is trained on, assigned or encoded: up to three float32 copies."""
    return 3 * 4 * (width + _PADDING) + lloyd.bytes_per_row(call.stream, width + _PADDING)


def rows_at_once(loader: ChunkLoader, lists: int | None, parts: int, extra: int = 0) -> int:
    """How many rows a build may work on beside `extra` bytes and what it makes."""
    call, most = loader.call, lists or plan.default_lists(loader.rows)
    each = passing_bytes(call, loader.width)
    fixed = extra + held_bytes(call, loader.rows, loader.width, most, parts)
    fixed += lloyd.fixed_bytes(call.stream, most, loader.width + _PADDING) + (1 << 16)
    fewest = min(loader.rows, max(4 * most, plan.ENTRIES))
    useful = min(loader.rows, _TRAINING_BYTES // each)
    return rows_that_fit(call, fixed, each, useful, indexing(loader), fewest)


def build_lists(
    loader: ChunkLoader, metric: Metric, lists: int | None, parts: int, seed: int
) -> tuple[StoredRows, InvertedLists]:
    call, shape = loader.call, (loader.rows, loader.width)
    stored = 0 if parts else loader.rows * (loader.width * loader.dtype.itemsize + 8)
    at_once = rows_at_once(loader, lists, parts, stored)
    if parts:
        step = max(1, min(at_once, _BATCH_BYTES // passing_bytes(call, loader.width)))
        rows = own_rows_on_host(loader, metric, host_matrix(call.stream, shape, loader.dtype), step)
    else:
        rows = own_rows(loader, metric)
    return rows, Builder(call, rows, at_once).build(lists, parts, seed)


def rebuild_lists(
    call: CallContext, rows: StoredRows, lists: int | None, parts: int, seed: int
) -> InvertedLists:
    at_once = rows_at_once(rows.loader(call), lists, parts)
    return Builder(call, rows, at_once).build(lists, parts, seed)


def assemble(
    stream: Stream, space: Space, centroids: HostArray, starts: RowIds, members: RowIds,
    first_of: RowIds | None, residuals: ListCodes, codebook: Codebook | None,
) -> InvertedLists:  # fmt: skip
    """`members` are the rows in the lists. Each stands for the rows that it is the `first_of`."""
    centroids, spans = space.pad(centroids), None
    if first_of is not None and np.count_nonzero(first_of >= 0) > len(members):
        spans, members = spans_and_members(number_groups(first_of, members))
    groups = Groups(None if spans is None else stream.upload(spans), stream.upload(members))
    return InvertedLists(
        space, stream.upload(centroids), ivf.encode_centroids(stream, space, centroids),
        stream.upload(starts), groups, residuals, codebook, *size_statistics(starts),
    )  # fmt: skip


def size_statistics(starts: RowIds) -> tuple[list[int], float]:
    """The `most_groups` and `typical_size` of these lists."""
    sizes = np.diff(starts).astype(np.int64)
    most_groups = np.cumsum(np.sort(-(-sizes // plan.GROUP))[::-1]).tolist()
    return most_groups, float(sizes @ sizes) / max(int(starts[-1]), 1)


def starts_of(sizes: HostArray) -> RowIds:
    """Where lists of these sizes begin, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)


def _labels(starts: RowIds) -> RowIds:
    """The list of each place."""
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))


class Builder:
    """The steps of a build, which work on at most `at_once` rows at a time."""

    def __init__(self, call: CallContext, rows: StoredRows, at_once: int) -> None:
        self.call, self.stream, self.rows, self.at_once = call, call.stream, rows, at_once

    def build(self, lists: int | None, parts: int, seed: int) -> InvertedLists:
        random, padded = np.random.default_rng(seed), ivf.sizes(self.stream).padded(self.rows.width)
        stream, rows = self.stream, self.rows
        members, first_of = (rows.valid_rows(), None) if parts else rows.distinct(stream)
        lists = lists or plan.default_lists(len(members))
        sample = self._training_sample(members, lists, random)
        seen = stream.download(gather_rows(stream, rows.values, sample[:_SPACE_SAMPLE]))
        space = Space.around(stream, rows.metric, padded, seen)
        centroids = self.train(space, np.sort(sample), lists, int(random.integers(2**31)))

        labels = self.assign(space, members, lloyd.upload_centroids(stream, centroids))
        sizes = np.bincount(labels, minlength=len(centroids))
        centroids = centroids[sizes > 0].astype(np.float32)
        starts = starts_of(sizes[sizes > 0])
        members = np.sort(labels.astype(np.int64) << 32 | members).astype(np.int32)

        quantizer = None
        if parts:
            quantizer = self._train_quantizer(space, centroids, starts, members, parts, random)
        residuals = self.encode(space, stream.upload(centroids), starts, members, quantizer)
        codebook = None if quantizer is None else quantizer.codebook
        return assemble(stream, space, centroids, starts, members, first_of, residuals, codebook)

    def assign(self, space: Space, members: RowIds, centroids: Array) -> RowIds:
        """`centroids` are widened, as k-means holds them."""
        labels = np.empty(len(members), np.int32)
        for span, placed in self._batches(space, members, "Assigning"):
            self.stream.copy(labels[span], assign(self.stream, placed, centroids))
            placed.close()
        return labels

    def _training_sample(self, members: RowIds, lists: int, random: np.random.Generator) -> RowIds:
        if len(members) >= recall_tuning.SAMPLE_QUERIES + max(lists, recall_tuning.SAMPLE_QUERIES):
            # Centroids that had seen the rows that calibration asks for would flatter its recall.
            unseen = recall_tuning.sample_of(self.rows.valid_rows())
            members = members[np.isin(members, unseen, invert=True, kind="table")]
        wanted = max(4096, lists * ivf.sizes(self.stream).training_rows_per_list)
        return random.choice(members, min(len(members), self.at_once, wanted), replace=False)

    def _place(self, space: Space, rows: RowIds) -> Array:
        stream, values = self.stream, self.rows.values
        if isinstance(values, Array):
            return ivf.to_space(stream, space, values, stream.upload(rows))
        return ivf.to_space(stream, space, gather_rows(stream, values, rows))

    def _batches(self, space: Space, rows: RowIds, stage: str) -> Iterator[tuple[slice, Array]]:
        step = min(self.at_once, max(1, _BATCH_BYTES // (4 * space.padded)))
        for start in range(0, len(rows), step):
            span = slice(start, min(start + step, len(rows)))
            yield span, self._place(space, rows[span])
            self.call.report(stage, span.stop, len(rows))

    def train(
        self, space: Space, sample: RowIds, lists: int, seed: int, iterations: int = _ITERATIONS
    ) -> HostArray:
        if not len(sample):
            return np.empty((0, space.padded))
        self.call.report("Training", 0, 1)
        placed = self._place(space, sample)
        if not isinstance(self.rows.values, Array):
            # Copies of one row would draw many centroids, which could never share them out.
            numbers = np.arange(len(sample), dtype=np.int32)
            distinct = identical.find_identical(self.stream, placed, numbers) == numbers
            if not distinct.all():
                placed = gather_rows(self.stream, placed, numbers[distinct])
        lists = min(lists, len(placed))
        centroids = train(self.stream, placed, lists, iterations=iterations, seed=seed)
        self.call.report("Training", 1, 1)
        return centroids

    def _train_quantizer(
        self, space: Space, centroids: HostArray, starts: RowIds, members: RowIds, parts: int,
        random: np.random.Generator,
    ) -> ProductQuantizer:  # fmt: skip
        stream, size = self.stream, min(len(members), self.at_once, product_quantizer.TRAINING_ROWS)
        if not size:
            return ProductQuantizer.of(stream, space, np.zeros((space.width, plan.ENTRIES)), parts)
        places = np.sort(random.choice(len(members), size, replace=False))
        placed = self._place(space, members[places])
        self._to_directions(placed, _labels(starts)[places], stream.upload(centroids))
        return product_quantizer.train_codebook(stream, space, placed, parts, random)

    def _to_directions(self, placed: Array, labels: RowIds, centroids: Array) -> Array:
        """Returns the distances to the centroids."""
        lengths = self.stream.empty((len(placed),), np.float32)
        ivf.to_directions(self.stream, placed, self.stream.upload(labels), centroids, lengths)
        return lengths

    def encode(
        self, space: Space, centroids: Array, starts: RowIds, members: RowIds,
        quantizer: ProductQuantizer | None,
    ) -> ListCodes:  # fmt: skip
        stream, codebook = self.stream, None if quantizer is None else quantizer.codebook
        dtype = "uint8" if codebook else "int8"
        codes = stream.empty((len(members), codebook.parts if codebook else space.padded), dtype)
        terms = stream.empty((len(members), 2), np.float32)
        labels = _labels(starts)
        for span, placed in self._batches(space, members, "Encoding"):
            lengths = self._to_directions(placed, labels[span], centroids)
            if quantizer is not None:
                product_quantizer.nearest_entries(stream, placed, quantizer.entries, codes[span])
            ivf.encode(
                stream, space, placed, lengths, codebook, ListCodes(codes[span], terms[span])
            )
            placed.close()
        return ListCodes(codes, terms)
