"""Arrow columns as arrays: their buffers leased, and their rows checked on the device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ferrule.driver.host import host_bytes
from ferrule.errors import FerruleError, InputError
from ferrule.protocols import arrow, arrow_layout, cudf
from ferrule.protocols.arrow_layout import Window
from ferrule.protocols.view import StridedView, checked_span
from ferrule.runtime.array import Array
from ferrule.runtime.event import Event, wait_all
from ferrule.runtime.interop import checks
from ferrule.runtime.interop.lease import check_place, cuda_driver, lease
from ferrule.runtime.stream import Stream, state_of


class ColumnPiece(NamedTuple):
    """Rows of one column. With `starts`, `values` is a vector in which they lie scattered."""

    values: Array
    shape: tuple[int, ...]
    starts: Array | None = None
    name: str | None = None


class Intake:
    """The Arrow chunks and arrays that one call opens. Its end closes all that were not kept.

    With `copies`, host memory is uploaded to a GPU instead of being refused.
    """

    def __init__(self, stream: Stream, copies: bool = False) -> None:
        self.stream, self.copies = stream, copies
        self.arrays: list[Array] = []
        self._readers: list[ChunkReader] = []

    def __enter__(self) -> Intake:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        events = [array.close() for array in self.arrays]
        for reader in self._readers:
            reader.let_go()
        if error is not None and events:
            # Release the producer's memory before the caller sees the error.
            with suppress(FerruleError):
                wait_all(filter(None, [*events, self.stream.record()]))
                state_of(self.stream).scheduler.retirement.collect()

    def keep(self, array: Array) -> Array:
        self.arrays.remove(array)
        return array

    def open(self, source: object, limit: int | None = None) -> list[ChunkReader]:
        readers, rows = [], 0
        for chunk in arrow.take(source, limit=limit):
            if not chunk.place.on_host and cudf.is_cudf(source):
                chunk = chunk._replace(root=cudf.with_offsets(chunk.root, source))
            readers.append(ChunkReader(self, chunk, rows))
            rows += chunk.root.length
        self._readers += readers
        return readers

    def borrow(self, source: object) -> Array:
        reader, *others = self.open(source, limit=2)
        if others:
            raise InputError("found several chunks, expected one; ferrule.pack joins them")
        root = reader.root
        if root.format == "+s" and len(root.children) != 1:
            raise InputError(
                f"found {len(root.children)} columns, expected one; borrow a single column, "
                "or join them with ferrule.pack"
            )
        (piece,) = reader.pieces(None)
        if piece.starts is not None:
            raise InputError(
                "found a list view whose rows are not stored one after another, expected a "
                "row-major matrix; ferrule.pack gathers them"
            )
        if len(piece.shape) > 1:
            invalid = checks.first_not_finite(self.stream, piece.values)
            if invalid is not None:
                raise not_finite(*divmod(invalid, math.prod(piece.shape[1:])))
        return self.keep(piece.values)


def not_finite(row: int, column: int | str) -> InputError:
    return InputError(
        f"found NaN or infinity in row {row}, column {column!r}, expected finite values; "
        "fill or drop that row"
    )


class ChunkReader:
    """One chunk. Its producer is released when the reader and all its leases have let go."""

    def __init__(self, intake: Intake, chunk: arrow.ArrowChunk, first_row: int) -> None:
        self._intake, self._stream, self._chunk = intake, intake.stream, chunk
        self._first_row = first_row
        self._holders: set[object] = {self}
        self._arrival: Event | None = None
        self._uploads = False
        self.root = chunk.root

    def pieces(self, column: str | Sequence[str] | None) -> list[ColumnPiece]:
        """The chosen columns of a table, or the one column that this is."""
        self._arrive()
        window = arrow_layout.whole(self.root)
        if self.root.format != "+s":
            return [self._piece(window, None)]
        names = [column] if isinstance(column, str) else column or []
        routes = [arrow_layout.steps_to(self.root, name) for name in names]
        if not all(routes) or all(len(route) == 1 for route in routes):
            routes = [[index] for index in arrow_layout.choose_columns(self.root, column)]
        self._refuse_nulls(window, 1, "")
        pieces = []
        for route in routes:
            part = window
            for index in route:
                if part is not window:
                    self._refuse_nulls(part, 1, f" in column {part.node.name!r}")
                part = arrow_layout.child(part.node, part.first, part.length, index)
            pieces.append(self._piece(part, part.node.name))
        return pieces

    def let_go(self, holder: object = None) -> None:
        self._holders.discard(holder or self)
        if not self._holders:
            self._chunk.claim.release()

    def _arrive(self) -> None:
        state, (root, place, event, _) = state_of(self._stream), self._chunk
        scheduler, driver = state.scheduler, state.scheduler.driver
        on_gpu = driver.kind == "cuda"
        self._uploads = on_gpu and place.on_host and self._intake.copies
        # A stream without chunks does not say which card it is on.
        if not self._uploads and (root.length or place.ordinal >= 0 or place.on_host):
            check_place(scheduler, place)
        if event is None:
            return
        if not on_gpu:
            raise InputError("found memory that waits for a CUDA event; use Device('cuda')")
        theirs = cuda_driver(scheduler).import_event(event)
        self._arrival = scheduler.submit(state.timeline, (), (), (), driver.wait_event, theirs)
        if self._uploads:
            self._arrival.wait()

    def _array(self, view: StridedView) -> Array:
        if self._uploads:
            start, stop = checked_span(view)
            values = host_bytes(start, stop - start).view(view.dtype).reshape(view.shape)
            array = self._stream.upload(values)
        else:
            array = lease(self._stream, view, self._hold(), self._arrival)
        self._intake.arrays.append(array)
        return array

    def _hold(self) -> Callable[[], None]:
        holder = object()
        self._holders.add(holder)
        return lambda: self.let_go(holder)

    def _piece(self, window: Window, name: str | None) -> ColumnPiece:
        where = "" if name is None else f" of column {name!r}"
        shape: tuple[int, ...] = (window.length,)
        while arrow_layout.is_list(window.node):
            node, per_row = window.node, math.prod(shape[1:])
            self._refuse_nulls(window, per_row, where)
            if (width := arrow_layout.fixed_width(node)) is not None:
                start = window.first * width
            elif not window.length:
                start = width = 0
            else:
                offsets, survey = self._survey(window, per_row, where)
                start, width = survey.start, survey.width
                if survey.displaced is not None and width:
                    return self._scattered(node, offsets, (*shape, width), where)
            window = arrow_layout.child(node, start, window.length * width)
            shape = (*shape, width)
        view = arrow_layout.values(window, shape, where)
        self._refuse_nulls(window, math.prod(shape[1:]), where)
        return ColumnPiece(self._array(view), shape, None, name)

    def _survey(self, window: Window, per_row: int, where: str) -> tuple[Array, checks.Survey]:
        bounds = arrow_layout.row_bounds(window)
        offsets, sizes = self._array(bounds[0]), bounds[1] and self._array(bounds[1])
        values = arrow_layout.child(window.node, 0, 0).node.length
        survey = checks.survey_rows(self._stream, offsets, sizes, window.length, values)
        if survey.outside is not None:
            raise InputError(
                f"found offsets in row {self._row(survey.outside, per_row)}{where} that overrun "
                f"the declared length of {values} values; the producer's array is damaged"
            )
        if (row := survey.uneven) is not None:
            if sizes is None:
                length = np.diff(self._stream.download(offsets[row : row + 2]))[0]
            else:
                length = self._stream.download(sizes[row : row + 1])[0]
            raise InputError(
                f"found {length} values in row {self._row(row, per_row)}{where}, expected a fixed "
                f"width of {survey.width}, as in row {self._first_row}; pad or drop that row"
            )
        return offsets, survey

    def _scattered(
        self, node: arrow.Node, starts: Array, shape: tuple[int, ...], where: str
    ) -> ColumnPiece:
        window = arrow_layout.whole(node.children[0])
        view = arrow_layout.values(window, (window.length,), where)
        self._refuse_nulls(window, math.prod(shape[1:]), where, starts, shape)
        return ColumnPiece(self._array(view), shape, starts)

    def _refuse_nulls(
        self,
        window: Window,
        per_row: int,
        where: str,
        starts: Array | None = None,
        shape: tuple[int, ...] = (),
    ) -> None:
        """Among the window's slots, or only those in rows of `shape` that begin at `starts`."""
        # The count covers the whole array, and may be unknown. Only the bitmap knows the window.
        if (bitmap := arrow_layout.validity(window)) is None:
            return
        slots = (
            (window.length, None, 1) if starts is None else (math.prod(shape), starts, shape[-1])
        )
        slot = checks.first_null(self._stream, self._array(bitmap), window.first % 8, *slots)
        if slot is not None:
            raise InputError(
                f"found a null in row {self._row(slot, per_row)}{where}, expected no nulls; "
                "fill or drop them"
            )

    def _row(self, slot: int, per_row: int) -> int:
        return self._first_row + slot // per_row
