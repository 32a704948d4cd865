"""An inverted file on a device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.kernels import on_gpu
from ferrule.ops.common.metrics import Metric
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.space import Space
from ferrule.runtime import Array, Stream


class Book(NamedTuple):
    """Each of a product code's `parts` bytes chooses one of `entries` for a run of elements."""

    entries: Array  # int8, 256 x padded
    parts: int


class Codes(NamedTuple):
    """Residuals in list order: directions as int8, float32 (CPU) or product codes, and terms."""

    codes: Array
    terms: Array  # float32 bias and gain: see probes.cuh


@dataclass(frozen=True, slots=True)
class Lists:
    """List i holds members[starts[i] : starts[i + 1]], which are row numbers. None is empty."""

    space: Space
    centroids: Array  # float32, lists x padded
    rounded_centroids: Codes | None  # float16, on a GPU
    starts: Array
    members: Array
    next_twin: Array | None  # by row: the next identical row, which is in no list, or -1
    residuals: Codes
    book: Book | None
    most_groups: list[int]  # the groups of costs that the i + 1 longest lists take
    typical_size: float  # of the list that a row is in

    @classmethod
    def of(
        cls,
        stream: Stream,
        space: Space,
        centroids: NDArray[np.float32],
        starts: RowIds,
        members: Array,
        next_twin: RowIds | None,
        residuals: Codes,
        book: Book | None,
    ) -> "Lists":
        sizes = np.diff(starts).astype(np.int64)
        centroids = space.pad(centroids)
        has_twins = next_twin is not None and (next_twin >= 0).any()
        return cls(
            space,
            stream.upload(centroids),
            _rounded(stream, space.metric, centroids) if on_gpu(stream) else None,
            stream.upload(starts),
            members,
            stream.upload(np.asarray(next_twin)) if has_twins else None,
            residuals,
            book,
            np.cumsum(np.sort(-(-sizes // plan.GROUP))[::-1]).tolist(),
            float(sizes @ sizes) / max(len(members), 1),
        )

    @property
    def count(self) -> int:
        return len(self.most_groups)

    @property
    def parts(self) -> int:
        return 0 if self.book is None else self.book.parts

    @property
    def nbytes(self) -> int:
        arrays = [self.space.centre, self.centroids, self.starts, self.members, self.next_twin]
        arrays += [*self.residuals, *(self.rounded_centroids or ()), *(self.book or ())[:1]]
        return sum(array.nbytes for array in arrays if isinstance(array, Array))

    def capacity(self, probes: int) -> int:
        """The groups that a query needs for the costs of all centroids, and later of its rows."""
        return -(-max(self.most_groups[probes - 1], -(-self.count // plan.GROUP)) // 4) * 4

    def candidates(self, k: int, probes: int) -> int:
        return plan.candidates(k, probes, self.space.width, self.parts)


def _rounded(stream: Stream, metric: Metric, centroids: HostArray) -> Codes:
    gains = np.abs(centroids).max(axis=1, initial=2.0**-100)
    biases = np.einsum("ij,ij->i", centroids, centroids) / 2 * (not metric.is_product)
    codes = (centroids / gains[:, None]).astype(np.float16)
    return Codes(
        stream.upload(codes), stream.upload(np.stack([biases, gains], 1, dtype=np.float32))
    )
