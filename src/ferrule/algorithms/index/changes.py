"""Adding and removing rows, and when the structure catches up.

New rows wait in tails, and removed ones are only masked, so a change costs little. Each dearer step
is taken once enough has changed to pay for it: joining tails, extending the structure by them, and
building it again.
"""

from dataclasses import replace
from typing import Any, ClassVar, Generic

import numpy as np

from ferrule.algorithms.index import columns
from ferrule.algorithms.index.catalog import Catalog
from ferrule.algorithms.index.rows import (
    MOST_APPROXIMATE_ROWS,
    NAME,
    StoredRows,
    host_matrix,
    in_type_of,
    joined,
    own_rows,
    own_rows_on_host,
    with_lengths,
)
from ferrule.algorithms.index.segment import (
    ExactSegment,
    Segment,
    Structure,
    exact_without,
    quantized_bytes,
)
from ferrule.algorithms.index.snapshot import Snapshot
from ferrule.core.context import CallContext
from ferrule.core.loader import ChunkLoader
from ferrule.core.sizing import fits, rows_that_fit
from ferrule.errors import InputError, OutOfMemoryError
from ferrule.ops.common.arrays import Mask
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.exact import quantize
from ferrule.runtime import Array, Stream
from ferrule.tables.notices import warn
from ferrule.tables.wording import names

_MOST_GROWTH = 2  # since the last build
_MOST_REMOVED = 1 / 8
_MOST_EXTENSION = 1 / 4  # of the structure at once; a build does more better
_FEWEST_EXTENDED = 1024  # a smaller structure is built again
_SHORTEST_TAIL = 64  # that is worth a pass over the structure
# Up to so many elements, copying a tail costs less than searching one more.
_SMALL_TAIL = {"cpu": 1 << 19, "gpu": 1 << 27}
_FAN_IN = 4  # so many tails of one size are joined
_LEAST_SHARE = 0.02  # that a tail is taken to have: a few queries search it by itself
_READ_BYTES = 256 << 20


