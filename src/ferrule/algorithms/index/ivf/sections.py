"""An inverted file's sections in a saved index. Flat codes are not saved: devices differ."""

import numpy as np

from ferrule.algorithms.index.base import Sections
from ferrule.algorithms.index.ivf.build import Builder, held_bytes, passing_bytes
from ferrule.algorithms.index.rows import StoredRows, indexing
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.core.context import CallContext
from ferrule.core.sizing import Allowance, require_memory
from ferrule.ops.ivf import plan
from ferrule.ops.ivf.lists import Book, Codes, Lists
from ferrule.ops.ivf.space import LARGEST, LARGEST_EXPONENT, Space
from ferrule.runtime import Stream

_ROWS_AT_ONCE = 1 << 18


def export(stream: Stream, lists: Lists, rows: int) -> tuple[dict[str, int], Sections]:
    width = lists.space.width
    sections: Sections = {
        "centre": lists.space.centre[:width],
        "centroids": stream.download(lists.centroids)[:, :width],
        "starts": lists.starts,
        "members": lists.members,
        "next_twin": np.full(rows, -1, np.int32) if lists.next_twin is None else lists.next_twin,
    }
    if lists.book is not None:
        sections["book"] = stream.download(lists.book.entries)[:, :width]
        sections["codes"], sections["terms"] = lists.residuals
    return {"code_bytes": lists.parts, "exponent": lists.space.exponent}, sections


def restore(call: CallContext, contents: Contents) -> tuple[StoredRows, Lists]:
    stream, width, rows = call.stream, contents.width, contents.host_rows
    parts = contents.setting("code_bytes", 0, width)
    exponent = contents.setting("exponent", -LARGEST_EXPONENT, LARGEST_EXPONENT)
    centre = contents.array("centre", np.float64, (width,))
    centroids = contents.array("centroids", np.float32, (None, width))
    members, next_twin = contents.twins("members")
    count = len(members)
    starts = contents.array("starts", np.int32, (len(centroids) + 1,), within=(0, count + 1))
    if starts[0] != 0 or starts[-1] != count or (np.diff(starts) <= 0).any():
        raise contents.damaged("its lists do not follow one another")
    too_far = np.abs(centroids).max(initial=0) > 2 * LARGEST
    if width > plan.MOST_WIDTH or len(centroids) > plan.MOST_LISTS or too_far:
        raise contents.damaged("its centroids are too many, too wide or too long")
    if parts and count != len(rows.usable()):
        raise contents.damaged("its quantized lists leave rows out")

    held, each = held_bytes(call, count, width, len(centroids), parts), passing_bytes(call, width)
    if parts:
        entries = contents.array("book", np.int8, (plan.ENTRIES, width))
        codes = contents.array("codes", np.uint8, (count, parts))
        terms = contents.array("terms", np.float32, (count, 2))
        require_memory(call, held, indexing(rows.loader(call)))
        space = Space.of(stream, rows.metric, centre, exponent)
        book = Book(stream.upload(space.pad(entries)), parts)
        residuals = Codes(stream.upload(codes), stream.upload(terms))
    else:
        rows, book = contents.rows(call, held + each), None
        space = Space.of(stream, rows.metric, centre, exponent)
        held += rows.device_bytes if stream.budget is None else 0
        at_once = Allowance(call, held + each * _ROWS_AT_ONCE).rows(held, each, _ROWS_AT_ONCE)
        builder = Builder(call, rows, at_once)
        residuals = builder.encode(space, centroids, starts, members, None)
    on_device = stream.upload(members)
    return rows, Lists.of(stream, space, centroids, starts, on_device, next_twin, residuals, book)
