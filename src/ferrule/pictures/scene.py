"""What a map shows, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.pictures.colors import Colors, shortened
from ferrule.pictures.palette import CLUSTER_SHADES, spaced_shades

MOST_DOTS = 30_000  # More would run together in an image.
_MOST_ANCHORED = 2000
_ANCHOR_SAMPLE = 200


class Clusters(NamedTuple):
    """`of` each point, its cluster. `sizes` count all rows, also those that are not drawn."""

    of: HostArray
    sizes: HostArray
    names: Sequence[str] = ()

    def caption(self, cluster: int, most: int) -> str:
        name = self.names[cluster] if self.names else ""
        return f"{cluster}: {shortened(name, most)}" if name else str(cluster)


@dataclass(frozen=True)
class Scene:
    """`points` has two columns, and rows with a NaN are not drawn. They are a sample of `total`.

    Without `axes`, coordinates mean nothing, and `remark` says how to read the map. A page
    shows each point's number in `rows`, and its entry in `texts`.
    """

    points: HostArray
    title: str
    axes: tuple[str, str] | None
    colors: Colors | None = None
    clusters: Clusters | None = None
    total: int = 0
    remark: str = ""
    rows: HostArray | None = None
    texts: Sequence[str] = ()

    @cached_property
    def _finite(self) -> HostArray:
        return np.flatnonzero(np.isfinite(self.points).all(axis=1))

    @cached_property
    def frame(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top."""
        x, y = self.points[self._finite].T
        return *_limits(x), *_limits(y)

    @cached_property
    def shown(self) -> HostArray:
        """The points in the frame. They are shuffled, so that no colour hides the others."""
        (x, y), (left, right, bottom, top) = self.points.T, self.frame
        inside = (x >= left) & (x <= right) & (y >= bottom) & (y <= top)
        return np.random.default_rng(0).permutation(np.flatnonzero(inside))

    @property
    def heading(self) -> str:
        count = len(self._finite)
        size = f"{count:,} row{'s' * (count != 1)}"
        if self.total > count:
            size = f"a sample of {count:,} of {self.total:,} rows"
        if outside := count - len(self.shown):
            size += f", {outside:,} outside the frame"
        return f"{shortened(self.title, 60)}: {size}"

    @cached_property
    def anchors(self) -> dict[int, HostArray]:
        """For the largest clusters in the frame, largest first: where each is densest."""
        assert self.clusters is not None
        of, sizes, _ = self.clusters
        members = self.shown[np.argsort(of[self.shown], kind="stable")]
        present, starts, counts = np.unique(of[members], return_index=True, return_counts=True)
        anchors = {}
        for at in np.argsort(-sizes[present], kind="stable")[:_MOST_ANCHORED]:
            own = self.points[members[starts[at] :][: min(counts[at], _ANCHOR_SAMPLE)]]
            # A cluster may lie in several islands, and its middle in none of them.
            apart = np.hypot(*((own[:, None] - own) / self._span).T)
            anchors[int(present[at])] = own[np.exp(-((apart / 0.04) ** 2)).sum(axis=0).argmax()]
        return anchors

    @cached_property
    def cluster_shades(self) -> HostArray:
        """Each cluster's place in the palette. Those that share a colour lie far apart."""
        assert self.clusters is not None
        shades = np.arange(len(self.clusters.sizes)) % CLUSTER_SHADES
        places = np.reshape([*self.anchors.values()], (-1, 2)) / self._span
        shades[list(self.anchors)] = spaced_shades(places)
        return shades

    @property
    def _span(self) -> HostArray:
        return np.diff(self.frame)[::2]


def component_names(shares: HostArray) -> tuple[str, str]:
    """The axes of a map of principal components that explain these shares of the variance."""
    names = [f"PC{number} ({share:.1%} of the variance)" for number, share in enumerate(shares, 1)]
    return names[0], names[1] if names[1:] else ""


def in_a_plane(coordinates: HostArray) -> HostArray:
    """A copy of the first two columns. Zeros stand in for a missing second."""
    return np.pad(coordinates[:, :2], [(0, 0), (0, int(coordinates.shape[1] < 2))])


def _limits(values: HostArray) -> tuple[float, float]:
    """All the values, unless a few lie so far out that the rest would shrink to a speck."""
    if not len(values):
        return -1.0, 1.0
    least, low, high, most = np.quantile(values, [0, 0.002, 0.998, 1], method="nearest")
    if reach := high - low:
        near = values[(values >= low - reach) & (values <= high + reach)]
        least, most = near.min(), near.max()
    margin = 0.03 * (most - least) or max(1, abs(most))
    return float(least - margin), float(most + margin)
