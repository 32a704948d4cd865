"""Parquet files, read a few pages at a time."""

import io
from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from ferrule.errors import InputError
from ferrule.tables.location import Location
from ferrule.tables.parts import Part, overlapping, window
from ferrule.tables.wording import reading


class ParquetPart(Part):
    def __init__(self, location: Location) -> None:
        self.name = location.name
        self.origin = self.location = location
        with location.open() as handle:
            file = pq.ParquetFile(handle)
            self.schema = file.schema_arrow
            self._metadata = file.metadata
            self.size = size = handle.size()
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
        groups = overlapping(self._groups, start, stop)
        if not groups:
            return
        with self.location.open() as handle:
            # Without a buffer size, pyarrow holds a row group's whole column, compressed.
            file = pq.ParquetFile(handle, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
            wanted = list(dict.fromkeys(columns))
            row = self._groups[groups[0]]
            for batch in file.iter_batches(step, groups, wanted, use_threads=False):
                yield from window(batch.select(columns), row, start, stop, step)
                row += batch.num_rows
                if row >= stop:
                    return
        raise self._short()
