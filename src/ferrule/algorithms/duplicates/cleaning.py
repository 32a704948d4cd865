"""Writes a source without its redundant rows, as one file or as one for each of its own."""

import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask
from ferrule.tables import Location, Outputs, Source, Writer, take
from ferrule.tables.stores import locate
from ferrule.tables.writers.writer import writes_cells

_COMPRESSED = (".gz", ".bz2", ".zst", ".xz", ".lz4")
# An input of any other format is written as Parquet.
_SAME_FORMAT = (
    ".parquet", ".pq", ".arrow", ".feather", ".ipc", ".csv", ".tsv", ".jsonl", ".ndjson", ".json",
    ".npy",
)  # fmt: skip


class _File(NamedTuple):
    location: Location
    rows: int


def _name_for(inner: str) -> str:
    path = PurePosixPath(inner)
    path = path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path
    return str(path) if path.suffix.lower() in _SAME_FORMAT else f"{path}.parquet"


class Cleaning:
    """Opens its first file at once, so that a wrong path is refused before the search.

    `open_table` makes a writer among the `outputs`.
    """

    def __init__(
        self,
        source: Source,
        path: str | os.PathLike[str],
        outputs: Outputs,
        open_table: Callable[[Location], Writer],
    ) -> None:
        self._source, self._outputs, self._open_table = source, outputs, open_table
        self._in_folder_names: set[str] = set()
        target = locate(path, "write")
        if os.fspath(path).endswith(("/", os.sep)):
            self._files = self._in_folder(target)
        elif not target.suffix and (os.path.isdir(target.path) or not os.path.exists(target.path)):
            raise InputError(
                f"Cannot write {target.name}: name a file, whose extension picks the format, or "
                "end the path with / for a file for each input file. A Path drops that slash."
            )
        else:
            self._files = [_File(target, source.count_rows())]
        self._first = open_table(self._files[0].location)

    def _in_folder(self, folder: Location) -> list[_File]:
        """The inputs keep their names, and the folders that tell them apart."""
        if not (inputs := self._source.rows_by_file()):
            raise InputError(
                f"Cannot write a file for each input file into {folder.name}: "
                f"{self._source.name} is not read from files. Name one file."
            )
        paths = [file.path.replace(os.sep, "/").rstrip("/") for file, _ in inputs]
        paths = [posixpath.normpath(path) for path in paths]
        common = posixpath.commonpath([posixpath.dirname(path) for path in paths])
        names = [_name_for(path[len(common) :].lstrip("/")) for path in paths]
        # Readers refuse a partition column that is in both the folder's name and the file.
        keys = ({part.partition("=")[0] for part in name.split("/")[:-1]} for name in names)
        self._in_folder_names = set.intersection(*keys) & set(self._source.partition_columns)
        files = [_File(folder / name, rows) for name, (_, rows) in zip(names, inputs, strict=True)]
        self._outputs.folder(folder)
        parents = {parent for name in names for parent in PurePosixPath(name).parents[:-1]}
        for parent in sorted(parents):
            self._outputs.folder(folder / str(parent))
        return files

    def _batches(self) -> Iterator[pa.RecordBatch]:
        as_text = all(writes_cells(file.location.path) for file in self._files)
        for batch in self._source.table_batches(as_text):
            yield batch.drop_columns(list(self._in_folder_names))

    def write(self, keep: Mask) -> None:
        """All columns, types intact, of the rows to `keep`."""
        batches, start = self._batches(), 0
        batch = next(batches)
        for index, (location, rows) in enumerate(self._files):
            writer, stop = self._open_table(location) if index else self._first, start + rows
            while True:
                staying = np.flatnonzero(keep[start : min(stop, start + len(batch))])
                columns = [take(column, staying) for column in batch.columns]
                writer.write(pa.RecordBatch.from_arrays(columns, schema=batch.schema))
                used = min(stop - start, len(batch))
                batch, start = batch.slice(used), start + used
                if start == stop:
                    break
                batch = next(batches)
            writer.close()
        for _ in batches:  # a source checks at its end that its files have not changed
            pass
