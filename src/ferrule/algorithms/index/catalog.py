"""What an index knows of its rows besides their vectors: numbers, ids and kept columns.

All of it is held by place: a row's position among those that the index stores. A place equals the
row's number until removed rows are dropped.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from ferrule.algorithms.index.rows import NAME
from ferrule.core.kept import NOTHING_KEPT, Columns, Kept
from ferrule.core.results import Ids, SomeIds
from ferrule.errors import InputError
from ferrule.ops.common.arrays import RowNumbers
from ferrule.ops.common.best.combine import renumbered
from ferrule.tables import Source, take
from ferrule.tables.columns import find
from ferrule.tables.nested import Path, paths
from ferrule.tables.parts import MemoryPart
from ferrule.tables.selection import Selection


def packed(columns: Columns) -> pa.Buffer:
    """An Arrow IPC stream. It shares no memory with the columns, whatever their types."""
    table, sink = pa.Table.from_arrays([*columns.values()], [*columns]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def owned(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A copy, because a source's column may be a view of the caller's table."""
    return pa.ipc.open_stream(packed({"": column})).read_all().column(0)


@dataclass(frozen=True)
class Catalog:
    """`count` places. The first have the rising `numbers`, and the rest their place + `shift`.

    Filters test the `kept` columns. Results show them too, except where a text file spelled a
    column's values in its own way, which `written` then has.
    """

    count: int
    ids: pa.ChunkedArray | None = None
    id_name: str | None = None
    kept: Columns = field(default_factory=dict)
    written: Columns = field(default_factory=dict)
    numbers: RowNumbers = field(default_factory=lambda: np.empty(0, np.int64))
    shift: int = 0

    name, textual = NAME, False

    @classmethod
    def of(
        cls, source: Source, count: int, id_name: str | None, keep: tuple[str, ...]
    ) -> "Catalog":
        """A copy of these columns of a source."""
        ids = source.ids() if source.id_name or id_name is None else source.column(id_name)
        kept, written = {}, {}
        for name, shown in source.kept(keep).items():
            kept[name] = owned(source.column(name))
            if shown.type != kept[name].type:
                written[name] = owned(shown)
        return cls(count, None if ids is None else owned(ids), id_name, kept, written)

    @property
    def given(self) -> int:
        """How many row numbers have been given out."""
        return self.count + self.shift

    @cached_property
    def all_numbers(self) -> RowNumbers:
        return renumbered(np.arange(self.count), self.numbers, self.shift)

    def places_of(self, rows: RowNumbers) -> RowNumbers:
        """The places of row numbers that were given out, or -1 for rows that were dropped."""
        listed, places = len(self.numbers), rows - self.shift
        if (early := places < listed).any():
            found = self.numbers.searchsorted(rows[early])
            held = listed and self.numbers.take(found, mode="clip") == rows[early]
            places[early] = np.where(held, found, -1)
        return places

    @property
    def source(self) -> Source:
        """For a filter, which asks a source only for its name and its columns."""
        return cast(Source, self)

    def filter_columns(self) -> list[str]:
        if not self._testable:
            raise InputError(
                "where: this index keeps no columns to test. Pass a boolean mask with one entry "
                "for each of its rows, or build it with vectors(..., keep=[...]) or --keep."
            )
        return [*self._testable, *self._paths]

    def column(self, name: str) -> pa.ChunkedArray:
        if (name := find(name, self.filter_columns(), NAME)) in self._testable:
            return self._testable[name]
        if "values" not in (memo := self.filter_memo(name)):
            path = self._paths[name]
            part = MemoryPart(pa.table({path.column: self._testable[path.column]}), NAME)
            chunks = [one for (one,) in Selection(part, [name]).read(max(self.count, 1))]
            memo["values"] = pa.chunked_array(chunks, None if chunks else path.kind)
        return memo["values"]

    @cached_property
    def _paths(self) -> dict[str, Path]:
        """The fields inside the columns."""
        return paths(pa.schema((name, one.type) for name, one in self._testable.items()))

    def filter_memo(self, name: str) -> dict[str, Any]:
        return self._memos.setdefault(name, {})

    @cached_property
    def _memos(self) -> dict[str, dict[str, Any]]:
        return {}

    @cached_property
    def _testable(self) -> Columns:
        return self.kept if self.ids is None else {self.id_name or "id": self.ids, **self.kept}

    def labels(self, queries: Source) -> Ids:
        """What a result's table says of these rows and of their queries."""
        ids, kept = self.ids, NOTHING_KEPT
        if self.shift and ids is not None:
            ids = SomeIds(self.all_numbers, ids)
        if self.kept or queries.keep:
            kept = Kept(query=queries.kept(), neighbor={**self.kept, **self.written})
            kept.places = self.places_of if self.shift else None
        return Ids(queries.ids(), ids, kept)

    def mapped(self, change: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> Self:
        def each(columns: Columns) -> Mapping[str, pa.ChunkedArray]:
            return {name: change(column) for name, column in columns.items()}

        ids = None if self.ids is None else change(self.ids)
        return replace(self, ids=ids, kept=each(self.kept), written=each(self.written))

    def only(self, places: RowNumbers) -> Self:
        """Drops every other place. The rows keep their numbers."""
        shift = self.given - len(places)
        numbers = renumbered(places if shift else places[:0], self.numbers, self.shift)
        columns = self.mapped(lambda column: take(column, places))
        return replace(columns, count=len(places), numbers=numbers, shift=shift)
