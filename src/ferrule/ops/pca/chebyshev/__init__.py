"""Multiplies a block of rows by Chebyshev polynomials of a symmetric float64 matrix."""

import numpy as np

from ferrule.ops.common.arrays import Floats
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, on_gpu
from ferrule.runtime import Array, Stream


class Polynomials:
    """On the stream's GPU, or else on the host."""

    def __init__(self, matrix: Floats, stream: Stream | None) -> None:
        self.matrix = matrix
        self._stream = stream if stream is not None and on_gpu(stream) else None
        self._uploaded: Array | None = None

    @staticmethod
    def bytes_for(width: int, rows: int) -> int:
        return 8 * width * (width + 2 * rows)

    def affordable_degree(self, rows: int) -> int:
        """The total degree that costs about as much as a full eigendecomposition on the host."""
        return (4 if self._stream is None else 100) * len(self.matrix) // rows

    def replace(self, matrix: Floats) -> None:
        self.matrix, self._uploaded = matrix, None

    def times(self, block: Floats, degree: int = 1, middle: float = 0, radius: float = 1) -> Floats:
        """By the polynomial that stays within 1 up to `radius` from `middle`; or by the matrix."""
        if (stream := self._stream) is None:
            return self._on_host(block, degree, middle, radius)
        if self._uploaded is None:
            self._uploaded = stream.upload(self.matrix)
        rows, width = block.shape
        current, previous = stream.upload(block), stream.zeros(block.shape, np.float64)
        kernel = gpu_kernel("recur")
        for step in range(degree):
            stream.launch(
                kernel, (ceil_div(rows, 8), ceil_div(width, 32)), 256,
                current, rows, width, self._uploaded, middle, (2 if step else 1) / radius, previous,
            )  # fmt: skip
            current, previous = previous, current
        return stream.download(current)

    def _on_host(self, block: Floats, degree: int, middle: float, radius: float) -> Floats:
        current, previous = block, np.zeros_like(block)
        for step in range(degree):
            following = current @ self.matrix
            following -= middle * current
            following *= (2 if step else 1) / radius
            following -= previous
            current, previous = following, current
        return current
