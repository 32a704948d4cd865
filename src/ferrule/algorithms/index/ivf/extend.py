"""Puts new rows into an inverted file's lists, and splits the lists that they crowd."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ferrule.algorithms.index.ivf.build import Builder, rows_at_once, size_statistics, starts_of
from ferrule.algorithms.index.rows import StoredRows
from ferrule.core.context import CallContext
from ferrule.ops import ivf
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, Mask, RowIds
from ferrule.ops.common.gather import concatenate, gather_rows, scatter_rows
from ferrule.ops.common.identical.groups import Groups, spans_and_members
from ferrule.ops.common.metrics import Metric
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import InvertedLists, ListCodes
from ferrule.ops.ivf.product_quantizer import ProductQuantizer
from ferrule.ops.ivf.space import Space
from ferrule.ops.kmeans.assign import widen_centroids
from ferrule.runtime import Array, Stream

_CROWDED = 2  # times the typical size of a list
_TRAINING_ROWS_PER_LIST, _ITERATIONS = 32, 4  # so small a sample settles quickly


class _Lists(NamedTuple):
    """Centroids, which stay on the device, and the run of old entries that each list keeps."""

    centroids: Array
    codes: ListCodes | None
    starts: RowIds
    sizes: RowIds

    def only(self, stream: Stream, kept: Mask) -> "_Lists":
        gather = partial(gather_rows, stream, rows=np.flatnonzero(kept).astype(np.int32))
        codes = self.codes and ListCodes(*map(gather, self.codes))
        return _Lists(gather(self.centroids), codes, self.starts[kept], self.sizes[kept])

    def with_empty(self, stream: Stream, space: Space, centroids: HostArray) -> "_Lists":
        join, new = partial(concatenate, stream), ivf.encode_centroids(stream, space, centroids)
        codes = ListCodes(*map(join, self.codes, new)) if self.codes and new else None
        starts, sizes = (np.pad(old, (0, len(centroids))) for old in (self.starts, self.sizes))
        return _Lists(join(self.centroids, centroids), codes, starts, sizes)


class _Arrivals(NamedTuple):
    """Entries that go to the ends of lists, with the first row and the list of each."""

    entries: RowIds
    rows: RowIds
    labels: RowIds

    def by_list(self) -> "_Arrivals":
        keys = np.sort(self.labels.astype(np.int64) << 32 | np.arange(len(self.labels)))
        return _Arrivals(*(part.take(keys & 0xFFFFFFFF) for part in self))


def extend_lists(
    call: CallContext, rows: StoredRows, old: InvertedLists, first: int
) -> InvertedLists:
    """`old` holds the rows before `first`. An entry is a group of identical rows in a list."""
    stream, starts = call.stream, call.stream.download(old.starts)
    builder = Builder(call, rows, rows_at_once(rows.loader(call), old.count, old.parts))
    lists = _Lists(old.centroids, old.centroid_codes, starts[:-1], np.diff(starts))
    groups, firsts = _with_new_groups(stream, rows, old, first)
    entries = starts[-1] + np.arange(len(firsts), dtype=np.int32)
    new = _Arrivals(entries, firsts, _nearest_lists(builder, old.space, firsts, lists))
    lists, new = _split_crowded(builder, old, groups, lists, new, seed=first)
    return _filled(builder, old, groups, lists, new.by_list())


def _nearest_lists(builder: Builder, space: Space, rows: RowIds, lists: _Lists) -> RowIds:
    centroids = widen_centroids(builder.stream, lists.centroids, Metric.EUCLIDEAN)
    return builder.assign(space, rows, centroids)


def _split_crowded(
    builder: Builder, old: InvertedLists, groups: Groups, lists: _Lists, new: _Arrivals, seed: int
) -> tuple[_Lists, _Arrivals]:
    """Rows from another region all fall into a few lists, which make way for new ones."""
    stream, gained = builder.stream, np.bincount(new.labels, minlength=old.count)
    sizes = lists.sizes + gained
    crowded = (gained > 0) & (sizes > _CROWDED * old.typical_size)
    wanted = -(-int(sizes[crowded].sum()) * old.count // int(lists.sizes.sum()))
    if not crowded.any() or old.count + wanted > plan.MOST_LISTS:
        return lists, new

    leaving = _runs(lists.starts[crowded], lists.sizes[crowded])
    homeless = np.concatenate([np.ones(len(leaving), bool), crowded.take(new.labels)])
    rows = np.concatenate([_first_rows(stream, groups, leaving), new.rows])
    own = rows[homeless]
    size = min(len(own), builder.at_once, _TRAINING_ROWS_PER_LIST * wanted)
    sample = np.sort(np.random.default_rng(seed).choice(own, size, replace=False))
    more = builder.train(old.space, sample, wanted, 0, _ITERATIONS).astype(np.float32)
    lists = lists.only(stream, ~crowded).with_empty(stream, old.space, more)

    # All new rows choose again: in a distant list, a row's code would be too coarse to rank it.
    labels = _nearest_lists(builder, old.space, rows, lists)
    return lists, _Arrivals(np.concatenate([leaving, new.entries]), rows, labels)


def _filled(
    builder: Builder, old: InvertedLists, groups: Groups, lists: _Lists, new: _Arrivals
) -> InvertedLists:
    """`new` is in the order of the lists."""
    stream, space, quantizer = builder.stream, old.space, None
    if old.codebook is not None:
        quantizer = ProductQuantizer.resumed(stream, space, old.codebook)
    gained = np.bincount(new.labels, minlength=len(lists.sizes))
    fresh = builder.encode(space, lists.centroids, starts_of(gained), new.rows, quantizer)

    sizes = lists.sizes + gained
    sources, places = _runs(lists.starts, sizes), _runs(starts_of(sizes)[:-1] + lists.sizes, gained)
    sources[places] = new.entries
    origins, ends = stream.upload(sources), stream.upload(places)
    if groups.spans is None:
        groups = Groups(None, _taken(stream, groups.members, origins))
    else:
        groups = Groups(gather_rows(stream, groups.spans, origins), groups.members)
    scatter_rows(stream, stream.zeros((len(places),), np.int32), ends, origins)  # no old codes

    def merged(codes: Array, arriving: Array) -> Array:
        whole = gather_rows(stream, codes, origins)
        scatter_rows(stream, arriving, ends, whole)
        return whole

    residuals, starts = ListCodes(*map(merged, old.residuals, fresh)), starts_of(sizes[sizes > 0])
    if not sizes.all():
        lists = lists.only(stream, sizes > 0)
    return InvertedLists(
        space, lists.centroids, lists.codes, stream.upload(starts), groups, residuals,
        old.codebook, *size_statistics(starts),
    )  # fmt: skip


def _runs(starts: HostArray, sizes: HostArray) -> RowIds:
    """`sizes[i]` consecutive numbers from each `starts[i]`."""
    numbers = (starts - starts_of(sizes)[:-1]).astype(np.int32).repeat(sizes)
    numbers += np.arange(len(numbers), dtype=np.int32)
    return numbers


def _taken(stream: Stream, values: Array, places: Array | RowIds) -> Array:
    return gather_rows(stream, values.reshape(len(values), 1), places).reshape(len(places))


def _first_rows(stream: Stream, groups: Groups, entries: RowIds) -> RowIds:
    if groups.spans is not None:
        entries = stream.download(gather_rows(stream, groups.spans, entries))[:, 0].copy()
    return stream.download(_taken(stream, groups.members, entries))


def _with_new_groups(
    stream: Stream, rows: StoredRows, old: InvertedLists, first: int
) -> tuple[Groups, RowIds]:
    """The old entries and then those of the rows from `first` on, and the latter's first rows."""
    (spans, members), new = old.groups, rows.valid_rows(first)
    first_of = new if old.parts else identical.find_identical(stream, rows.on_device, new)
    if spans is None and (first_of == new).all():
        return Groups(None, concatenate(stream, members, new)), new
    if spans is None:
        singles = np.ones((len(members), 2), np.int32)
        singles[:, 0] = np.arange(len(members), dtype=np.int32)
        spans = stream.upload(singles)
    firsts = new[first_of == new]
    numbers = np.zeros(rows.count - first, np.int32)
    numbers[firsts - first] = np.arange(len(firsts), dtype=np.int32)
    more, order = spans_and_members(numbers[first_of - first])
    more[:, 0] += len(members)
    groups = Groups(concatenate(stream, spans, more), concatenate(stream, members, new[order]))
    return groups, firsts
