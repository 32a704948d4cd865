"""An inverted file on the CPU: calls encode_residuals.c and list_scan.c."""

from functools import cache, partial
from typing import Any

import numpy as np

from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.best import Best
from ferrule.ops.common.identical.groups import Groups
from ferrule.ops.common.kernels import host_views, row_blocks
from ferrule.ops.common.refine import PreparedSearch, groups_to_search, stored_rows
from ferrule.ops.common.threads import for_each_block
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Codebook, InvertedLists, ListCodes
from ferrule.ops.ivf.space import Space
from ferrule.ops.native import CODE_ALIGNMENT, cpu_kernels
from ferrule.runtime import Array, Stream

SIZES = plan.DeviceSizes(CODE_ALIGNMENT, training_rows_per_list=64, flat_scan_cost=2)

_BLOCK_ELEMENTS = 1 << 19
# A larger block of queries gives each list more visitors, but takes memory and delays an interrupt.
_BLOCK_BYTES, _BLOCK_PRODUCTS = 2 << 20, 1 << 32
_BYTES_PER_PROBE, _BYTES_PER_CANDIDATE = 12, 8


def _space(space: Space, centre: HostArray) -> Any:
    return cpu_kernels().Space(centre, 2.0**space.exponent, space.width, space.padded)


def to_space(stream: Stream, space: Space, values: Array, rows: Array | None = None) -> Array:
    placed = stream.empty((len(values if rows is None else rows), space.padded), np.float32)
    stored, chosen, centre, out = host_views(
        stream, reads=[values, rows, space.centre], writes=[placed]
    )

    def move(block: slice) -> None:
        own = (stored[block], None) if chosen is None else (stored, chosen[block])
        cpu_kernels().to_space(
            space.metric, _space(space, centre), *own, block.stop - block.start,
            np.empty(space.padded), out[block],
        )  # fmt: skip

    for_each_block(move, row_blocks(len(out), space.padded, _BLOCK_ELEMENTS))
    return placed


def to_directions(
    stream: Stream, placed: Array, labels: Array, centroids: Array, lengths: Array
) -> None:
    lists, centres, rows, out = host_views(
        stream, reads=[labels, centroids], writes=[placed, lengths]
    )

    def subtract(block: slice) -> None:
        count, padded = rows[block].shape
        cpu_kernels().to_directions(rows[block], padded, count, lists[block], centres, out[block])

    for_each_block(subtract, row_blocks(len(rows), rows.shape[1], _BLOCK_ELEMENTS))


def encode(
    stream: Stream, space: Space, directions: Array, lengths: Array, codebook: Codebook | None,
    target: ListCodes,
) -> None:  # fmt: skip
    kernels, padded, (entries, parts) = cpu_kernels(), space.padded, codebook or (None, 0)
    rows, norms, book, codes, terms = host_views(
        stream, reads=[directions, lengths, entries], writes=target
    )

    def encode_block(block: slice) -> None:
        count = block.stop - block.start
        if parts:
            whole = np.empty((count, padded), np.int8)
            kernels.decode(book, codes[block], space.width, parts, count, whole)
            whole[:, space.width :] = 0
        else:
            kernels.quantize_directions(rows[block], padded, count, whole := codes[block])
        kernels.find_terms(
            space.metric, rows[block], norms[block], padded, count, whole, terms[block]
        )

    for_each_block(encode_block, row_blocks(len(rows), padded, _BLOCK_ELEMENTS))


def encode_centroids(stream: Stream, space: Space, centroids: HostArray) -> ListCodes | None:
    return None


def prepare_search(
    stream: Stream, lists: InvertedLists, values: Array | HostArray, k: int, probes: int,
    groups: Groups | None = None, allowed: Array | None = None,
) -> PreparedSearch:  # fmt: skip
    """`groups` may stand in for the lists' own, with rows left out that are not allowed."""
    kernels, space, want = cpu_kernels(), lists.space, lists.candidates(k, probes)
    groups = lists.groups if groups is None else groups
    entries = None if lists.codebook is None else lists.codebook.entries
    centre, centroids, starts, codebook, codes, terms = host_views(
        stream, reads=[space.centre, lists.centroids, lists.starts, entries, *lists.residuals]
    )
    arguments = kernels.ListSearch(
        stored=stored_rows(stream, space.metric, values, groups, allowed),
        space=_space(space, centre), centroids=centroids, starts=starts, codes=codes, terms=terms,
        codebook=codebook, parts=lists.parts, lists=lists.count, probes=probes, want=want, k=k,
    )  # fmt: skip
    each = 4 * space.padded + _BYTES_PER_PROBE * probes + _BYTES_PER_CANDIDATE * want
    products = space.padded * (8 * lists.count + int(probes * lists.typical_size) + 1)
    scratch_bytes = cache(partial(kernels.search_lists_bytes, arguments))
    return PreparedSearch(
        space.metric, k, arguments, kernels.search_lists, scratch_bytes,
        min(_BLOCK_BYTES // each, _BLOCK_PRODUCTS // products), (lists, values, groups, allowed),
    )  # fmt: skip


def search(
    stream: Stream, lists: InvertedLists, values: Array | HostArray, lengths: Array | None,
    queries: Array, k: int, probes: int, allowed: Array | None, pinned: bool,
) -> Best:  # fmt: skip
    groups = groups_to_search(stream, lists.groups, allowed, len(queries))
    prepared = prepare_search(stream, lists, values, k, probes, groups, allowed)
    return prepared.best_of(stream, queries)
