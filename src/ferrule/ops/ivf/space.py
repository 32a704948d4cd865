"""The space of an inverted file: centred and scaled so that float32 loses nothing that matters."""

import math
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.kernels import (
    on_gpu,
    padded_width,
    row_blocks,
    run_on_cpu,
    subwarp_blocks,
    subwarp_kernel,
)
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.ivf import plan
from ferrule.runtime import Array, Stream

LARGEST = 1e15  # as in place.cu
LARGEST_EXPONENT = 500


class Space(NamedTuple):
    """A vector lies at (vector - centre) * 2**exponent, after normalising under cosine."""

    metric: Metric
    width: int
    padded: int
    centre: Array
    exponent: int

    @classmethod
    def of(cls, stream: Stream, metric: Metric, centre: Floats, exponent: int) -> "Space":
        width = len(centre)
        on_device = stream.upload(np.pad(centre, (0, padded_width(width) - width)))
        return cls(metric, width, plan.padded(width, on_gpu(stream)), on_device, exponent)

    @classmethod
    def around(cls, stream: Stream, metric: Metric, sample: HostArray) -> "Space":
        """The space in which a typical one of these rows has a length near 1."""
        rows = widened(sample, metric)[0]
        centre = np.median(rows, axis=0) if len(rows) else np.zeros(rows.shape[1])
        peaks = np.abs(rows - centre).max(axis=1)
        typical = np.median(peaks[peaks > 0]) * math.sqrt(rows.shape[1]) if peaks.any() else 1
        exponent = min(max(-math.frexp(typical)[1], -LARGEST_EXPONENT), LARGEST_EXPONENT)
        return cls.of(stream, metric, centre, exponent)

    def pad(self, vectors: HostArray) -> HostArray:
        return np.pad(vectors, [(0, 0), (0, self.padded - vectors.shape[1])])

    def place(
        self, stream: Stream, values: Array, rows: Array | None = None, exact: Array | None = None
    ) -> Array:
        """`values`, or only its `rows`, as float32. On a GPU, queries also fill `exact`."""
        count, width = len(values if rows is None else rows), self.width
        placed = stream.empty((count, self.padded), np.float32)
        if on_gpu(stream):
            stream.launch(
                subwarp_kernel("place", values.dtype, width),
                subwarp_blocks(count, width), 256,
                self.metric, values, width, rows, count, self.centre, 2.0**self.exponent,
                self.padded, placed, exact,
            )  # fmt: skip
            return placed

        def place(
            values: HostArray, rows: HostArray | None, centre: HostArray, placed: HostArray
        ) -> None:
            for block in row_blocks(count, width):
                stored = values[block if rows is None else rows[block]]
                placed[block] = self.moved(widened(stored, self.metric)[0], centre)

        run_on_cpu(stream, place, reads=[values, rows, self.centre], writes=[placed])
        return placed

    def moved(self, wide: Floats, centre: Floats) -> Floats:
        with np.errstate(over="ignore", under="ignore"):
            moved: Floats = (wide - centre[: self.width]) * 2.0**self.exponent
        return np.clip(moved, -LARGEST, LARGEST, out=moved)
