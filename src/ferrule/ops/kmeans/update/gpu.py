"""Launches update.cu."""

from ferrule.ops.common.kernels import ceil_div, subwarp_kernel
from ferrule.ops.kmeans.update.exact_sums import ClusterSums
from ferrule.runtime import Array, Stream


def move_points(
    stream: Stream, sums: ClusterSums, values: Array, lengths: Array | None,
    before: Array | None, after: Array,
) -> None:  # fmt: skip
    (count, width), fixed = values.shape, sums.fixed_point
    span = min(256, ceil_div(count, 8 * stream.device.limits.multiprocessors))
    subwarp_kernel("move_points", values.dtype, 1)(
        stream, ceil_div(count, span), 256,
        values=values, width=width, count=count, lengths=lengths, before=before, after=after,
        clusters=len(sums.sizes) - 1, scale=fixed.scale, radix=fixed.radix, limbs=fixed.limbs,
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
