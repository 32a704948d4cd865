"""Ranges of a Parquet source that another process can read, knowing only their own files."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.files.parquet import ParquetPart
from ferrule.tables.parts import Part, Typing
from ferrule.tables.source import Source
from ferrule.tables.table import TableSource
from ferrule.tables.wording import reading


class _Window(Part):
    """Rows `start` to `stop` of a file. It pickles without the file's footer."""

    reads_fields = True

    def __init__(self, whole: ParquetPart, start: int, stop: int) -> None:
        self.name, self.schema, self._location = whole.name, whole.schema, whole.location
        self.origin = whole.location
        self._start, self._stamp = start, whole.fingerprint
        edges = whole.groups()
        inner = edges[bisect_right(edges, start) : bisect_left(edges, stop)]
        self._groups = [edge - start for edge in (start, *inner, stop)]

    @cached_property
    def _file(self) -> ParquetPart:
        if self._location.is_local and not os.path.exists(self._location.path):
            raise InputError(
                f"A worker cannot find {self.name}. Every worker must see the files under the "
                "same path as the client: put them on a shared file system."
            )
        with reading(self.name):
            file = ParquetPart(self._location)
        if file.fingerprint != self._stamp:
            raise InputError(
                f"{self.name} on a worker is not the file that the client opened. "
                "Is another program writing to it?"
            )
        return file

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        return self._file.read(columns, self._start + start, self._start + stop, step)


class Excerpt(TableSource):
    """Some rows of a source, numbered from 0, and read as the whole source reads them."""

    def __init__(self, whole: TableSource, start: int, stop: int, types: pa.Schema) -> None:
        self.name, self.width, self.dtype = whole.name, whole.width, whole.dtype
        self.skip_invalid, self.columns_used = whole.skip_invalid, whole.columns_used
        self._id, self._partitions, self._types = whole._id, whole._partitions, types
        self.remote = whole.remote
        self._all_names = whole._names
        self._bare, self._spill, self._loaded = False, None, {}
        starts, originals = whole._starts, {}
        first = min(bisect_right(starts, start), len(whole._parts)) - 1
        for index in range(first, max(bisect_left(starts, stop), first + 1)):
            part, low, high = whole._parts[index], starts[index], starts[index + 1]
            assert isinstance(part, ParquetPart)
            originals[_Window(part, max(start, low) - low, min(stop, high) - low)] = part
        self._parts = list(originals)
        self._positions = {window: whole._positions[part] for window, part in originals.items()}
        spelling: dict[Part, list[str]] = {
            window: whole._layout.spelling[part] for window, part in originals.items()
        }
        self._layout = replace(whole._layout, spelling=spelling)

    @property
    def _names(self) -> list[str]:
        return self._all_names

    def _schema(self, wanted: Sequence[str], typing: Typing = "values") -> pa.Schema:
        return pa.schema([self._types.field(name) for name in wanted])


def is_parquet(source: Source) -> bool:
    return isinstance(source, TableSource) and all(
        isinstance(part, ParquetPart) for part in source._parts
    )


def excerpts(source: Source, edges: Sequence[int], columns: Sequence[str]) -> list[Excerpt]:
    """The rows between consecutive `edges`. Each can give its ids and these `columns`."""
    assert isinstance(source, TableSource)
    wanted = [*columns] if source._id is None else [*columns, source._id]
    types = source._schema(list(dict.fromkeys(wanted)))  # It takes all files to know them.
    return [Excerpt(source, start, stop, types) for start, stop in pairwise(edges)]
