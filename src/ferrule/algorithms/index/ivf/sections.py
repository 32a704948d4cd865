"""An inverted file's sections in a saved index. Flat codes are not saved: devices differ."""

from dataclasses import replace

import numpy as np

from ferrule.algorithms.index.ivf.build import Builder, assemble, held_bytes, passing_bytes
from ferrule.algorithms.index.rows import StoredRows, indexing, try_pinning
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.algorithms.index.storage.saving import Sections
from ferrule.core.context import CallContext
from ferrule.core.sizing import Allowance, require_memory
from ferrule.ops import ivf
from ferrule.ops.common.arrays import RowIds
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Codebook, InvertedLists, ListCodes
from ferrule.ops.ivf.space import LARGEST, LARGEST_EXPONENT, Space
from ferrule.runtime import Stream

_ROWS_AT_ONCE = 1 << 18


def export(stream: Stream, lists: InvertedLists, rows: int) -> tuple[dict[str, int], Sections]:
    width, next_twin = lists.space.width, np.full(rows, -1, np.int32)
    members = stream.download(lists.groups.members)
    if lists.groups.spans is not None:  # a file links each row to the next of its group
        starts, counts = stream.download(lists.groups.spans).T
        next_twin[members[:-1]] = members[1:]
        next_twin[members[starts + counts - 1]] = -1
        members = members[starts]
    sections: Sections = {
        "centre": lists.space.centre[:width],
        "centroids": stream.download(lists.centroids)[:, :width],
        "starts": lists.starts,
        "members": members,
        "next_twin": next_twin,
    }
    if lists.codebook is not None:
        sections["book"] = stream.download(lists.codebook.entries)[:, :width]
        sections["codes"], sections["terms"] = lists.residuals
    return {"code_bytes": lists.parts, "exponent": lists.space.exponent}, sections


def restore(call: CallContext, contents: Contents) -> tuple[StoredRows, InvertedLists]:
    stream, width, rows = call.stream, contents.width, contents.host_rows
    parts = contents.setting("code_bytes", 0, width)
    exponent = contents.setting("exponent", -LARGEST_EXPONENT, LARGEST_EXPONENT)
    centre = contents.array("centre", np.float64, (width,))
    centroids = contents.array("centroids", np.float32, (None, width))
    members, first_of = _read_groups(contents)
    count = len(members)
    starts = contents.array("starts", np.int32, (len(centroids) + 1,), within=(0, count + 1))
    if starts[0] != 0 or starts[-1] != count or (np.diff(starts) <= 0).any():
        raise contents.damaged("its lists do not follow one another")
    too_far = np.abs(centroids).max(initial=0) > 2 * LARGEST
    if width > plan.MOST_WIDTH or len(centroids) > plan.MOST_LISTS or too_far:
        raise contents.damaged("its centroids are too many, too wide or too long")
    if parts and count != len(rows.valid_rows()):
        raise contents.damaged("its quantized lists leave rows out")

    held, each = held_bytes(call, count, width, len(centroids), parts), passing_bytes(call, width)
    padded = ivf.sizes(stream).padded(width)
    if parts:
        entries = contents.array("book", np.int8, (plan.ENTRIES, width))
        codes = contents.array("codes", np.uint8, (count, parts))
        terms = contents.array("terms", np.float32, (count, 2))
        require_memory(call, held, indexing(rows.loader(call)))
        space = Space.of(stream, rows.metric, padded, centre, exponent)
        codebook = Codebook(stream.upload(space.pad(entries)), parts)
        residuals = ListCodes(stream.upload(codes), stream.upload(terms))
        if (pinned := try_pinning(stream, (rows.count, width), rows.values.dtype)) is not None:
            pinned[:] = rows.values
            rows = replace(rows, values=pinned)
    else:
        rows, codebook = contents.rows(call, held + each), None
        space = Space.of(stream, rows.metric, padded, centre, exponent)
        held += rows.device_bytes if stream.budget is None else 0
        at_once = Allowance(call, held + each * _ROWS_AT_ONCE).rows(held, each, _ROWS_AT_ONCE)
        builder, on_device = Builder(call, rows, at_once), stream.upload(space.pad(centroids))
        residuals = builder.encode(space, on_device, starts, members, None)
        del on_device  # before `assemble` uploads its own
    return rows, assemble(stream, space, centroids, starts, members, first_of, residuals, codebook)


def _read_groups(contents: Contents) -> tuple[RowIds, RowIds]:
    """The rows in the lists, and each row's first identical row. A valid row is reached once."""
    count, valid = contents.count, contents.host_rows.valid
    members = contents.array("members", np.int32, (None,), within=(0, count))
    next_twin = contents.array("next_twin", np.int32, (count,), within=(-1, count))
    linked = np.flatnonzero(next_twin >= 0)
    later = next_twin[linked]
    visits = np.bincount(np.concatenate([members, later]), minlength=count)
    forward = (later > linked).all() and visits[linked].all()  # and never from a skipped row
    if not forward or (visits != (1 if valid is None else valid)).any():
        raise contents.damaged("sections members and next_twin do not list each row once")
    first_of = np.full(count, -1, np.int32)
    first_of[members], first_of[later] = members, linked
    while (first_of[first_of[later]] != first_of[later]).any():
        first_of[later] = first_of[first_of[later]]  # halves the way to the head of each chain
    return members, first_of
