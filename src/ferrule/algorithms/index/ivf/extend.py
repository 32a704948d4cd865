"""Puts new rows into an inverted file's lists, and splits the lists that they crowd."""

from dataclasses import replace
from functools import partial

import numpy as np

from ferrule.algorithms.index.ivf.build import Builder, assemble, rows_at_once
from ferrule.algorithms.index.rows import StoredRows
from ferrule.core.context import CallContext
from ferrule.ops import ivf
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, Mask, RowIds
from ferrule.ops.common.gather import concatenate, gather_rows, scatter_rows
from ferrule.ops.common.identical.groups import Groups, spans_and_members
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import InvertedLists, ListCodes
from ferrule.ops.ivf.product_quantizer import ProductQuantizer
from ferrule.runtime import Array, Stream

_CROWDED = 2  # times the typical size of a list
_TRAINING_ROWS_PER_LIST = 32


def extend_lists(
    call: CallContext, rows: StoredRows, old: InvertedLists, first: int
) -> InvertedLists:
    """`old` holds the rows before `first`. An entry is a group of identical rows in a list."""
    stream, space = call.stream, old.space
    builder = Builder(call, rows, rows_at_once(rows.loader(call), old.count, old.parts))
    groups = _with_new_groups(stream, rows, old, first)
    starts, centroids = stream.download(old.starts), stream.download(old.centroids)
    sizes, known = np.diff(starts), int(starts[-1])
    staying = np.arange(known, dtype=np.int32)
    placed = np.arange(known, len(groups.spans or groups.members), dtype=np.int32)
    labels = builder.assign(space, _first_rows(stream, groups, placed), centroids)

    # Rows from another region all fall into a few lists, which make way for new ones.
    gained = np.bincount(labels, minlength=old.count)
    crowded = (gained > 0) & (sizes + gained > _CROWDED * old.typical_size)
    wanted = -(-int((sizes + gained)[crowded].sum()) * old.count // known)
    centroid_codes = old.centroid_codes
    if crowded.any() and old.count + wanted <= plan.MOST_LISTS:
        leaving = np.repeat(crowded, sizes)
        homeless = np.concatenate([staying[leaving], placed[crowded[labels]]])
        placed, labels = placed[~crowded[labels]], labels[~crowded[labels]]
        own = _first_rows(stream, groups, homeless)
        size = min(len(own), builder.at_once, _TRAINING_ROWS_PER_LIST * wanted)
        sample = np.sort(np.random.default_rng(first).choice(own, size, replace=False))
        more = builder.train(space, sample, wanted, 0).astype(np.float32)
        centroids = np.concatenate([centroids[~crowded], more])
        centroid_codes = _centroid_codes(stream, old, ~crowded, more)
        labels = (np.cumsum(~crowded) - 1)[labels]
        labels = np.concatenate([labels, builder.assign(space, own, centroids)])
        placed, staying = np.concatenate([placed, homeless]), staying[~leaving]
        sizes = np.concatenate([sizes[~crowded], np.zeros(len(more), sizes.dtype)])

    keys = np.sort(labels.astype(np.int64) << 32 | placed)
    placed, labels = keys.astype(np.int32), keys >> 32
    gained, quantizer = np.bincount(labels, minlength=len(centroids)), None
    if old.codebook is not None:
        quantizer = ProductQuantizer.resumed(stream, space, old.codebook)
    own = _first_rows(stream, groups, placed)
    fresh = builder.encode(space, centroids, _starts(gained), own, quantizer)

    places = (np.cumsum(sizes)[labels] + np.arange(len(placed))).astype(np.int32)  # at lists' ends
    entries = np.zeros(len(staying) + len(placed), np.int32)
    others = np.ones(len(entries), bool)
    others[places] = False
    entries[others] = staying

    def merged(codes: Array, new: Array) -> Array:
        whole = gather_rows(stream, codes, entries)
        scatter_rows(stream, new, places, whole)
        return whole

    residuals, used = ListCodes(*map(merged, old.residuals, fresh)), sizes + gained > 0
    starts = _starts((sizes + gained)[used])
    lists = assemble(
        stream, space, centroids[used], starts, own[:0], None, residuals, old.codebook,
        centroid_codes if used.all() else None,
    )  # fmt: skip
    ordered = entries.copy()
    ordered[places] = placed
    if groups.spans is None:
        return replace(lists, groups=Groups(None, _taken(stream, groups.members, ordered)))
    return replace(lists, groups=groups._replace(spans=gather_rows(stream, groups.spans, ordered)))


def _centroid_codes(
    stream: Stream, old: InvertedLists, kept: Mask, more: HostArray
) -> ListCodes | None:
    if (new := ivf.encode_centroids(stream, old.space, more)) is None or not old.centroid_codes:
        return None
    places = np.flatnonzero(kept).astype(np.int32)
    staying = (gather_rows(stream, part, places) for part in old.centroid_codes)
    return ListCodes(*map(partial(concatenate, stream), staying, new))


def _starts(sizes: HostArray) -> RowIds:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)


def _taken(stream: Stream, values: Array, places: RowIds) -> Array:
    return gather_rows(stream, values.reshape(len(values), 1), places).reshape(len(places))


def _first_rows(stream: Stream, groups: Groups, entries: RowIds) -> RowIds:
    if groups.spans is not None:
        entries = stream.download(gather_rows(stream, groups.spans, entries))[:, 0].copy()
    return stream.download(_taken(stream, groups.members, entries))


def _with_new_groups(stream: Stream, rows: StoredRows, old: InvertedLists, first: int) -> Groups:
    """The old entries, and then those of the rows from `first` on."""
    (spans, members), new = old.groups, rows.valid_rows(first)
    first_of = new if old.parts else identical.find_identical(stream, rows.on_device, new)[0]
    if spans is None and (first_of == new).all():
        return Groups(None, concatenate(stream, members, new))
    if spans is None:
        spans = stream.upload(spans_and_members(np.arange(len(members), dtype=np.int32))[0])
    numbers = np.zeros(rows.count - first, np.int32)
    numbers[new - first] = np.cumsum(first_of == new) - 1
    more, order = spans_and_members(numbers[first_of - first])
    more[:, 0] += len(members)
    return Groups(concatenate(stream, spans, more), concatenate(stream, members, new[order]))
