"""The space of an inverted file: centred and scaled so that float32 loses nothing that matters."""

import math
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import Floats, HostArray
from ferrule.ops.common.kernels import padded_width
from ferrule.ops.common.metrics import Metric, widened
from ferrule.runtime import Array, Stream

LARGEST = 1e15  # as in space.cu
LARGEST_EXPONENT = 500


class Space(NamedTuple):
    """A vector lies at (vector - centre) * 2**exponent, after normalising under cosine."""

    metric: Metric
    width: int
    padded: int
    centre: Array
    exponent: int

    @classmethod
    def of(
        cls, stream: Stream, metric: Metric, padded: int, centre: Floats, exponent: int
    ) -> "Space":
        width = len(centre)
        on_device = stream.upload(np.pad(centre, (0, padded_width(width) - width)))
        return cls(metric, width, padded, on_device, exponent)

    @classmethod
    def around(cls, stream: Stream, metric: Metric, padded: int, sample: HostArray) -> "Space":
        """The space in which a typical one of these rows has a length near 1."""
        rows = widened(sample, metric)[0]
        centre = np.median(rows, axis=0) if len(rows) else np.zeros(rows.shape[1])
        peaks = np.abs(rows - centre).max(axis=1)
        typical = np.median(peaks[peaks > 0]) * math.sqrt(rows.shape[1]) if peaks.any() else 1
        exponent = min(max(-math.frexp(typical)[1], -LARGEST_EXPONENT), LARGEST_EXPONENT)
        return cls.of(stream, metric, padded, centre, exponent)

    def pad(self, vectors: HostArray) -> HostArray:
        return np.pad(vectors, [(0, 0), (0, self.padded - vectors.shape[1])])
