"""Encodes residuals, and trains the book of a product code. encode.cu says what the codes mean."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu, row_blocks, run_on_cpu
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Book, Codes
from ferrule.ops.ivf.space import Space
from ferrule.runtime import Array, Stream

BOOK_SAMPLE = 64 * plan.ENTRIES
_BOOK_ITERATIONS = 8


class Quantizer(NamedTuple):
    """A book, and the same entries at the scale of directions: float32, width x 256."""

    book: Book
    entries: Array

    @classmethod
    def of(cls, stream: Stream, space: Space, entries: HostArray, parts: int) -> "Quantizer":
        step = np.abs(entries).max(initial=2.0**-20) / 127
        rounded = np.rint(entries / step)
        book = Book(stream.upload(space.pad(rounded.T.astype(np.int8))), parts)
        return cls(book, stream.upload((rounded * step).astype(np.float32)))


def _per_row(stream: Stream, name: str, count: int, *arguments: object) -> None:
    stream.launch(gpu_kernel(name), ceil_div(count, 8), 256, *arguments)


def code_size(stream: Stream, width: int, parts: int) -> int:
    """The bytes of one row's codes and terms."""
    return 8 + (parts or (plan.padded(width, True) if on_gpu(stream) else 4 * width))


def empty_codes(stream: Stream, space: Space, count: int, parts: int) -> Codes:
    dtype = np.uint8 if parts else np.int8 if on_gpu(stream) else np.float32
    codes = stream.empty((count, parts or space.padded), dtype)
    return Codes(codes, stream.empty((count, 2), np.float32))


def to_directions(stream: Stream, placed: Array, labels: Array, centroids: Array) -> Array:
    """Turns placed rows into the directions from their centroids. Returns the distances."""
    count, padded = placed.shape
    lengths = stream.empty((count,), np.float32)

    def to_directions(
        labels: HostArray, centroids: HostArray, placed: HostArray, lengths: HostArray
    ) -> None:
        for block in row_blocks(count, padded):
            residuals = placed[block] - centroids[labels[block]]
            lengths[block] = np.linalg.norm(residuals, axis=1)
            placed[block] = residuals / np.where(lengths[block] > 0, lengths[block], 1)[:, None]

    if on_gpu(stream):
        _per_row(stream, "to_directions", count, placed, padded, count, labels, centroids, lengths)
    else:
        run_on_cpu(stream, to_directions, reads=[labels, centroids], writes=[placed, lengths])
    return lengths


def _choose_entries(stream: Stream, directions: Array, entries: Array, codes: Array) -> None:
    (count, padded), width, parts = directions.shape, len(entries), codes.shape[1]

    def choose_entries(directions: HostArray, entries: HostArray, codes: HostArray) -> None:
        edges = np.searchsorted(plan.part_of(width, parts), np.arange(parts + 1))
        halves = np.add.reduceat(entries**2, edges[:-1]) / 2

        def choose(block: slice) -> None:
            for part, run in enumerate(map(slice, edges, edges[1:])):
                scores = directions[block, run] @ entries[run]
                scores -= halves[part]
                codes[block, part] = scores.argmax(axis=1)

        for_each_block(choose, row_blocks(count, plan.ENTRIES, 1 << 18))

    if on_gpu(stream):
        kernel, grid = gpu_kernel("nearest_entries"), (ceil_div(count, 128), parts)
        stream.launch(kernel, grid, 128, directions, padded, count, entries, width, codes)
    else:
        run_on_cpu(stream, choose_entries, reads=[directions, entries], writes=[codes])


def train_quantizer(
    stream: Stream, space: Space, directions: Array, parts: int, random: np.random.Generator
) -> Quantizer:
    """Runs k-means on all parts of the directions at once."""
    columns = np.ascontiguousarray(stream.download(directions)[:, : space.width].T)
    count, part_of = len(directions), plan.part_of(space.width, parts)
    entries = np.ascontiguousarray(columns[:, np.resize(random.permutation(count), plan.ENTRIES)])
    codes = stream.empty((count, parts), np.uint8)
    for _ in range(_BOOK_ITERATIONS):
        _choose_entries(stream, directions, stream.upload(entries), codes)
        chosen = stream.download(codes).T.astype(np.intp, order="C")
        sizes = [np.bincount(own, minlength=plan.ENTRIES) for own in chosen]
        for element, part in enumerate(part_of):
            sums = np.bincount(chosen[part], columns[element], plan.ENTRIES)
            np.divide(sums, sizes[part], out=entries[element], where=sizes[part] > 0)
    return Quantizer.of(stream, space, entries, parts)


def encode(
    stream: Stream,
    space: Space,
    directions: Array,
    lengths: Array,
    quantizer: Quantizer | None,
    target: Codes,
) -> None:
    (count, padded), metric, width = directions.shape, space.metric, space.width
    book, parts = (None, 0) if quantizer is None else quantizer.book
    if quantizer is not None:
        _choose_entries(stream, directions, quantizer.entries, target.codes)
    elif on_gpu(stream):
        _per_row(stream, "round_directions", count, directions, padded, count, target.codes)
    else:
        stream.copy(target.codes, directions)

    def find_terms(
        directions: HostArray,
        lengths: HostArray,
        codes: HostArray,
        book: HostArray | None,
        terms: HostArray,
    ) -> None:
        terms[:, 0] = 0 if metric.is_product else lengths**2 / 2
        terms[:, 1] = lengths
        if book is not None:
            decoder = Decoder(book, parts)
            for block in row_blocks(count, width):
                decoded = decoder.decode(codes[block])
                along = np.einsum("ij,ij->i", decoded, decoder.spread(directions[block]))
                least = np.maximum(np.linalg.norm(decoded, axis=1) / 4, 1)
                terms[block, 1] /= np.maximum(along, least)

    if on_gpu(stream):
        _per_row(
            stream, "find_terms", count,
            metric, directions, lengths, padded, count, target.codes, book, width, parts,
            target.terms,
        )  # fmt: skip
    else:
        reads = [directions, lengths, target.codes, book]
        run_on_cpu(stream, find_terms, reads=reads, writes=[target.terms])


class Decoder:
    """Decodes product codes on the CPU. Parts are padded to one length, so each is one copy."""

    def __init__(self, book: HostArray, parts: int) -> None:
        width = book.shape[1]
        edges = -(-np.arange(parts + 1) * width // parts)
        columns = edges[:-1, None] + np.arange(ceil_div(width, parts))
        real = columns < edges[1:, None]
        self._columns = np.where(real, columns, 0).ravel()
        table = self.spread(book).reshape(plan.ENTRIES, parts, -1) * real
        self._table = table.swapaxes(0, 1).astype(np.float32, order="C").reshape(-1, real.shape[1])
        self._firsts = np.arange(parts) * plan.ENTRIES

    def decode(self, codes: HostArray) -> HostArray:
        parts: HostArray = self._table.take(codes + self._firsts, axis=0)
        return parts.reshape(len(codes), -1)

    def spread(self, vectors: HostArray) -> HostArray:
        """Vectors in the layout of decoded ones."""
        return vectors if vectors.shape[1] == len(self._columns) else vectors[:, self._columns]
