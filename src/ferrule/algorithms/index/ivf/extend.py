"""Puts new rows into an inverted file's lists, and splits the lists that they crowd."""

from dataclasses import replace

import numpy as np

from ferrule.algorithms.index.ivf.build import Builder, assemble, rows_at_once
from ferrule.algorithms.index.rows import StoredRows
from ferrule.core.context import CallContext
from ferrule.ops.common import identical
from ferrule.ops.common.arrays import HostArray, RowIds
from ferrule.ops.common.gather import gather_rows, scatter_rows
from ferrule.ops.common.identical.groups import Groups, number_groups, spans_and_members
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import InvertedLists, ListCodes
from ferrule.ops.ivf.product_quantizer import ProductQuantizer
from ferrule.runtime import Array, Stream

_CROWDED = 2  # times the typical size of a list
_TRAINING_ROWS_PER_LIST = 64


def extend_lists(
    call: CallContext, rows: StoredRows, old: InvertedLists, first: int
) -> InvertedLists:
    """`old` holds the rows before `first`. An entry is a group of identical rows in a list."""
    stream, space = call.stream, old.space
    builder = Builder(call, rows, rows_at_once(rows.loader(call), old.count, old.parts))
    spans, members = _with_new_groups(stream, rows, old, first)
    heads = members if spans is None else members[spans[:, 0]]  # the row that stands for an entry
    starts, centroids = stream.download(old.starts), stream.download(old.centroids)
    sizes, placed = np.diff(starts), np.arange(starts[-1], len(heads), dtype=np.int32)
    labels = builder.assign(space, heads[placed], centroids)

    # Rows from another region all fall into a few lists, which make way for new ones.
    gained, staying = (
        np.bincount(labels, minlength=old.count),
        np.arange(starts[-1], dtype=np.int32),
    )
    crowded = (gained > 0) & (sizes + gained > _CROWDED * old.typical_size)
    wanted = -(-int((sizes + gained)[crowded].sum()) * old.count // int(starts[-1]))
    if crowded.any() and old.count + wanted <= plan.MOST_LISTS:
        leaving = np.repeat(crowded, sizes)
        homeless = np.concatenate([staying[leaving], placed[crowded[labels]]])
        placed, labels = placed[~crowded[labels]], labels[~crowded[labels]]
        size = min(len(homeless), builder.at_once, _TRAINING_ROWS_PER_LIST * wanted)
        sample = np.sort(np.random.default_rng(first).choice(heads[homeless], size, replace=False))
        more = builder.train(space, sample, wanted, 0).astype(np.float32)
        centroids = np.concatenate([centroids[~crowded], more])
        labels = (np.cumsum(~crowded) - 1)[labels]
        labels = np.concatenate([labels, builder.assign(space, heads[homeless], centroids)])
        placed, staying = np.concatenate([placed, homeless]), staying[~leaving]
        sizes = np.concatenate([sizes[~crowded], np.zeros(len(more), sizes.dtype)])

    order = np.lexsort((placed, labels))
    placed, labels = placed[order], labels[order]
    gained = np.bincount(labels, minlength=len(centroids))
    quantizer = (
        None if old.codebook is None else ProductQuantizer.resumed(stream, space, old.codebook)
    )
    fresh = builder.encode(space, centroids, _starts(gained), heads[placed], quantizer)

    before = np.cumsum(sizes)[labels]  # each goes to the end of its list
    entries, places = np.insert(staying, before, placed), before + np.arange(len(placed))
    sources = np.minimum(entries, starts[-1] - 1)

    def merged(codes: Array, new: Array) -> Array:
        whole = gather_rows(stream, codes, sources)
        scatter_rows(stream, new, places.astype(np.int32), whole)
        return whole

    used = sizes + gained > 0
    spans, members = _in_order(spans, members, entries)
    lists = assemble(
        stream, space, centroids[used], _starts((sizes + gained)[used]), heads[entries], None,
        ListCodes(*map(merged, old.residuals, fresh)), old.codebook,
    )  # fmt: skip
    if spans is None:
        return lists
    return replace(lists, groups=Groups(stream.upload(spans), stream.upload(members)))


def _starts(sizes: HostArray) -> RowIds:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)


def _with_new_groups(
    stream: Stream, rows: StoredRows, old: InvertedLists, first: int
) -> tuple[RowIds | None, RowIds]:
    """The spans and members of the old entries, and then of the rows from `first` on."""
    members, new = stream.download(old.groups.members), rows.valid_rows(first)
    first_of = new if old.parts else identical.find_identical(stream, rows.on_device, new)[0]
    if old.groups.spans is None and (first_of == new).all():
        return None, np.concatenate([members, new])
    if old.groups.spans is None:
        spans = spans_and_members(np.arange(len(members), dtype=np.int32))[0]
    else:
        spans = stream.download(old.groups.spans)
    own = new.searchsorted(first_of).astype(np.int32)
    more, order = spans_and_members(number_groups(own, np.unique(own)))
    more[:, 0] += len(members)
    return np.concatenate([spans, more]), np.concatenate([members, new[order]])


def _in_order(
    spans: RowIds | None, members: RowIds, entries: RowIds
) -> tuple[RowIds | None, RowIds]:
    if spans is None:
        return None, members
    old_starts, counts = spans.take(entries, axis=0).T
    starts = np.cumsum(counts, dtype=np.int32) - counts
    places = np.repeat(old_starts - starts, counts) + np.arange(len(members), dtype=np.int32)
    return np.stack([starts, counts], axis=1), members[places]
