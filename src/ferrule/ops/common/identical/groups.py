"""Groups of identical rows, in compressed sparse row form. An index searches each as one row."""

from typing import NamedTuple

import numpy as np

from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import ceil_div, gpu_kernel, run_on_cpu
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Array, Stream


class Groups(NamedTuple):
    """Each group's start and count in `members`, where its rows rise. As in groups.cuh."""

    spans: Array | None  # None if every group is one row
    members: Array

    @property
    def filter_bytes(self) -> int:
        """The device memory that `passing` takes."""
        return 0 if self.spans is None else self.spans.nbytes + self.members.nbytes

    def passing(self, stream: Stream, allowed: Array | None) -> "Groups":
        """Only the `allowed` rows, so a group may be empty. Without spans, test the row itself."""
        if allowed is None or self.spans is None:
            return self
        kept = stream.empty(self.spans.shape, np.int32), stream.empty(self.members.shape, np.int32)
        keep = for_device(stream, cpu=_filter_on_cpu, gpu=_filter_on_gpu)
        keep(stream, self.spans, self.members, allowed, kept)
        return _Passing(*kept)


class _Passing(Groups):
    """Whoever keeps these searches them only under the mask that they were made for."""

    @property
    def filter_bytes(self) -> int:
        return 0

    def passing(self, stream: Stream, allowed: Array | None) -> Groups:
        return self


def number_groups(first_of: RowIds, firsts: RowIds) -> RowIds:
    """Each row's group, or -1: the place in `firsts` of its first identical row."""
    places = np.full(len(first_of) + 1, -1, np.int32)
    places[firsts] = np.arange(len(firsts), dtype=np.int32)
    return places.take(first_of)


def spans_and_members(group_of: RowIds) -> tuple[RowIds, RowIds]:
    """The two arrays of `Groups`, from each row's group or -1."""
    spans = np.zeros((group_of.max(initial=-1) + 1, 2), np.int32)
    members = np.empty(len(group_of), np.int32)
    count = cpu_kernels().sort_into_groups(group_of, len(group_of), len(spans), spans, members)
    return spans, members[:count]


def _filter_on_gpu(
    stream: Stream, spans: Array, members: Array, allowed: Array, kept: tuple[Array, Array]
) -> None:
    kernel, count = gpu_kernel("filter_groups"), len(spans)
    stream.launch(kernel, ceil_div(count, 256), 256, spans, members, count, allowed, *kept)


def _filter_on_cpu(
    stream: Stream, spans: Array, members: Array, allowed: Array, kept: tuple[Array, Array]
) -> None:
    def filter_groups(*views: HostArray) -> None:
        spans, members, allowed, kept_spans, kept_members = views
        passes = allowed[members].view(bool)
        before = np.concatenate([[0], np.cumsum(passes)])
        kept_spans[:, 0] = starts = before[spans[:, 0]]
        kept_spans[:, 1] = before[spans[:, 0] + spans[:, 1]] - starts
        kept_members[: before[-1]] = members[passes]

    run_on_cpu(stream, filter_groups, reads=[spans, members, allowed], writes=kept)
