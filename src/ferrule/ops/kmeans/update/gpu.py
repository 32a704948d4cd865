"""Launches update.cu."""

import numpy as np

from ferrule.ops.common.kernels import ceil_div, subwarp_kernel
from ferrule.ops.exact.quantize.gpu import BUCKETS, sort_into
from ferrule.ops.kmeans.update.exact_sums import ClusterSums
from ferrule.runtime import Array, Stream

# Sorting pays from here. It takes the memory of the costs and of one set of labels, which are not
# held meanwhile, and at most one more byte for each point.
_FEWEST_SORTED_POINTS = 4 * BUCKETS


def _by_label(stream: Stream, values: Array, labels: Array, clusters: int) -> Array:
    count = len(labels)
    places, sizes = stream.empty((count, 2), np.int32), stream.zeros((BUCKETS,), np.int32)
    subwarp_kernel("bucket_by_label", values.dtype, 1)(
        stream, ceil_div(count, 256), 256,
        labels=labels, count=count, clusters=clusters, buckets=BUCKETS, places=places, sizes=sizes,
    )  # fmt: skip
    sort_into(stream, values, places, sizes, order := stream.empty((count,), np.int32))
    return order


def move_points(
    stream: Stream, sums: ClusterSums, values: Array, lengths: Array | None,
    before: Array | None, after: Array, many: bool = False,
) -> None:  # fmt: skip
    (count, width), fixed, clusters = values.shape, sums.fixed_point, len(sums.sizes) - 1
    sorts = many and count >= _FEWEST_SORTED_POINTS and clusters <= BUCKETS
    span = min(256, ceil_div(count, 8 * stream.device.limits.multiprocessors))
    subwarp_kernel("move_points", values.dtype, 1)(
        stream, ceil_div(count, span), 256,
        values=values, width=width, count=count, lengths=lengths, before=before, after=after,
        order=_by_label(stream, values, after, clusters) if sorts else None,
        clusters=clusters, scale=fixed.scale, radix=fixed.radix, limbs=fixed.limbs,
        span=span, all_sums=sums.digits, all_sizes=sums.sizes,
    )  # fmt: skip


def find_means(
    stream: Stream, sums: ClusterSums, centroids: Array, anchor: Array, means: Array, stats: Array
) -> None:
    (limbs, clusters, width), fixed = sums.digits.shape, sums.fixed_point
    subwarp_kernel("find_means", means.dtype, 1)(
        stream, ceil_div(clusters, 4), 128,
        metric=sums.metric, sums=sums.digits, sizes=sums.sizes, clusters=clusters, width=width,
        scale=fixed.scale, radix=fixed.radix, limbs=limbs, anchor=anchor, centroids=centroids,
        means=means, stats=stats,
    )  # fmt: skip
