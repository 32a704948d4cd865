"""Builds an inverted file: trains on a sample, then assigns and encodes the rows in batches."""

import os
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ferrule.algorithms.index import recall_tuning as tuning
from ferrule.algorithms.index.rows import StoredRows, indexing, own_rows, own_rows_on_host
from ferrule.algorithms.kmeans.fit import assign, train
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import free_host_memory, rows_that_fit
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.metrics import Metric
from ferrule.ops.ivf import encode, plan
from ferrule.ops.ivf.lists import Codes, Lists
from ferrule.ops.ivf.space import Space
from ferrule.ops.kmeans import assign as lloyd
from ferrule.runtime import Array

_ITERATIONS = 10
_SPACE_SAMPLE = 256
_BATCH_BYTES = 1 << 30
_TRAINING_BYTES = 8 << 30
_SHARE_OF_HOST_MEMORY = 0.5


def held_bytes(call: CallContext, rows: int, width: int, lists: int, parts: int) -> int:
    """The most that finished lists hold on the device."""
    centroids = (6 * lists + 8 * plan.ENTRIES * bool(parts) + 32) * (width + 64)
    return rows * (encode.code_size(call.stream, width, parts) + 8) + centroids


def passing_bytes(call: CallContext, width: int) -> int:
    """What a row takes while it is trained on, assigned or encoded."""
    return 12 * (width + 64) + lloyd.bytes_per_row(call.stream, width + 64)


