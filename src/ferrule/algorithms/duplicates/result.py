"""What `duplicates` returns."""

import os
import weakref
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from ferrule.algorithms.duplicates.cleaning import Cleaning
from ferrule.algorithms.duplicates.grouping import Grouped
from ferrule.algorithms.exact.pairs import Found
from ferrule.core.kept import Kept
from ferrule.core.results import RowShaped, SomeIds, ids_at, table_of
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, Mask, RowNumbers
from ferrule.tables import Location, Outputs, Source, take
from ferrule.tables.buffers import flags, to_numpy
from ferrule.tables.notices import warn

IdColumn: TypeAlias = "pa.ChunkedArray | SomeIds | None"


def _with_nulls(values: HostArray, present: Mask) -> pa.Array:
    buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _ids_where(ids: IdColumn, rows: RowNumbers, present: Mask) -> pa.ChunkedArray | None:
    if ids is None:
        return None
    return take(ids_at(ids, rows[present]), _with_nulls(present.cumsum() - 1, present))


def in_column_order(table: pa.Table) -> pa.Table:
    """Programs may count on where kept columns stand, so `duplicate_of_id` follows them."""
    return table.select(sorted(table.column_names, key=lambda name: name == "duplicate_of_id"))


class Duplicates(RowShaped):
    """One line for each row that has a duplicate, in row order."""

    _rows: int | None = None  # of the data; a pickle of an earlier version does not say
    _source: Source | None = None
    _against: tuple[Location, ...] = ()  # files that `clean` must not replace either

    def __init__(self, table: pa.Table, groups: int | None, source: Source, rows: int) -> None:
        """`groups` counts them, and is None for matches in another source."""
        self._table, self._groups, self._rows = in_column_order(table), groups, rows
        self._dropped = sum(len(chunk) - int(flags(chunk).sum()) for chunk in table["keep"].chunks)
        if source.resident is None:  # a tensor is not kept from being freed
            self._source = source.hold()
            weakref.finalize(self, source.close)

    def to_arrow(self) -> pa.Table:
        return self._table

    @property
    def keep(self) -> Mask:
        """A boolean for every row of the data: false for those that the table drops."""
        if self._rows is None:
            raise InputError(
                "These duplicates were pickled by an earlier version, which did not record how "
                "many rows the data has. Use the columns `row` and `keep` of to_arrow()."
            )
        keep = np.ones(self._rows, bool)
        for batch in self._table.select(["row", "keep"]).to_batches():
            keep[to_numpy(batch.column(0))] = flags(batch.column(1))
        return keep

    def clean(self, path: str | os.PathLike[str]) -> None:
        """Writes the data without the dropped rows. FOLDER/ gets a file for each input file."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path is a {type(path).__name__}, but must be a path or a URL.")
        if self._source is None:
            raise InputError(
                "These duplicates do not hold their data, because they were unpickled or it is on "
                "a device. Select its rows with `keep`."
            )
        writers = []
        with Outputs([*self._source.files, *self._against]) as outputs:

            def open_table(location: Any) -> Any:
                writers.append(outputs.table(location))
                return writers[-1]

            Cleaning(self._source, path, outputs, open_table).write(self.keep)
        for notice in dict.fromkeys(notice for writer in writers for notice in writer.notices):
            warn(notice.replace("; --raw writes text unchanged", ""), UserWarning)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_source", "_against")}

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        groups = "with a match" if self._groups is None else f"in {self._groups:,} groups"
        return f"<Duplicates: {len(self):,} rows {groups}, {self._dropped:,} to drop>"


def result_of_groups(
    grouped: Grouped, ids: IdColumn, kept: Kept, source: Source, count: int
) -> Duplicates:
    rows, groups, sizes, keep, matches, distances = grouped
    columns = {
        "row": rows,
        "group_row": groups,
        "size": sizes,
        "keep": keep,
        "duplicate_of": _with_nulls(matches, ~keep),
        "similarity": _with_nulls(1 - distances, ~keep),
        "id": None if ids is None else ids_at(ids, rows),
        "duplicate_of_id": _ids_where(ids, matches, ~keep),
    }
    table = kept.add_to(table_of(columns))
    return Duplicates(table, int(np.count_nonzero(groups == rows)), source, count)


def result_of_matches(
    found: Found,
    ids: IdColumn,
    other: Source,
    kept: Kept,
    source: Source,
    count: int,
) -> Duplicates:
    other_ids = other.ids()
    columns = {
        "row": found.query,
        "keep": np.zeros(len(found.query), bool),
        "duplicate_of": found.neighbor,
        "similarity": 1 - found.value,
        "id": None if ids is None else ids_at(ids, found.query),
        "duplicate_of_id": None if other_ids is None else ids_at(other_ids, found.neighbor),
    }
    result = Duplicates(kept.add_to(table_of(columns)), None, source, count)
    result._against = other.files
    return result
