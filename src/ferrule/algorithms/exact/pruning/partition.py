"""Trains a rough partition on a sample, and estimates from other rows how much it would skip."""

import numpy as np

from ferrule.algorithms.kmeans.fit import assign, train
from ferrule.ops.common.arrays import Floats, HostArray, RowIds
from ferrule.ops.common.gather import gather_rows
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.validate import validate
from ferrule.ops.duplicates import lists_for, plan, speeds_for
from ferrule.ops.duplicates.lists import Partition
from ferrule.ops.kmeans import assign as assignment
from ferrule.ops.kmeans.update.exact_sums import MOST_LIMBS, ClusterSums
from ferrule.runtime import Array, Stream

LEAST_SAMPLE = 24  # rows for each list. With less memory, there are fewer lists

_PROBES_PER_LIST = 2
_FEWEST_PER_LIST = 4
_PIVOTS = 32  # rows around which crowds are looked for
_GLANCE_ROWS = 8192
_PEAK_ROWS = 128
_HEADROOM = 1.4  # over most rows' largest element: a clamped one costs far more than a wider step
_INT8_WIDTHS = range(65, 4097)  # encode.cu relies on the upper end
_PAIRS_PER_REFINEMENT = 10_000  # on which int8 saves the time that one false candidate takes
_CENTROID_COPIES = 3  # that k-means holds beside those of an assignment
_POWER_STEPS = 4


def bytes_to_train(stream: Stream, lists: int, rows: int, width: int, stored_row: int) -> int:
    """The most that `train_partition` holds, its sample of `rows` included."""
    per_row = 2 * stored_row + assignment.bytes_per_row(stream, width)
    kmeans = _CENTROID_COPIES * 8 * lists * assignment.centroid_width(stream, width)
    kmeans += assignment.fixed_bytes(stream, lists, width)
    kmeans += ClusterSums.bytes_for(MOST_LIMBS, lists, width)
    return rows * per_row + max(kmeans, lists_for(stream).least_work(lists, width))


def _without_crowds(
    stream: Stream, sample: Array, valid: RowIds, metric: Metric, radius: float
) -> tuple[RowIds, float]:
    """Leaves one row of each large set that lies within the radius. Also gives `crowding`.

    No partition separates such rows, so they would waste centroids and hide the gain on the others.
    """
    if len(valid) > 2 * _GLANCE_ROWS:  # most samples have none, which a few of their rows show
        few = gather_rows(stream, sample, valid[:: len(valid) // _GLANCE_ROWS].copy())
        if not _without_crowds(stream, few, np.arange(len(few), dtype=np.int32), metric, radius)[1]:
            return valid, 0
        del few
    pivots = valid[np.arange(_PIVOTS) * len(valid) // _PIVOTS]
    points = assignment.points_for(stream, sample, metric, valid[:0])
    centres = assignment.widen_centroids(stream, gather_rows(stream, sample, pivots), points.metric)
    nearest = points.assign(centres)
    costs, labels = stream.download(points.costs(centres, nearest)[0]), stream.download(nearest)
    with np.errstate(over="ignore"):
        near = points.metric.sum_of_value(costs[valid]) <= metric.sum_of_value(np.array(radius))
    sizes = np.bincount(labels[valid][near], minlength=_PIVOTS)
    crowded = near & (sizes > max(len(valid) // (4 * _PIVOTS), _PIVOTS))[labels[valid]]
    return valid[~crowded | np.isin(valid, pivots)], float(crowded.mean()) ** 2


def _peak_of(stream: Stream, rows: Array, metric: Metric) -> float | None:
    """What int8 codes should reach to, at a width where they are shorter than float16 ones."""
    if rows.shape[1] not in _INT8_WIDTHS:
        return None
    picks = np.arange(0, len(rows), -(-len(rows) // _PEAK_ROWS), dtype=np.int32)
    some = widened(stream.download(gather_rows(stream, rows, picks)), metric)[0]
    return _HEADROOM * float(np.quantile(np.abs(some - some.mean(axis=0)).max(axis=1), 0.9)) or None


def train_partition(
    stream: Stream, sample: Array, metric: Metric, radius: float, lists: int, sizes: plan.Sizes
) -> tuple[Partition, plan.Estimate] | None:
    """Up to `lists` lists. None if the plain scan is expected to be faster for these `sizes`."""
    valid = np.delete(np.arange(len(sample), dtype=np.int32), validate(stream, sample, metric)[1])
    if len(valid) < _PIVOTS:
        return None
    valid, crowding = _without_crowds(stream, sample, valid, metric, radius)
    if (lists := min(lists, len(valid) // _FEWEST_PER_LIST)) < plan.FEWEST_LISTS:
        return None
    # Centroids lie closer to the rows that they were trained on, so the probes are other rows.
    is_probe = np.zeros(len(valid), bool)
    is_probe[:: max(len(valid) // (lists * _PROBES_PER_LIST), _FEWEST_PER_LIST)] = True
    kind = Metric.COSINE if metric.normalises else Metric.EUCLIDEAN
    tool_type, width = lists_for(stream), sample.shape[1]
    speeds = speeds_for(stream, width)
    training = gather_rows(stream, sample, valid[~is_probe])
    centroids = train(stream, training, lists, kind, iterations=speeds.iterations)
    work = max(training.nbytes, tool_type.least_work(lists, width))
    del training
    if not widened(centroids, Metric.SQEUCLIDEAN)[1].all():  # a mean, rounded past the longest row
        return None
    probes = gather_rows(stream, sample, valid[is_probe])
    labels = stream.download(assign(stream, probes, centroids, kind)).astype(np.uint16)
    partition = Partition(metric, radius, centroids, _peak_of(stream, probes, metric))
    tool, count = tool_type(stream, partition, work), len(labels)
    listed = tool.listed(probes, None, labels)
    visits = tool.count_visits(listed)
    met = int(visits @ np.bincount(labels, minlength=lists)) - count  # each probe meets itself
    estimate = plan.Estimate(lists, int(visits.sum()) / count, met / count / (count - 1), crowding)
    if plan.cost(speeds, estimate, sizes) >= sizes.plain:
        return None
    if partition.peak and tool.false_candidates(listed) * _PAIRS_PER_REFINEMENT > met:
        partition = partition._replace(peak=None)
    return partition, estimate


def near_together(centroids: Floats, parts: int) -> RowIds:
    """An order in which each of `parts` runs of centroids is compact, so few rows visit two runs.

    It halves them again and again, across the direction in which they spread most.
    """
    if parts < 2 or len(centroids) < 2:
        return np.arange(len(centroids), dtype=np.int32)
    centred = centroids - centroids.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    along = centred @ centred[0]
    for _ in range(_POWER_STEPS):
        along = centred @ (along / (np.abs(along).max() or 1) @ centred)
    order = np.argsort(along).astype(np.int32)
    halves = np.array_split(order, 2)
    return np.concatenate([own[near_together(centred[own], -(-parts // 2))] for own in halves])


def regions_of(sizes: HostArray, most: float) -> RowIds:
    """Numbers runs of lists that have at most `most` rows together, or are a single list."""
    ends, region_of, start = np.cumsum(sizes), np.zeros(len(sizes), np.int32), 0
    while True:
        before = ends[start] - sizes[start]
        start = max(start + 1, int(ends.searchsorted(before + most, "right")))
        if start >= len(sizes):
            return region_of
        region_of[start:] += 1
