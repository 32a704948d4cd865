"""Matrices from sources that are not laid out as one: strided, chunked, or column by column."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ferrule.errors import InputError
from ferrule.protocols import arrow, arrow_layout, cudf, dlpack
from ferrule.protocols.view import is_bfloat16
from ferrule.runtime.array import Array
from ferrule.runtime.interop import checks
from ferrule.runtime.interop.borrowing import borrow_tensor, refusal
from ferrule.runtime.interop.columns import ColumnPiece, Intake, not_finite
from ferrule.runtime.interop.gather import gather, restrided
from ferrule.runtime.layout import DType, element_type, matrix_axes
from ferrule.runtime.stream import Stream, state_of
from ferrule.runtime.transfer import host_values

# Columns are collected in bands, so that a row-major target is written a cache line at a time.
_BAND = 32


class _Placed(NamedTuple):
    piece: ColumnPiece
    top: int
    left: int


class _Table(NamedTuple):
    """Pieces that tile a matrix. `flat` says that the source was a single vector."""

    pieces: list[_Placed]
    rows: int
    width: int
    flat: bool


def pack(
    source: object,
    *,
    stream: Stream,
    order: Literal["C", "F"] = "C",
    dtype: DTypeLike | None = None,
) -> Array:
    """A private matrix of finite values, in row-major ("C") or column-major ("F") order.

    `source` is a list column, a table, a list or dict of columns, or a matrix with any strides,
    on the host or on the stream's device. This blocks until the values are checked.
    """
    if not isinstance(stream, Stream):
        raise InputError(f"pack needs a ferrule.Stream as stream=, not {type(stream).__name__}.")
    if order not in ("C", "F"):
        raise InputError(f"pack takes order='C' or order='F', not {order!r}.")
    element = None if dtype is None else element_type(dtype)
    state_of(stream).scheduler.check(state_of(stream).timeline)
    try:
        with Intake(stream, copies=True) as intake:
            if isinstance(source, list | tuple | Mapping):
                table = _read_columns(intake, source)
            else:
                shared = cudf.without_copy(source) if stream.device.kind == "cuda" else source
                table = _read(intake, shared, _tensor(stream, shared))
            matrix = _assemble(intake, table, order, element)
            _refuse_not_finite(stream, matrix, table)
            return intake.keep(matrix)
    except InputError as error:
        raise refusal("pack", source, error) from error.__cause__


def device_matrix(
    source: Any, *, stream: Stream, column: str | Sequence[str] | None = None
) -> Array:
    """The vectors of `source` as a contiguous matrix: a view if possible, or else a copy.

    A vector is one row. NaN and infinity are left for the caller to find.
    """
    try:
        tensor = _tensor(stream, source)
        if tensor is not None and tensor.contiguous and tensor.ndim == 2:
            return tensor
        with Intake(stream, copies=True) as intake:
            table = _read(intake, source, tensor, column, guess=True)
            (first, _, _), *others = table.pieces
            if not others and first.starts is None and first.values.contiguous:
                matrix = intake.keep(first.values)
            else:
                matrix = intake.keep(_assemble(intake, table, "C", None))
        shape = (1, table.rows) if table.flat else (table.rows, table.width)
        return matrix if matrix.shape == shape else matrix.reshape(shape)
    except InputError as error:
        raise refusal("read vectors from", source, error) from error.__cause__


def first_columns(matrix: Array, count: int, *, stream: Stream) -> Array:
    """A contiguous copy of the first values of each row."""
    target = stream.empty((len(matrix), count), matrix.dtype)
    with contextlib.closing(_block(matrix, 0, 0, target.shape)) as block:
        gather(stream, target, block)
    return target


def _tensor(stream: Stream, source: Any) -> Array | None:
    """As `borrow_tensor`, for a caller that only reads and may copy."""
    if getattr(source, "requires_grad", False) is True:
        source = source.detach()
    on_gpu = stream.device.kind == "cuda"
    if isinstance(source, np.ndarray):
        source = host_values(source, "pack")
        if on_gpu or not source.flags.aligned:
            return stream.upload(source)
    elif on_gpu and _is_host_tensor(source):
        return stream.upload(dlpack.read_host(source))
    return borrow_tensor(stream, source)


def _is_host_tensor(source: Any) -> bool:
    if getattr(source, "is_cuda", False) is True or isinstance(source, Array):
        return False  # Asking PyTorch for its DLPack device takes far longer.
    offers = hasattr(source, "__dlpack_device__") and not arrow.offers_array(source)
    return offers and dlpack.place_of(source).on_host


def _read(
    intake: Intake,
    source: object,
    tensor: Array | None,
    column: str | Sequence[str] | None = None,
    guess: bool = False,
) -> _Table:
    if tensor is not None:
        intake.arrays.append(tensor)
        if tensor.ndim > 2 and guess and len(axes := matrix_axes(tensor.shape)) == 2:
            shape, strides = (tuple(of[a] for a in axes) for of in (tensor.shape, tensor.strides))
            intake.arrays.append(tensor := restrided(tensor, shape, strides))
        chunks, is_table = [[ColumnPiece(tensor, tensor.shape)]], False
    else:
        readers = intake.open(source)
        is_table = readers[0].root.format == "+s"
        if is_table and guess and column is None:
            column = arrow_layout.guess_columns(readers[0].root)
        chunks = [reader.pieces(column) for reader in readers]
    placed: list[_Placed] = []
    rows, width = 0, None
    for pieces in chunks:
        left = 0
        for piece in pieces:
            if len(piece.shape) not in (1, 2):
                raise InputError(f"found shape {piece.shape}, expected a matrix; reshape it")
            placed.append(_Placed(piece, rows, left))
            left += piece.shape[1] if len(piece.shape) == 2 else 1
        if width not in (None, left):
            raise InputError(
                f"found {left} values in row {rows}, expected a fixed width of {width}, "
                "as in row 0; pad or drop that row"
            )
        rows, width = rows + pieces[0].shape[0], left
    return _Table(placed, rows, width or 0, not is_table and len(chunks[0][0].shape) == 1)


def _read_columns(intake: Intake, columns: Sequence[Any] | Mapping[Any, Any]) -> _Table:
    named = dict(columns) if isinstance(columns, Mapping) else dict(enumerate(columns))
    if not named:
        raise InputError("found no columns, expected at least one")
    placed: list[_Placed] = []
    rows = None
    for left, (name, source) in enumerate(named.items()):
        try:
            shared = cudf.without_copy(source)
            column = _read(intake, shared, _tensor(intake.stream, shared))
            if not column.flat:
                raise InputError("found a matrix, expected a column of numbers")
            if rows not in (None, column.rows):
                raise InputError(f"found {column.rows} rows, expected {rows}, as in the first")
        except InputError as error:
            raise InputError(f"in column {name!r}, {error}") from error.__cause__
        rows = column.rows
        label = name if isinstance(name, str) else None
        placed += [
            _Placed(piece._replace(name=label), top, left) for piece, top, _ in column.pieces
        ]
    return _Table(placed, rows or 0, len(named), False)


def _element_type(table: _Table, asked: DType | None) -> DType:
    found = {placed.piece.values.dtype for placed in table.pieces}
    if asked is None:
        if len(found) > 1:  # NumPy knows no common type for bfloat16 and most others.
            found = {np.dtype(np.float32) if is_bfloat16(dtype) else dtype for dtype in found}
        return element_type(np.result_type(*found))
    for dtype in found:
        if asked.kind in "iu" and not (dtype.kind in "iu" and np.can_cast(dtype, asked)):
            raise InputError(
                f"found {dtype} values, expected ones that dtype={asked} holds exactly; "
                "ask for a floating-point or a wider type"
            )
    return asked


def _assemble(intake: Intake, table: _Table, order: str, dtype: DType | None) -> Array:
    stream, rows, width = intake.stream, table.rows, table.width
    dtype = _element_type(table, dtype)

    def allocate(columns: int, order: str) -> Array:
        intake.arrays.append(array := stream.empty((rows, columns), dtype))
        if order == "C":
            return array
        steps = dtype.itemsize, rows * dtype.itemsize
        intake.arrays.append(array := restrided(array, (rows, columns), steps))
        return array

    matrix = allocate(width, order)
    band = min(_BAND, width // 4)  # The scratch space is at most a quarter of the result.
    if order == "F" or band < 2 or len(table.pieces[0].piece.shape) == 2:
        for placed in table.pieces:
            _fill(stream, matrix, *placed)
        return matrix
    scratch = allocate(band, "F")
    bands: dict[int, list[_Placed]] = {}
    for placed in table.pieces:
        bands.setdefault(placed.left // band * band, []).append(placed)
    for first, members in bands.items():
        for piece, top, left in members:
            _fill(stream, scratch, piece, top, left - first)
        shape = rows, min(band, width - first)
        gather(stream, _block(matrix, 0, first, shape), _block(scratch, 0, 0, shape))
    return matrix


def _fill(stream: Stream, matrix: Array, piece: ColumnPiece, top: int, left: int) -> None:
    values, shape = piece.values, piece.shape
    if len(shape) == 1:
        shape = (*shape, 1)
        values = restrided(values, shape, (*values.strides, values.dtype.itemsize))
    gather(stream, _block(matrix, top, left, shape), values, piece.starts)


def _block(matrix: Array, top: int, left: int, shape: tuple[int, ...]) -> Array:
    down, across = matrix.strides
    return restrided(matrix, shape, matrix.strides, top * down + left * across)


def _refuse_not_finite(stream: Stream, matrix: Array, table: _Table) -> None:
    invalid = checks.first_not_finite(
        stream, restrided(matrix, (matrix.size,), (matrix.dtype.itemsize,))
    )
    if invalid is None:
        return
    row, column = (
        divmod(invalid, table.width) if matrix.contiguous else divmod(invalid, table.rows)[::-1]
    )
    names = {left: p.name for p, _, left in table.pieces if p.name and len(p.shape) == 1}
    error = not_finite(row, names.get(column, column))
    if any(placed.piece.values.dtype is not matrix.dtype for placed in table.pieces):
        raise InputError(f"after converting to {matrix.dtype}, {error}")
    raise error
