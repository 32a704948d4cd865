"""Arrow files (Feather) and Arrow streams, mapped into memory."""

import os
import warnings
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from ferrule.tables.parts import KeptBatch, MemoryPart, Part, Spill, StreamPart, overlapping, window
from ferrule.tables.wording import reading


def _mapped(path: Path) -> pa.Buffer:
    """The buffer keeps the mapping alive, and holds no file descriptor."""
    with pa.memory_map(os.fsencode(path)) as file:
        return file.read_buffer()


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Arrow trusts a file's offsets, and would read out of bounds.
    return batch


class ArrowFilePart(Part):
    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._path = path.absolute()
        self.schema = pa.ipc.open_file(_mapped(path)).schema
        # Only its batches tell a file's rows. Counting them decompresses one column: a cheap one.
        flat = [field.name for field in self.schema if not pa.types.is_nested(field.type)]
        reader = self._reader((flat or self.schema.names)[:1])
        batches = map(reader.get_batch, range(reader.num_record_batches))
        self._groups = list(accumulate(map(_counted, batches), initial=0))

    def _reader(self, columns: Sequence[str]) -> pa.ipc.RecordBatchFileReader:
        wanted = set(columns)
        fields = [index for index, name in enumerate(self.schema.names) if name in wanted]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        return pa.ipc.open_file(_mapped(self._path), options=options)

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        with reading(self.name):
            reader = self._reader(columns)
            for index in overlapping(self._groups, start, stop):
                batch = _checked(reader.get_batch(index)).select(columns)
                yield from window(batch, self._groups[index], start, stop, step)


def _counted(batch: pa.RecordBatch) -> int:
    batch.validate()
    return int(batch.num_rows)


class ArrowStreamPart(StreamPart):
    def __init__(self, path: Path, name: str, spill: Spill) -> None:
        self._data = _mapped(path)
        reader = pa.ipc.open_stream(self._data)
        super().__init__(map(_checked, reader), reader.schema, name, spill)

    def _keep(self, batch: pa.RecordBatch) -> KeptBatch:
        """Batches that are views of the file need no second copy on disk."""
        buffers = [buffer for column in batch.columns for buffer in column.buffers() if buffer]
        if all(0 <= buffer.address - self._data.address < self._data.size for buffer in buffers):
            return lambda: batch
        return super()._keep(batch)


def open_ipc(path: Path, name: str, spill: Spill) -> Part:
    with path.open("rb") as file:
        head = file.read(6)
    if head == b"ARROW1":
        return ArrowFilePart(path, name)
    if not head.startswith(b"FEA1"):
        return ArrowStreamPart(path, name, spill)
    import pyarrow.feather

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That Feather's first version is deprecated.
        table = pyarrow.feather.read_table(pa.BufferReader(_mapped(path)))
    table.validate(full=True)
    part = MemoryPart(table, name)
    part.borrowed = False  # It may be one file of several.
    return part
