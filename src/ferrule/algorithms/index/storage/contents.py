"""What a saved index holds: its rows and ids, and the checked sections of its kind."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from ferrule.algorithms.index.rows import (
    MOST_APPROXIMATE_ROWS,
    StoredRows,
    indexing,
    packed_ids,
)
from ferrule.algorithms.index.storage.file_format import IndexFile, Section, write_file
from ferrule.core.context import CallContext
from ferrule.core.sizing import require_memory
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.metrics import Metric
from ferrule.ops.common.validate import validate
from ferrule.runtime import Array, Stream
from ferrule.tables.limits import check_width
from ferrule.tables.wording import printable

_PIECE_BYTES = 64 << 20


def write_index(
    path: str | os.PathLike[str],
    stream: Stream,
    kind: str,
    rows: StoredRows,
    settings: Mapping[str, int],
    arrays: Mapping[str, Array | HostArray],
) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"save takes a path, not a {type(path).__name__}.")
    everything = {"rows": rows.values, **arrays}
    if rows.valid is not None:
        everything["skipped"] = np.flatnonzero(~rows.valid).astype(np.int64)
    if rows.ids is not None:
        everything["ids"] = np.frombuffer(packed_ids(rows.ids), np.uint8)
    sections = {
        name: Section(array.dtype, array.shape, _pieces(stream, array))
        for name, array in everything.items()
    }
    description = {"kind": kind, "metric": rows.metric.label, "columns": rows.columns}
    write_file(path, {**description, "settings": settings}, sections)


def _pieces(stream: Stream, array: Array | HostArray) -> Iterator[HostArray]:
    step = max(1, _PIECE_BYTES * len(array) // max(array.nbytes, 1))
    for start in range(0, len(array), step):
        piece = array[start : start + step]
        yield stream.download(piece) if isinstance(piece, Array) else piece


class Contents(IndexFile):
    """A checksum proves that a file is as it was written. These checks prove that it is sound."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.kind, self.settings = str(self.table.get("kind")), self.table.get("settings")
        label, values = self.table.get("metric"), self.sections.get("rows")
        if not isinstance(label, str) or not isinstance(self.settings, dict):
            raise self.damaged("its metric or its settings are missing")
        if (metric := {metric.label: metric for metric in Metric}.get(label)) is None:
            raise InputError(
                f"Cannot load {self.name}: this ferrule knows no metric {printable(label)}. "
                "Upgrade ferrule, or build the index again."
            )
        if values is None or values.ndim != 2:
            raise self.damaged("it has no matrix of rows")
        self.count, self.width = values.shape
        check_width(self.width, self.name)
        if self.kind != "exact" and self.count > MOST_APPROXIMATE_ROWS:
            raise self.damaged("it has too many rows")
        valid = None
        if "skipped" in self.sections:
            valid = np.ones(self.count, bool)
            valid[self.array("skipped", np.int64, (None,), within=(0, self.count))] = False
        columns = self.table.get("columns")
        if not isinstance(columns, list) or not all(isinstance(name, str) for name in columns):
            raise self.damaged("its columns are not a list of names")
        self.host_rows = StoredRows(values, metric, valid, self._ids(), tuple(columns))

    def _ids(self) -> pa.ChunkedArray | None:
        if "ids" not in self.sections:
            return None
        try:
            # A copy, because results keep their ids for longer than the file may stay as it is.
            saved = pa.py_buffer(self.array("ids", np.uint8, (None,)).copy())
            table = pa.ipc.open_stream(saved).read_all()
            table.validate(full=True)
        except (pa.ArrowException, OSError):
            raise self.damaged("its ids are not an Arrow column") from None
        if table.shape != (self.count, 1):
            raise self.damaged("it does not have one id for each row")
        return table.column(0)

    def setting(self, name: str, least: int, most: int) -> int:
        value = self.table["settings"].get(name)
        if type(value) is not int or not least <= value <= most:
            raise self.damaged(f"{name} is {printable(repr(value))}, not {least} to {most}")
        return value

    def array(
        self,
        name: str,
        dtype: DTypeLike,
        shape: tuple[int | None, ...],
        within: tuple[int, int] | None = None,
    ) -> HostArray:
        """A section of this type and shape (None: any length), finite, and in range(*within)."""
        array = self.sections.get(name)
        if array is None:
            raise self.damaged(f"section {name} is missing")
        fits = all(wanted in (None, n) for wanted, n in zip(shape, array.shape, strict=False))
        if array.dtype != dtype or array.ndim != len(shape) or not fits:
            raise self.damaged(f"section {name} is {array.dtype}{list(array.shape)}")
        if within and array.size and not within[0] <= array.min() <= array.max() < within[1]:
            raise self.damaged(f"section {name} points outside the index")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise self.damaged(f"section {name} holds a NaN or an infinity")
        return array

    def rows(self, call: CallContext, extra: int = 0) -> StoredRows:
        """The rows on the call's device, if they fit beside `extra` bytes. A CPU uses the map."""
        saved = self.host_rows
        loader = saved.loader(call)
        require_memory(call, self.count * (loader.bytes_per_row + 8) + extra, indexing(loader))
        # The loader's own lease on the map would end with this call.
        values = loader.load().values if loader.whole is None else call.stream.borrow(saved.values)
        lengths = None
        for start in range(0, self.count, MOST_APPROXIMATE_ROWS):
            part = values[start : start + MOST_APPROXIMATE_ROWS]
            lengths, invalid = validate(call.stream, part, saved.metric)
            if len(invalid) and (saved.valid is None or saved.valid[start:][invalid].any()):
                raise self.damaged("it holds invalid rows")
        return replace(saved, values=values, lengths=lengths)
