"""An inverted file on a device."""

from dataclasses import dataclass
from typing import NamedTuple

from ferrule.ops.common.identical.groups import Groups
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.space import Space
from ferrule.runtime import Array


class Codebook(NamedTuple):
    """Each of a product code's `parts` bytes chooses one of `entries` for a run of elements."""

    entries: Array  # int8, 256 x padded
    parts: int


class ListCodes(NamedTuple):
    """Residuals in list order: directions as int8 or product codes, and terms."""

    codes: Array
    terms: Array  # float32 bias and gain: see probes.cuh


@dataclass(frozen=True, slots=True)
class InvertedLists:
    """List i holds the groups of identical rows starts[i] to starts[i + 1]. No list is empty."""

    space: Space
    centroids: Array  # float32, lists x padded
    centroid_codes: ListCodes | None  # float16, on a GPU
    starts: Array
    groups: Groups
    residuals: ListCodes
    codebook: Codebook | None
    most_groups: list[int]  # the groups of costs that the i + 1 longest lists take
    typical_size: float  # of the list that a row is in

    @property
    def count(self) -> int:
        return len(self.most_groups)

    @property
    def parts(self) -> int:
        return 0 if self.codebook is None else self.codebook.parts

    @property
    def nbytes(self) -> int:
        arrays = [self.space.centre, self.centroids, self.starts, *self.groups]
        arrays += [*self.residuals, *(self.centroid_codes or ()), *(self.codebook or ())[:1]]
        return sum(array.nbytes for array in arrays if isinstance(array, Array))

    def capacity(self, probes: int) -> int:
        """The groups of costs that a query needs for all centroids, and later for its rows."""
        return ceil_div(max(self.most_groups[probes - 1], ceil_div(self.count, plan.GROUP)), 4) * 4

    def candidates(self, k: int, probes: int) -> int:
        return plan.candidates(k, probes, self.space.width, self.parts)