class Upkeep(Generic[Structure]):
    """How a kind of index takes in changes. Without more, it is exact and made of tails alone."""

    _MOST_ROWS: ClassVar[int | None] = MOST_APPROXIMATE_ROWS

    def _tail_share(self, stream: Stream, structure: Structure) -> float | None:
        """The share of rows that may wait in tails. None if the structure cannot be extended."""
        return None

    def _extended(
        self, call: CallContext, rows: StoredRows, held: Snapshot[Structure]
    ) -> Segment[Structure]:
        """Over `rows`, which begin with the main segment's."""
        raise NotImplementedError

    def _rebuilt(
        self, call: CallContext, rows: StoredRows, held: Snapshot[Structure]
    ) -> Segment[Structure]:
        """Over other `rows`, with the same settings."""
        raise NotImplementedError

    def _without(
        self, call: CallContext, main: Segment[Structure], removed: Mask
    ) -> Segment[Structure]:
        raise NotImplementedError

    def _added(self, call: CallContext, held: Snapshot[Structure]) -> Snapshot[Structure]:
        """With the call's source as one more tail."""
        source, known = call.sources[0], held.main.rows
        loader = ChunkLoader(call, source)
        if not loader.rows:
            return held
        _check_dimensions(loader, known)
        if self._MOST_ROWS and held.catalog.count + loader.rows > self._MOST_ROWS:
            raise InputError(
                f"add: an approximate index holds at most {self._MOST_ROWS:,} rows. "
                "Split them over several indexes."
            )
        catalog = columns.appended(held.catalog, source, loader.rows)
        extra = quantized_bytes(call.stream, *_shape(loader), known.metric)
        size = loader.rows * loader.width * loader.dtype.itemsize
        if isinstance(known.values, Array) or fits(call, 2 * (extra + size)):
            rows = own_rows(loader, known.metric, extra)
        else:
            each = 2 * loader.width * loader.dtype.itemsize + 16
            step = rows_that_fit(call, 1 << 16, each, _READ_BYTES // each, "add rows")
            values = host_matrix(None, _shape(loader), loader.dtype)
            rows = own_rows_on_host(loader, known.metric, values, step)
        rows = in_type_of(call, replace(rows, columns=known.columns), known)
        return replace(held, catalog=catalog, tails=(*held.tails, Segment.over(rows, None, 0)))

    def _removed(
        self, call: CallContext, held: Snapshot[Structure], places: Mask
    ) -> Snapshot[Structure]:
        """Without the rows at these places, some of which may have gone before."""
        segments: list[Segment[Any]] = []
        count = held.removed
        for span, segment in held.spans():
            own = places[span] if segment.removed is None else places[span] & ~segment.removed
            if going := int(np.count_nonzero(own)):
                is_main = segment is held.main
                segment = (
                    self._without(call, segment, own) if is_main else exact_without(segment, own)
                )
            segments.append(segment)
            count += going
        return replace(held, main=segments[0], tails=tuple(segments[1:]), removed=count)

    def _tidied(self, call: CallContext, held: Snapshot[Structure]) -> Snapshot[Structure]:
        """The same rows, after whichever steps are due. Without memory for those, they wait."""
        lacking = None
        for step in (self._caught_up, _with_joined_tails):
            try:
                held = step(call, held)
            except (InputError, OutOfMemoryError) as error:  # the former under `memory=`
                lacking = lacking or str(error)
        if lacking:
            slower = "is slower and larger until there is memory to reorganise it"
            warn(f"{NAME} has changed, but {slower}: {lacking}", RuntimeWarning)
        return held

    def _caught_up(self, call: CallContext, held: Snapshot[Structure]) -> Snapshot[Structure]:
        main, count = held.main, held.catalog.count
        waiting, share = count - main.rows.count, self._tail_share(call.stream, main.structure)
        if (
            held.removed > _MOST_REMOVED * count
            or (waiting and count >= _MOST_GROWTH * held.built)
            or any(tail.rows.values.dtype != main.rows.values.dtype for tail in held.tails)
        ):
            return self._built_again(call, held)
        if share is None or waiting < max(share * main.rows.count, _SHORTEST_TAIL):
            return held
        if main.passing < _FEWEST_EXTENDED or waiting > _MOST_EXTENSION * main.rows.count:
            return self._built_again(call, held)
        parts = [segment.rows for segment in held.segments]
        rows = with_lengths(call.stream, joined(call, parts, spare=True))
        extended = self._extended(call, rows, held)
        if held.removed:
            extended = self._without(call, extended, held.removed_places())
        extended.tunings = main.tunings.after(waiting / count)
        return replace(held, main=extended, tails=())

    def _built_again(self, call: CallContext, held: Snapshot[Structure]) -> Snapshot[Structure]:
        catalog, parts = held.catalog, [segment.rows for segment in held.segments]
        left = ~held.removed_places() if held.removed else None
        if left is not None:
            catalog = catalog.only(np.flatnonzero(left))
        main = self._rebuilt(call, with_lengths(call.stream, joined(call, parts, left)), held)
        main.tunings = held.main.tunings.after(1)
        return Snapshot(main, catalog, held.settings, catalog.count, numbers=numbers(call, catalog))


def numbers(call: CallContext, catalog: Catalog) -> Array | None:
    return call.stream.upload(catalog.numbers) if catalog.shift else None


def _shape(loader: ChunkLoader) -> tuple[int, int]:
    return loader.rows, loader.width


def _check_dimensions(loader: ChunkLoader, known: StoredRows) -> None:
    source = loader.source
    if loader.width != known.width:
        raise InputError(
            f"add: {source.name} has width {loader.width}, but the rows of {NAME} have width "
            f"{known.width}. Both must come from the same model, and have the same `dims`."
        )
    if len(known.columns) > 1 and len(source.columns_used) > 1:
        own, wanted = (" ".join(side).lower() for side in (source.columns_used, known.columns))
        if own != wanted:
            raise InputError(
                f"add: the dimensions of {source.name} are {names(source.columns_used)}, but those "
                f"of {NAME} are {names(known.columns)}. Rename them, or name the right columns."
            )


def _with_joined_tails(call: CallContext, held: Snapshot[Structure]) -> Snapshot[Structure]:
    """Joins the latest tails once they outweigh the one before."""
    if not (tails := held.tails):
        return held
    start, rows = len(tails) - 1, 0
    small = for_device(call.stream, **_SMALL_TAIL) // tails[0].rows.width
    for at in reversed(range(len(tails))):
        own = tails[at].rows.count
        if rows >= (_FAN_IN - 1) * own or rows + own <= small:
            start = at
        rows += own
    latest = tails[start:]
    if len(latest) == 1 and latest[0].structure_bytes:
        return held
    whole = joined(call, [part.rows for part in latest], spare=True)
    tail = tail_over(call, whole, held.catalog.count)
    if any(part.removed is not None for part in latest):
        removed = [
            np.zeros(part.rows.count, bool) if part.removed is None else part.removed
            for part in latest
        ]
        tail = exact_without(tail, np.concatenate(removed))
    return replace(held, tails=(*tails[:start], tail))


def tail_over(call: CallContext, rows: StoredRows, total: int) -> ExactSegment:
    """Rows from the host are brought to the device if they fit, and else streamed by searches.

    The next search quantizes them, so that many additions cost one pass. The index holds `total`.
    """
    size = quantized_bytes(call.stream, rows.count, rows.width, rows.metric)
    if not isinstance(rows.values, Array) and fits(call, 2 * (size + rows.values.nbytes)):
        rows = replace(rows, values=call.stream.upload(rows.values), room=None)
    if not isinstance(rows.values, Array) or not fits(call, size):
        return Segment.over(rows, None, 0)
    each = quantize.first_bytes_per_row(call.stream, rows.width, rows.metric)
    tail = ExactSegment.over(rows, None, rows.count * each)
    return replace(tail, due=True, share=max(rows.count / total, _LEAST_SHARE))
