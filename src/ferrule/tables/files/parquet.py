"""Parquet files, read a few pages at a time."""

import io
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ferrule.errors import InputError
from ferrule.tables.location import Location
from ferrule.tables.parts import Part, overlapping, window
from ferrule.tables.wording import reading

_LEAST_FETCH, _MOST_FETCH = 256 << 10, 32 << 20


class ParquetPart(Part):
    reads_fields = True

    def __init__(self, location: Location) -> None:
        self.name = location.name
        self.origin = self.location = location
        with location.open(shared=True) as handle:
            file = pq.ParquetFile(handle)
            self.schema = file.schema_arrow
            self._metadata = file.metadata
            size = handle.size()
        groups = [self._metadata.row_group(i) for i in range(self._metadata.num_row_groups)]
        counts = [group.num_rows for group in groups]
        self._groups = list(accumulate(counts, initial=0))
        # Callers allocate by the row count, so it must agree with what else the footer says.
        for group in groups:
            chunk = group.column(0) if group.num_columns and group.num_rows else None
            if group.num_rows < 0 or (
                chunk and (chunk.num_values < group.num_rows or chunk.total_compressed_size > size)
            ):
                raise self._short()

    @cached_property
    def fingerprint(self) -> tuple[int, int]:
        """The same for copies of a file. A footer holds each page's place and statistics."""
        size, footer = self.location.size, self._metadata.serialized_size + 8
        if not self.location.is_local:
            return size, 0  # A store's own version travels with the location.
        with reading(self.name):
            return size, zlib.crc32(self.location.read(footer, size - footer))

    def _short(self) -> InputError:
        return InputError(
            f"{self.name} is damaged: its footer promises {self._groups[-1]:,} rows, which the "
            "file does not hold. Copy or write it again."
        )

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        with reading(self.name):
            try:
                for batch in self._read(self._metadata, columns, start, stop, step):
                    yield batch
                    start += batch.num_rows
            except pa.ArrowInvalid as error:
                # pyarrow 25 fails on a null row of a fixed-size list, but not on one of a list.
                if "Expected all lists to be of size" not in str(error):
                    raise
                yield from self._read(self._without_arrow_types(), columns, start, stop, step)

    def _without_arrow_types(self) -> pq.FileMetaData:
        footer = io.BytesIO()
        self._metadata.write_metadata_file(footer)
        hidden = footer.getvalue().replace(b"ARROW:schema", b"ARROW:hidden")
        return pq.read_metadata(pa.BufferReader(hidden))

    def _read(
        self, metadata: pq.FileMetaData, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        groups, wanted = overlapping(self._groups, start, stop), list(dict.fromkeys(columns))
        if not groups:
            return
        row, flat = self._groups[groups[0]], set(wanted) <= set(self.schema.names)
        with self.location.open(shared=True) as handle:
            for run, fetching in self._runs(groups, wanted, step):
                file = pq.ParquetFile(handle, metadata=metadata, **fetching)
                for batch in file.iter_batches(step, run, wanted, use_threads=False):
                    yield from window(
                        batch.select(columns) if flat else batch, row, start, stop, step
                    )
                    row += batch.num_rows
                    if row >= stop:
                        return
        raise self._short()

    def _runs(
        self, groups: list[int], columns: list[str], step: int
    ) -> Iterator[tuple[list[int], dict[str, Any]]]:
        """The groups to read together, and how. A store is asked for about 8 steps at a time."""
        if self.location.is_local:
            # Without a buffer size, pyarrow holds a row group's whole column, compressed.
            yield groups, {"buffer_size": 1 << 20, "pre_buffer": False}
            return
        schema, wanted = self._metadata.schema, set(columns)
        paths = [schema.column(index).path.split(".") for index in range(len(schema))]
        leaves = [
            i for i, path in enumerate(paths) if wanted & set(accumulate(path, "{}.{}".format))
        ]
        run: list[int] = []
        held = 0
        for index in groups:
            group = self._metadata.row_group(index)
            size = sum(group.column(leaf).total_compressed_size for leaf in leaves)
            most = min(max(size * 8 * step // group.num_rows, _LEAST_FETCH), _MOST_FETCH)
            if run and held + size > most:
                yield run, {"pre_buffer": True}
                run, held = [], 0
            if size > most:
                buffer = max(most // len(leaves), _LEAST_FETCH // 4)
                yield [index], {"buffer_size": buffer, "pre_buffer": False}
            else:
                run, held = [*run, index], held + size
        if run:
            yield run, {"pre_buffer": True}
