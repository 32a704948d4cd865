"""How k-means spends its memory: on all rows at once, or on chunks of them."""

from ferrule.algorithms.kmeans.rows import FETCH_ROWS
from ferrule.algorithms.kmeans.settings import Settings
from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import Allowance, fits
from ferrule.ops.kmeans import assign, init
from ferrule.ops.kmeans.assign.points import MOST_POINTS
from ferrule.ops.kmeans.init.sampling import sampler_type
from ferrule.ops.kmeans.update.exact_sums import MOST_LIMBS, ClusterSums

_FEWEST_ROWS = 256
_LARGEST_CHUNK = 1 << 30  # bytes; a larger one only delays the first step
_BYTES_TO_FIND_A_ROW = 96  # its number, labels and place among the farthest rows


def held_bytes(loader: ChunkLoader, settings: Settings) -> int:
    """What is held beside a pass: three more sets of centroids, fetched rows and init's sample."""
    stream, clusters = loader.call.stream, settings.clusters
    row_bytes = loader.width * loader.dtype.itemsize
    steps = 3 * 8 * (clusters + 1) * assign.centroid_width(stream, loader.width)
    steps += max(clusters, FETCH_ROWS) * (row_bytes + _BYTES_TO_FIND_A_ROW)
    return steps + init.bytes_for(stream, clusters, row_bytes) * settings.plus_plus


def _fixed_bytes(loader: ChunkLoader, clusters: int, limbs: int) -> int:
    sums = ClusterSums.bytes_for(limbs, clusters, loader.width) if limbs else 0
    return assign.fixed_bytes(loader.call.stream, clusters, loader.width) + sums


def fits_whole(loader: ChunkLoader, settings: Settings) -> bool:
    """Whether all rows can stay on the device, however many limbs their sums turn out to need."""
    per_row = loader.bytes_per_row + assign.bytes_per_row(loader.call.stream, loader.width)
    size = _fixed_bytes(loader, settings.clusters, MOST_LIMBS) + held_bytes(loader, settings)
    size += loader.rows * per_row
    if settings.plus_plus:
        sampler = sampler_type(loader.call.stream)
        size += sampler.FIXED_BYTES + loader.rows * sampler.BYTES_PER_ROW
    return loader.rows <= MOST_POINTS and fits(loader.call, size)


class Chunking:
    """The size of a loader's chunks. Memory is looked at once, before any is held."""

    def __init__(self, loader: ChunkLoader, clusters: int, held: int = 0) -> None:
        self._loader, self._clusters, self._held = loader, clusters, held
        quantized = assign.bytes_per_row(loader.call.stream, loader.width)
        self._per_row = 2 * loader.bytes_per_row + quantized
        self._most = max(1, min(loader.rows, max(_FEWEST_ROWS, _LARGEST_CHUNK // self._per_row)))
        self._allowance = Allowance(loader.call, self._bytes(self._most, MOST_LIMBS))

    def _bytes(self, rows: int, limbs: int) -> int:
        return _fixed_bytes(self._loader, self._clusters, limbs) + self._held + rows * self._per_row

    def rows(self, limbs: int, worst: int | None = None) -> int:
        """Rows at a time beside sums of `limbs`. A refusal allows for `worst` limbs."""
        loader, fewest = self._loader, min(self._most, _FEWEST_ROWS)
        action = f"cluster {loader.rows:,} rows of width {loader.width}"
        advised = self._bytes(fewest, worst or limbs)
        self._allowance.require(self._bytes(fewest, limbs), action, advised)
        return self._allowance.rows(self._bytes(0, limbs), self._per_row, self._most)
