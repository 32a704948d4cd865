"""Product quantization: trains a codebook, and turns directions into its codes and back."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, row_blocks, run_on_cpu
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Codebook
from ferrule.ops.ivf.space import Space
from ferrule.runtime import Array, Stream

TRAINING_ROWS = 64 * plan.ENTRIES
_ITERATIONS = 8


class ProductQuantizer(NamedTuple):
    """A codebook, and the same entries at the scale of directions: float32, width x 256."""

    codebook: Codebook
    entries: Array

    @classmethod
    def of(cls, stream: Stream, space: Space, entries: HostArray, parts: int) -> "ProductQuantizer":
        step = np.abs(entries).max(initial=2.0**-20) / 127
        whole = np.rint(entries / step)
        codebook = Codebook(stream.upload(space.pad(whole.T.astype(np.int8))), parts)
        return cls(codebook, stream.upload((whole * step).astype(np.float32)))


def train_codebook(
    stream: Stream, space: Space, directions: Array, parts: int, random: np.random.Generator
) -> ProductQuantizer:
    """Runs k-means on all parts of the directions at once."""
    columns = np.ascontiguousarray(stream.download(directions)[:, : space.width].T)
    count, part_of = len(directions), plan.part_of(space.width, parts)
    entries = np.ascontiguousarray(columns[:, np.resize(random.permutation(count), plan.ENTRIES)])
    codes = stream.empty((count, parts), np.uint8)
    for _ in range(_ITERATIONS):
        nearest_entries(stream, directions, stream.upload(entries), codes)
        chosen = stream.download(codes).T.astype(np.intp, order="C")
        sizes = [np.bincount(own, minlength=plan.ENTRIES) for own in chosen]
        for element, part in enumerate(part_of):
            sums = np.bincount(chosen[part], columns[element], plan.ENTRIES)
            np.divide(sums, sizes[part], out=entries[element], where=sizes[part] > 0)
    return ProductQuantizer.of(stream, space, entries, parts)


def _nearest_on_cpu(stream: Stream, directions: Array, entries: Array, codes: Array) -> None:
    (count, parts), width = codes.shape, len(entries)

    def choose_entries(directions: HostArray, entries: HostArray, codes: HostArray) -> None:
        edges = np.searchsorted(plan.part_of(width, parts), np.arange(parts + 1))
        halves = np.add.reduceat(entries**2, edges[:-1]) / 2

        def choose(block: slice) -> None:
            for part, run in enumerate(map(slice, edges, edges[1:])):
                scores = directions[block, run] @ entries[run]
                scores -= halves[part]
                codes[block, part] = scores.argmax(axis=1)

        for_each_block(choose, row_blocks(count, plan.ENTRIES, 1 << 18))

    run_on_cpu(stream, choose_entries, reads=[directions, entries], writes=[codes])


def _nearest_on_gpu(stream: Stream, directions: Array, entries: Array, codes: Array) -> None:
    (count, padded), kernel = directions.shape, gpu_kernel("nearest_entries")
    grid = ceil_div(count, 128), codes.shape[1]
    stream.launch(kernel, grid, 128, directions, padded, count, entries, len(entries), codes)


nearest_entries = dispatch(cpu=_nearest_on_cpu, gpu=_nearest_on_gpu)


class Decoder:
    """Decodes product codes on the CPU. Parts are padded to one length, so each is one copy."""

    def __init__(self, codebook: HostArray, parts: int) -> None:
        width = codebook.shape[1]
        edges = -(-np.arange(parts + 1) * width // parts)
        columns = edges[:-1, None] + np.arange(ceil_div(width, parts))
        real = columns < edges[1:, None]
        self._columns = np.where(real, columns, 0).ravel()
        table = self.spread(codebook).reshape(plan.ENTRIES, parts, -1) * real
        self._table = table.swapaxes(0, 1).astype(np.float32, order="C").reshape(-1, real.shape[1])
        self._firsts = np.arange(parts) * plan.ENTRIES

    def decode(self, codes: HostArray) -> HostArray:
        parts: HostArray = self._table.take(codes + self._firsts, axis=0)
        return parts.reshape(len(codes), -1)

    def spread(self, vectors: HostArray) -> HostArray:
        """Vectors in the layout of decoded ones."""
        return vectors if vectors.shape[1] == len(self._columns) else vectors[:, self._columns]
