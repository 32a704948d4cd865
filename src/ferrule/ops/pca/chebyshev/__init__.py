"""Multiplies a block of rows by Chebyshev polynomials of a symmetric float64 matrix."""

import numpy as np

from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import ceil_div, gpu_kernel
from ferrule.runtime import Array, Stream


class ChebyshevFilter:
    _PRODUCTS_PER_EIGH = 4  # products of whole matrices that take as long as `eigh` on the host

    def __init__(self, matrix: Floats, stream: Stream | None) -> None:
        self.matrix, self.stream = matrix, stream

    @staticmethod
    def bytes_for(width: int, rows: int) -> int:
        return 8 * width * (width + 2 * rows)

    def affordable_degree(self, rows: int) -> int:
        """The total degree that costs about as much as a full eigendecomposition."""
        return self._PRODUCTS_PER_EIGH * len(self.matrix) // rows

    def times(self, block: Floats, degree: int = 1, middle: float = 0, radius: float = 1) -> Floats:
        """By the polynomial that stays within 1 up to `radius` from `middle`; or by the matrix."""
        current, previous = block, np.zeros_like(block)
        for step in range(degree):
            following = current @ self.matrix
            following -= middle * current
            following *= (2 if step else 1) / radius
            following -= previous
            current, previous = following, current
        return current


class _GpuFilter(ChebyshevFilter):
    _PRODUCTS_PER_EIGH = 100
    _uploaded: Array | None = None

    def times(self, block: Floats, degree: int = 1, middle: float = 0, radius: float = 1) -> Floats:
        stream, (rows, width) = self.stream, block.shape
        assert stream is not None
        if self._uploaded is None:
            self._uploaded = stream.upload(self.matrix)
        current, previous = stream.upload(block), stream.zeros(block.shape, np.float64)
        for step in range(degree):
            gpu_kernel("chebyshev_step")(
                stream, (ceil_div(rows, 8), ceil_div(width, 32)), 256,
                current=current, rows=rows, width=width, matrix=self._uploaded, middle=middle,
                gain=(2 if step else 1) / radius, previous=previous,
            )  # fmt: skip
            current, previous = previous, current
        return stream.download(current)


def filter_for(matrix: Floats, stream: Stream | None) -> ChebyshevFilter:
    """On the stream's GPU, or else on the host."""
    kind = for_device(stream, cpu=ChebyshevFilter, gpu=_GpuFilter) if stream else ChebyshevFilter
    return kind(matrix, stream)
