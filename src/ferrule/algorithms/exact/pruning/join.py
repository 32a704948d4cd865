"""Brings visitors and the members of lists together, within a memory limit."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from ferrule.algorithms.exact.pairs import Found
from ferrule.algorithms.exact.pruning.partition import regions_of
from ferrule.algorithms.exact.pruning.rows import Piece, pieces_of
from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import MOST_ROWS_AT_ONCE, Allowance
from ferrule.ops.common.arrays import HostArray, RowIds, RowNumbers
from ferrule.ops.duplicates import lists_for
from ferrule.ops.duplicates.lists import Labels, Listed, Lists, Partition

Advance = Callable[[float], object]  # is told how much more of the whole is done

_FEWEST_ROWS = 256  # at a time


class Side(NamedTuple):
    """Some valid rows of a source, whose `numbers` rise, and the `labels` of all its rows."""

    loader: ChunkLoader
    labels: Labels
    numbers: RowNumbers


class Room(NamedTuple):
    members: int  # at a time
    visitors: int  # at a time
    work: int  # bytes


def share_memory(partition: Partition, visitors: Side, members: Side) -> Room | None:
    """All rows at once if they fit, and else mostly members. None if memory is too tight."""
    call, (count, width) = members.loader.call, partition.centroids.shape
    kind = lists_for(call.stream)
    member, visitor = (
        s.loader.bytes_per_row + kind.bytes_per_row(width, partition.peak is not None)
        for s in (members, visitors)
    )
    least, padding = kind.least_work(count, width), _FEWEST_ROWS * (member + visitor)
    all_rows = len(members.numbers) * member + padding
    all_rows += 0 if visitors is members else len(visitors.numbers) * visitor
    size = Allowance(call, all_rows + max(least, kind.MOST_WORKING_BYTES)).size
    work = max(least, min(kind.MOST_WORKING_BYTES, size // 5))
    if all_rows + work <= size and len(members.numbers) <= MOST_ROWS_AT_ONCE:
        return Room(MOST_ROWS_AT_ONCE, MOST_ROWS_AT_ONCE, work)
    spare = size - work - padding
    held = min(len(members.numbers), 3 * spare // 4 // member, MOST_ROWS_AT_ONCE)
    passing = min((spare - held * member) // visitor, MOST_ROWS_AT_ONCE)
    return Room(held, passing, work) if passing >= _FEWEST_ROWS else None


def listed(lists: Lists[Any], piece: Piece, labels: Labels) -> Listed[Any]:
    whole = len(piece.numbers) == len(labels)
    return lists.listed(piece.values, piece.rows, labels if whole else labels.take(piece.numbers))


def route(lists: Lists[Any], side: Side, region_of: RowIds, size: int) -> HostArray:
    """For each region, a bit for each of the side's rows: whether it visits a list there."""
    regions, done = int(region_of.max()) + 1, 0
    bits = np.zeros((regions, -(-len(side.numbers) // 8)), np.uint8)
    with closing(pieces_of(side.loader, side.numbers, size // 8 * 8)) as pieces:
        for piece in pieces:
            own, count = listed(lists, piece, side.labels), len(piece.numbers)
            within = own.rows if piece.rows is None else piece.rows.searchsorted(own.rows)
            marks = np.empty((count, regions), bool)
            for places, found in lists.regions_visited(own, region_of):
                marks[within[places]] = found.T
            bits[:, done // 8 : -(-(done + count) // 8)] = np.packbits(marks, 0).T
            done += count
            side.loader.call.report("Routing", done, len(side.numbers))
            del piece, own
    return bits


def _blocks(
    lists: Lists[Any], visitors: Side, members: Side, room: Room
) -> Iterator[tuple[RowNumbers, RowNumbers, float]]:
    """Members that fit together, the other rows that visit them, and their share of the work."""
    if len(members.numbers) <= room.members:
        yield members.numbers, visitors.numbers[: 0 if visitors is members else None], 1
        return
    labels = members.labels[members.numbers]
    region_of = regions_of(np.bincount(labels, minlength=lists.count), room.members)
    bits = route(lists, visitors, region_of, max(room.members, room.visitors))
    for region, packed in enumerate(bits):
        low, high = region_of.searchsorted([region, region + 1])
        inside = np.flatnonzero((labels >= low) & (labels < high))
        for start in range(0, len(inside), room.members):
            own = inside[start : start + room.members]
            coming = np.unpackbits(packed, count=len(visitors.numbers)).view(bool)
            if visitors is members:
                coming[own] = False
            yield members.numbers[own], visitors.numbers[coming], len(own) / len(labels)


def visit(
    partition: Partition, visitors: Side, members: Side, room: Room, advance: Advance
) -> Iterator[Found]:
    """The pairs whose query visits its neighbour's list. Some are just outside the radius."""
    stream = members.loader.call.stream
    lists = lists_for(stream)(stream, partition, room.work)
    for own, coming, share in _blocks(lists, visitors, members, room):
        step = share / max(1, len(coming) + len(own) * (visitors is members))

        def done(rows: float, step: float = step) -> None:
            advance(rows * step)

        (home,) = pieces_of(members.loader, own, len(own))
        held = listed(lists, home, members.labels)
        if visitors is members:
            for left, right, values in lists.meet(held, held, done):
                yield Found(home.numbered(left), home.numbered(right), values)
        with closing(pieces_of(visitors.loader, coming, room.visitors)) as pieces:
            for piece in pieces:
                for left, right, values in lists.meet(
                    listed(lists, piece, visitors.labels), held, done
                ):
                    yield Found(piece.numbered(left), home.numbered(right), values)
                del piece
        del home, held
