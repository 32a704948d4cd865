"""Arrow files (Feather) and Arrow streams."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import pyarrow as pa

from ferrule.tables.location import Location
from ferrule.tables.parts import KeptBatch, MemoryPart, Part, Spill, StreamPart, overlapping, window
from ferrule.tables.wording import reading


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Arrow trusts a file's offsets, and would read out of bounds.
    return batch


class ArrowFilePart(Part):
    def __init__(self, file: Location) -> None:
        self.name = file.name
        self.origin = self._file = file
        with file.open() as handle:
            self.schema = pa.ipc.open_file(handle).schema
            self._groups = list(accumulate(self._counts(handle), initial=0))

    def _counts(self, handle: pa.NativeFile) -> Iterator[int]:
        """Only its batches tell a file's rows. Counting them reads one column: a cheap one."""
        flat = [field.name for field in self.schema if not pa.types.is_nested(field.type)]
        reader = self._reader(handle, (flat or self.schema.names)[:1])
        return map(_counted, map(reader.get_batch, range(reader.num_record_batches)))

    def _reader(self, handle: pa.NativeFile, columns: Sequence[str]) -> pa.RecordBatchFileReader:
        wanted = set(columns)
        fields = [index for index, name in enumerate(self.schema.names) if name in wanted]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        return pa.ipc.open_file(handle, options=options)

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        with reading(self.name), self._file.open() as handle:
            reader = self._reader(handle, columns)
            for index in overlapping(self._groups, start, stop):
                batch = _checked(reader.get_batch(index)).select(columns)
                yield from window(batch, self._groups[index], start, stop, step)


def _counted(batch: pa.RecordBatch) -> int:
    batch.validate()
    return int(batch.num_rows)


class ArrowStreamPart(StreamPart):
    """A first pass finds the batches. Those of a local file need no second copy on disk."""

    def __init__(self, file: Location, spill: Spill) -> None:
        self._file, self._offset = file, 0
        with file.open() as handle:
            schema = pa.ipc.open_stream(handle).schema
        # A batch with dictionaries cannot be read without the messages before it.
        if file.is_local and not any(map(_has_dictionary, schema.types)):
            self.origin = file
        super().__init__(self._batches(), schema, file.name, spill)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with self._file.stream() as handle:
            reader = pa.ipc.open_stream(handle)
            self._offset = handle.tell()
            for batch in reader:
                yield _checked(batch)
                self._offset = handle.tell()
        self._file.verify()

    def _keep(self, batch: pa.RecordBatch) -> KeptBatch:
        return super()._keep(batch) if self.origin is None else partial(self._again, self._offset)

    def _again(self, offset: int) -> pa.RecordBatch:
        with reading(self.name), self._file.open() as handle:
            handle.seek(offset)
            return _checked(pa.ipc.read_record_batch(pa.ipc.read_message(handle), self.schema))


def _has_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, inner))


def open_ipc(file: Location, spill: Spill) -> Part:
    head, name = file.read(6), file.name
    if head == b"ARROW1":
        return ArrowFilePart(file)
    if not head.startswith(b"FEA1"):
        return ArrowStreamPart(file, spill)
    import pyarrow.feather

    with file.open() as handle, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That Feather's first version is deprecated.
        table = pyarrow.feather.read_table(handle)
    table.validate(full=True)
    part = MemoryPart(table, name)
    part.borrowed = False  # It may be one file of several.
    return part