def build(
    loader: ChunkLoader, metric: Metric, lists: int | None, parts: int, seed: int
) -> tuple[StoredRows, Lists]:
    call, most = loader.call, lists or plan.default_lists(loader.rows)
    each = passing_bytes(call, loader.width)
    fixed = held_bytes(call, loader.rows, loader.width, most, parts)
    fixed += lloyd.fixed_bytes(call.stream, most, loader.width + 64) + (1 << 16)
    fixed += 0 if parts else loader.rows * (loader.width * loader.dtype.itemsize + 8)
    fewest = min(loader.rows, max(4 * most, plan.ENTRIES))
    useful = min(loader.rows, _TRAINING_BYTES // each)
    at_once = rows_that_fit(call, fixed, each, useful, indexing(loader), fewest)
    if parts:
        step = max(1, min(at_once, _BATCH_BYTES // each))
        rows = own_rows_on_host(loader, metric, _host_matrix(loader), step)
        members, next_twin = rows.usable(), None
    else:
        rows = own_rows(loader, metric)
        members, next_twin = rows.distinct(call.stream)
    builder = Builder(call, rows, at_once)
    lists = lists or plan.default_lists(len(members))
    return rows, builder.build(members, next_twin, lists, parts, np.random.default_rng(seed))


def _host_matrix(loader: ChunkLoader) -> HostArray:
    """Room for the rows: in memory, or in an unnamed file if they would take most of it."""
    shape, size = (loader.rows, loader.width), loader.rows * loader.width * loader.dtype.itemsize
    if size <= free_host_memory() * _SHARE_OF_HOST_MEMORY:
        return np.empty(shape, loader.dtype)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error, not a crash
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, loader.dtype, "w+", shape=shape))


class Builder:
    """Has room for `at_once` rows in passing."""

    def __init__(self, call: CallContext, rows: StoredRows, at_once: int) -> None:
        self.call, self.stream, self.rows, self.at_once = call, call.stream, rows, at_once

    def build(
        self,
        members: RowIds,
        next_twin: RowIds | None,
        lists: int,
        parts: int,
        random: np.random.Generator,
    ) -> Lists:
        stream, rows = self.stream, self.rows
        sample = self._training_sample(members, lists, random)
        seen = stream.download(gather_rows(stream, rows.values, sample[:_SPACE_SAMPLE]))
        space = Space.around(stream, rows.metric, seen)
        centroids = self._train(space, np.sort(sample), lists, int(random.integers(2**31)))

        labels = np.empty(len(members), np.int32)
        for span, placed in self._batches(space, members, "Assigning"):
            stream.copy(labels[span], assign(stream, placed, centroids))
            placed.close()
        sizes = np.bincount(labels, minlength=len(centroids))
        centroids = centroids[sizes > 0].astype(np.float32)
        starts = np.concatenate([[0], np.cumsum(sizes[sizes > 0])]).astype(np.int32)
        members = np.sort(labels.astype(np.int64) << 32 | members).astype(np.int32)

        quantizer = None
        if parts:
            quantizer = self._train_quantizer(space, centroids, starts, members, parts, random)
        residuals = self.encode(space, centroids, starts, members, quantizer)
        book = None if quantizer is None else quantizer.book
        on_device = stream.upload(members)
        return Lists.of(stream, space, centroids, starts, on_device, next_twin, residuals, book)

    def _training_sample(self, members: RowIds, lists: int, random: np.random.Generator) -> RowIds:
        if len(members) >= tuning.SAMPLE_QUERIES + max(lists, tuning.SAMPLE_QUERIES):
            # Centroids that had seen the rows that calibration asks for would flatter its recall.
            unseen = tuning.sample_of(self.rows.usable())
            members = members[np.isin(members, unseen, invert=True, kind="table")]
        size = min(len(members), self.at_once, plan.training_rows(self.stream, lists))
        return random.choice(members, size, replace=False)

    def _place(self, space: Space, rows: RowIds) -> Array:
        stream, values = self.stream, self.rows.values
        if isinstance(values, Array):
            return space.place(stream, values, stream.upload(rows))
        return space.place(stream, gather_rows(stream, values, rows))

    def _batches(self, space: Space, rows: RowIds, stage: str) -> Iterator[tuple[slice, Array]]:
        step = min(self.at_once, max(1, _BATCH_BYTES // (4 * space.padded)))
        for start in range(0, len(rows), step):
            span = slice(start, min(start + step, len(rows)))
            yield span, self._place(space, rows[span])
            self.call.report(stage, span.stop, len(rows))

    def _train(self, space: Space, sample: RowIds, lists: int, seed: int) -> HostArray:
        if not len(sample):
            return np.empty((0, space.padded))
        self.call.report("Training", 0, 1)
        placed = self._place(space, sample)
        if not isinstance(self.rows.values, Array):
            # Copies of one row would draw many centroids, which could never share them out.
            numbers = np.arange(len(sample), dtype=np.int32)
            distinct = identical.find_twins(self.stream, placed, numbers)[1] == 0
            if not distinct.all():
                placed = gather_rows(self.stream, placed, numbers[distinct])
        lists = min(lists, len(placed))
        centroids = train(self.stream, placed, lists, iterations=_ITERATIONS, seed=seed)
        self.call.report("Training", 1, 1)
        return centroids

    def _train_quantizer(
        self,
        space: Space,
        centroids: NDArray[np.float32],
        starts: RowIds,
        members: RowIds,
        parts: int,
        random: np.random.Generator,
    ) -> encode.Quantizer:
        if not len(members):
            return encode.Quantizer.of(
                self.stream, space, np.zeros((space.width, plan.ENTRIES)), parts
            )
        size = min(len(members), self.at_once, encode.BOOK_SAMPLE)
        places = np.sort(random.choice(len(members), size, replace=False))
        placed, labels = self._place(space, members[places]), self._labels(starts, places)
        encode.to_directions(self.stream, placed, labels, self.stream.upload(centroids))
        return encode.train_quantizer(self.stream, space, placed, parts, random)

    def _labels(self, starts: RowIds, places: NDArray[np.int64]) -> Array:
        return self.stream.upload(np.searchsorted(starts[1:], places, "right").astype(np.int32))

    def encode(
        self,
        space: Space,
        centroids: NDArray[np.float32],
        starts: RowIds,
        members: RowIds,
        quantizer: encode.Quantizer | None,
    ) -> Codes:
        stream, parts = self.stream, 0 if quantizer is None else quantizer.book.parts
        residuals = encode.empty_codes(stream, space, len(members), parts)
        on_device = stream.upload(space.pad(centroids))
        for span, placed in self._batches(space, members, "Encoding"):
            labels = self._labels(starts, np.arange(span.start, span.stop))
            lengths = encode.to_directions(stream, placed, labels, on_device)
            target = Codes(residuals.codes[span], residuals.terms[span])
            encode.encode(stream, space, placed, lengths, quantizer, target)
            placed.close()
        return residuals
