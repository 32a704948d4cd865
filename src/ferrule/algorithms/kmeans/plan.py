"""How k-means spends its memory: on all rows at once, or on chunks of them."""

from ferrule.algorithms.kmeans.rows import FETCH_ROWS
from ferrule.algorithms.kmeans.settings import Settings
from ferrule.core.loader import Feed
from ferrule.ops.common.kernels import on_gpu
from ferrule.ops.kmeans import assign as lloyd
from ferrule.ops.kmeans import init as seeding
from ferrule.ops.kmeans.assign.centroids import centroid_width
from ferrule.ops.kmeans.assign.points import MOST_POINTS
from ferrule.ops.kmeans.init.sampling import Lottery
from ferrule.ops.kmeans.update import Sums
from ferrule.ops.kmeans.update.grid import MOST_LIMBS

_FEWEST_ROWS = 256
_LARGEST_CHUNK = 1 << 30  # bytes; a larger one only delays the first step


def held_bytes(feed: Feed, settings: Settings) -> int:
    """What the iterations hold beside a pass: more centroids, fetched rows and the start's pool."""
    stream, clusters = feed.work.stream, settings.clusters
    row_bytes = feed.width * feed.dtype.itemsize
    steps = 3 * 8 * (clusters + 1) * centroid_width(stream, feed.width)
    steps += max(clusters, FETCH_ROWS) * (row_bytes + 96)
    return steps + seeding.bytes_for(stream, clusters, row_bytes) * settings.plus_plus


def _fixed_bytes(feed: Feed, clusters: int, limbs: int) -> int:
    sums = Sums.bytes_for(limbs, clusters, feed.width) if limbs else 0
    return lloyd.fixed_bytes(feed.work.stream, clusters, feed.width) + sums


def fits_whole(feed: Feed, settings: Settings) -> bool:
    """Whether all rows can stay on the device, however many limbs their sums turn out to need."""
    per_row = feed.bytes_per_row + lloyd.bytes_per_row(feed.work.stream, feed.width)
    size = _fixed_bytes(feed, settings.clusters, MOST_LIMBS) + held_bytes(feed, settings)
    size += feed.rows * per_row
    if settings.plus_plus and on_gpu(feed.work.stream):
        size += Lottery.FIXED_BYTES + feed.rows * Lottery.BYTES_PER_ROW
    return feed.rows <= MOST_POINTS and feed.work.available(size) >= size


class Chunking:
    """The size of a feed's chunks. Memory is looked at once, before any is held."""

    def __init__(self, feed: Feed, clusters: int, held: int = 0) -> None:
        self._feed, self._clusters, self._held = feed, clusters, held
        self._per_row = 2 * feed.bytes_per_row + lloyd.bytes_per_row(feed.work.stream, feed.width)
        self._most = max(1, min(feed.rows, max(_FEWEST_ROWS, _LARGEST_CHUNK // self._per_row)))
        self._available = feed.work.available(self._bytes(self._most, MOST_LIMBS))

    def _bytes(self, rows: int, limbs: int) -> int:
        return _fixed_bytes(self._feed, self._clusters, limbs) + self._held + rows * self._per_row

    def rows(self, limbs: int, worst: int | None = None) -> int:
        """Rows at a time beside sums of `limbs`. A refusal allows for `worst` limbs."""
        feed, fewest = self._feed, min(self._most, _FEWEST_ROWS)
        if self._available < self._bytes(fewest, limbs):
            action = f"cluster {feed.rows:,} rows of width {feed.width}"
            least = self._bytes(fewest, worst or limbs)
            raise feed.work.too_little_memory(action, self._available, least)
        return min(self._most, (self._available - self._bytes(0, limbs)) // self._per_row)
