"""Calls update.c."""

from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.kernels import ELEMENTS_PER_TASK, host_views, row_blocks
from ferrule.ops.common.threads import for_each_block, thread_count
from ferrule.ops.kmeans.update.exact_sums import ClusterSums
from ferrule.ops.native import cpu_kernels, padded_width
from ferrule.runtime import Array, Stream

_THREAD_ELEMENTS = 1 << 17  # the least that are worth waking another thread for


def _sums(sums: ClusterSums, digits: HostArray, sizes: HostArray) -> Any:
    fixed = sums.fixed_point
    return cpu_kernels().ClusterSums(
        sums.metric, digits, sizes, *digits.shape, fixed.scale, fixed.radix
    )


def move_points(
    stream: Stream, sums: ClusterSums, values: Array, lengths: Array | None,
    before: Array | None, after: Array, many: bool = False,
) -> None:  # fmt: skip
    stored, sources, targets, digits, sizes = host_views(
        stream, reads=[values, before, after], writes=[sums.digits, sums.sizes]
    )
    own, (clusters, width) = _sums(sums, digits, sizes), digits.shape[1:]

    def move(part: slice) -> None:
        """Each thread has clusters of its own, so none waits for another."""
        rows, old, new = stored[part], None if sources is None else sources[part], targets[part]

        def move_within(share: slice) -> None:
            wide = np.empty(padded_width(width))
            cpu_kernels().move_points(own, rows, old, new, share.start, share.stop, wide)

        moved = int(np.count_nonzero(new != (-1 if old is None else old)))
        threads = min(thread_count(), 1 + moved * width // _THREAD_ELEMENTS)
        for_each_block(move_within, row_blocks(clusters, 1, -(-clusters // threads)))
        sizes[-1] += moved

    for part in row_blocks(len(stored), width, ELEMENTS_PER_TASK):
        move(part)


def find_means(
    stream: Stream, sums: ClusterSums, centroids: Array, anchor: Array, means: Array, stats: Array
) -> None:
    origin, old, digits, sizes, new, found = host_views(
        stream, reads=[anchor, centroids], writes=[sums.digits, sums.sizes, means, stats]
    )
    own, (clusters, width) = _sums(sums, digits, sizes), new.shape

    def find(block: slice) -> None:
        wide = np.empty(padded_width(width))
        cpu_kernels().find_means(own, block.start, block.stop, origin, old, wide, new, found)

    for_each_block(find, row_blocks(clusters, width, _THREAD_ELEMENTS))
    found[-1], sizes[-1] = sizes[-1], 0
