"""`keep=`: columns of the input, carried into a result's table by row number."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa

from ferrule.tables import Source, take
from ferrule.tables.buffers import Values, is_list, to_numpy, view
from ferrule.tables.decoding import extents

Columns = Mapping[str, pa.ChunkedArray]

_WRITTEN_BYTES = 4 << 20  # Of kept cells that are gathered at once for a file.
_CHUNK_BYTES = 1 << 30  # Arrow's offsets are 32 bits wide.


class Sink(Protocol):
    def write(self, table: pa.Table, /, *, wait: bool = False) -> None: ...


class Kept:
    """Each keyword is a result's column of row numbers, and gives the columns that they count in.

    Columns for `row` keep their names. Others are prefixed, as in `neighbor_title`.
    """

    def __init__(self, order: Sequence[str] = (), /, **sides: Columns) -> None:
        names = dict.fromkeys([*order, *(name for columns in sides.values() for name in columns)])
        # For neighbours whose cells do not lie at their row numbers: where they do.
        self.places: Callable[[Values], Values] | None = None
        self._columns = [
            (side, name if side == "row" else f"{side}_{name}", columns[name])
            for name in names
            for side, columns in sides.items()
            if name in columns
        ]

    def beside(self, names: Iterable[str]) -> Iterator[tuple[str, str, pa.ChunkedArray]]:
        """Each column's side, its label in a table that has these `names`, and its values."""
        taken = set(names)
        for side, label, column in self._columns:
            while label in taken:
                label += "_"
            taken.add(label)
            yield side, label, column

    def followed_by(self, other: "Kept") -> "Kept":
        if not self._columns or not other._columns:
            return self if self._columns else other
        both, own = Kept(), {label for _, label, _ in self._columns}
        both._columns = self._columns + [entry for entry in other._columns if entry[1] not in own]
        both.places = other.places
        return both

    def add_to(self, table: pa.Table) -> pa.Table:
        if not self._columns:
            return table
        return pa.concat_tables(map(self._widened, self._pieces(table, _CHUNK_BYTES)))

    def write(
        self, table: pa.Table, sink: Sink, arranged: Callable[[pa.Table], pa.Table] = lambda t: t
    ) -> None:
        """As `add_to`, a little at a time: a long text is repeated for each line that has it."""
        pieces = self._pieces(table, _WRITTEN_BYTES)
        for piece in pieces:
            sink.write(arranged(self._widened(piece)), wait=len(pieces) > 1)

    def _widened(self, table: pa.Table) -> pa.Table:
        for side, label, column in self.beside(table.column_names):
            table = table.append_column(label, take(column, self._rows(table, side)))
        return table

    def _rows(self, table: pa.Table, side: str) -> Values:
        rows = np.concatenate([np.empty(0, np.int64), *map(to_numpy, table[side].chunks)])
        return self.places(rows) if self.places and side == "neighbor" else rows

    @cached_property
    def _row_bytes(self) -> dict[str, Values]:
        sizes: dict[str, Values] = {}
        for side, _, column in self._columns:
            sizes[side] = sizes.get(side, 0) + _cell_bytes(column)
        return sizes

    def _pieces(self, table: pa.Table, most_bytes: int) -> list[pa.Table]:
        total = sum(column.get_total_buffer_size() for _, _, column in self._columns)
        if total * table.num_rows <= most_bytes or table.num_rows == 1:
            return [table]
        sizes = np.zeros(table.num_rows, np.int64)
        for side, known in self._row_bytes.items():
            sizes += known[self._rows(table, side)]
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // most_bytes)) + 1
        edges = [0, *cuts.tolist(), table.num_rows]
        return [table.slice(start, stop - start) for start, stop in pairwise(edges)]


def _cell_bytes(column: pa.ChunkedArray) -> Values:
    """About: a column's bytes, shared among its cells by their lengths where those differ."""
    kind = column.type
    if is_list(kind):
        lengths = [extents(chunk)[1] for chunk in column.chunks]
    elif kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        offset = np.int32 if kind in (pa.string(), pa.binary()) else np.int64
        lengths = [np.diff(view(c, 1, offset, len(c) + 1)) for c in column.chunks if len(c)]
    else:
        lengths = [np.ones(len(column), np.int64)]
    shares = np.concatenate([np.empty(0, np.int64), *lengths])
    each = column.get_total_buffer_size() / max(int(shares.sum()), 1)
    sizes: Values = np.ceil(shares * each).astype(np.int64)
    return sizes


NOTHING_KEPT = Kept()


def row_columns(source: Source) -> Kept:
    return Kept(row=source.kept()) if source.keep else NOTHING_KEPT


def pair_columns(queries: Source, rows: Source, as_text: bool = False) -> Kept:
    """What both sides of a search keep."""
    if not queries.keep and not rows.keep:
        return NOTHING_KEPT
    of_rows = rows.kept(as_text=as_text)
    return Kept(
        query=of_rows if queries is rows else queries.kept(as_text=as_text), neighbor=of_rows
    )
