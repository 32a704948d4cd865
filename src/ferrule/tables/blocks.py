"""A source as consecutive blocks of rows, each of which is a source that counts from 0."""

from collections.abc import Iterator

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.source import Batch, Source


class Block(Source):
    def __init__(self, whole: Source, batches: list[Batch]) -> None:
        self.name, self.width, self.dtype = whole.name, whole.width, whole.dtype
        self.skip_invalid, self.textual = whole.skip_invalid, whole.textual
        self.columns_used, self.first_row = whole.columns_used, batches[0].start
        self._whole, self._batches = whole, batches

    def count_rows(self) -> int:
        return self._batches[-1].start + len(self._batches[-1].values) - self.first_row

    def batches(self, max_bytes: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        if self._span(start, stop) != (0, self.count_rows()):
            start, stop = (self.first_row + row for row in self._span(start, stop))
            batches = self._whole.batches(max_bytes, start, stop)
        else:
            batches = iter(self._batches)
        for batch in batches:
            yield Batch(batch.start - self.first_row, batch.values, batch.unreadable, batch.cause)

    def ids(self) -> pa.ChunkedArray | None:
        ids = self._whole.ids()
        return None if ids is None else ids.slice(self.first_row, self.count_rows())

    def column(self, name: str) -> pa.ChunkedArray:
        return self._whole.column(name).slice(self.first_row, self.count_rows())

    def verbatim(self, name: str, as_text: bool = False) -> pa.ChunkedArray:
        return self._whole.verbatim(name, as_text).slice(self.first_row, self.count_rows())

    def filter_columns(self) -> list[str]:
        return self._whole.filter_columns()

    def invalid_row(self, row: int, cause: str) -> InputError:
        return self._whole.invalid_row(self.first_row + row, cause)


def blocks(source: Source, rows: int) -> Iterator[Source]:
    """Of `rows` to 1.25 times as many, in one pass. A source that has no more is its only block."""
    if source.count_rows() <= rows:
        yield source
        return
    held: list[Batch] = []
    for batch in source.batches(max(1, rows // 4) * source.width * source.dtype.itemsize):
        held.append(batch)
        if batch.start + len(batch.values) - held[0].start >= rows:
            yield Block(source, held)
            held = []
    if held:
        yield Block(source, held)
