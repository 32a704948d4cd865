"""Product quantization: trains a codebook, and turns directions into its codes."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, host_views, row_blocks
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Codebook
from ferrule.ops.ivf.space import Space
from ferrule.ops.native import cpu_kernels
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

    @classmethod
    def resumed(cls, stream: Stream, space: Space, codebook: Codebook) -> "ProductQuantizer":
        """A codebook does not tell its scale, but a decoded direction has about length 1."""
        whole = stream.download(codebook.entries)[:, : space.width].T.astype(np.float32, order="C")
        length = max(float(np.linalg.norm(whole)) / plan.ENTRIES**0.5, 1)
        return cls(codebook, stream.upload(whole / length))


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
    rows, table, chosen = host_views(stream, reads=[directions, entries], writes=[codes])

    def choose(block: slice) -> None:
        (count, padded), parts = rows[block].shape, chosen.shape[1]
        kernel = cpu_kernels().nearest_entries
        kernel(rows[block], padded, count, table, len(table), parts, chosen[block])

    for_each_block(choose, row_blocks(len(rows), rows.shape[1]))


def _nearest_on_gpu(stream: Stream, directions: Array, entries: Array, codes: Array) -> None:
    (count, padded), kernel = directions.shape, gpu_kernel("nearest_entries")
    grid = ceil_div(count, 128), codes.shape[1]
    stream.launch(kernel, grid, 128, directions, padded, count, entries, len(entries), codes)


nearest_entries = dispatch(cpu=_nearest_on_cpu, gpu=_nearest_on_gpu)
