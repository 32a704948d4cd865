"""Output that is a bare matrix: .npy, and neighbours as .ivecs or .ibin ground truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import Values, number_dtype, plain, to_numpy
from ferrule.tables.columns import list_dtype
from ferrule.tables.decoding import decode_columns, decode_lists, extents
from ferrule.tables.parts import KeptBatch, Spill
from ferrule.tables.wording import names
from ferrule.tables.writers.encoder import Encoder

_NEIGHBOUR_COLUMNS = ["query", "rank", "neighbor"]


class NpyEncoder(Encoder):
    """A table's only list column, or else all its columns if they are numbers of one type."""

    def begin(self, schema: pa.Schema) -> None:
        lists = [field for field in schema if list_dtype(field.type) is not None]
        self._wide = len(lists) != 1
        dtypes = {number_dtype(kind) for kind in schema.types}
        dtype = next(iter(dtypes), None) if self._wide else list_dtype(lists[0].type)
        if dtype is None or (self._wide and len(dtypes) > 1):
            raise InputError(
                f"Cannot write {self.options.name}: .npy holds one plain matrix, but this result "
                f"has the columns {names(schema.names)}. Use .parquet or .csv."
            )
        self._dtype: np.dtype[Any] = dtype
        self._columns = schema.names if self._wide else [lists[0].name]
        self._dropped = [name for name in schema.names if not self._wide and name != lists[0].name]
        self._width = len(schema) if self._wide else getattr(lists[0].type, "list_size", 0)
        self._rows = 0
        self._header()

    def _header(self) -> None:
        # NumPy pads the header, so that it keeps its size when the shape is filled in.
        shape = (self._rows, self._width)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self.file, header)

    def write(self, table: pa.Table) -> None:
        name = self.options.name
        for rows in table.select(self._columns).to_batches():
            if rows.num_rows == 0:
                continue
            if self._wide:
                batch = decode_columns(rows.columns, self._columns, self._dtype, 0, name, ".")
            else:
                self._width = self._width or int(extents(plain(rows.column(0)))[1].max()) or 1
                batch = decode_lists(rows.column(0), self._width, self._dtype, 0, name, 0)
            if batch.cause:
                raise InputError(
                    f"Cannot write {name}: row {self._rows + batch.unreadable[0]} {batch.cause}, "
                    "which a plain matrix cannot express. Use .parquet."
                )
            self.file.write(batch.values.data)
            self._rows += rows.num_rows

    def finish(self) -> None:
        self.file.seek(0)
        self._header()

    def notices(self) -> list[str]:
        dropped = getattr(self, "_dropped", None)
        return [f".npy holds only the vectors; left out: {names(dropped)}."] if dropped else []


class _GroundTruth(Encoder):
    """Each query's neighbours by rank, padded with -1. The width is known only at the end."""

    _padded = False

    def begin(self, schema: pa.Schema) -> None:
        if not set(_NEIGHBOUR_COLUMNS) <= set(schema.names):
            raise InputError(
                f"Cannot write {self.options.name}: this format holds only the k neighbours of "
                "each query. Use .parquet or .csv for other results."
            )
        self._spill = Spill()
        self._chunks: list[KeptBatch] = []
        self._k = self._entries = 0
        self._last = -1

    def write(self, table: pa.Table) -> None:
        for batch in table.select(_NEIGHBOUR_COLUMNS).to_batches(1 << 20):
            if batch.num_rows == 0:
                continue
            query, rank, neighbor = map(to_numpy, batch.columns)
            if neighbor.max() >= 2**31:
                raise InputError(
                    f"Cannot write {self.options.name}: row {neighbor.max():,} does not fit the "
                    "format's 32-bit numbers. Use .parquet."
                )
            if query[0] < self._last or (np.diff(query) < 0).any():
                raise InputError(f"Cannot write {self.options.name}: the queries are not in order.")
            self._k, self._last = max(self._k, int(rank.max())), int(query[-1])
            self._entries += batch.num_rows
            self._chunks.append(self._spill.keep(batch))

    def _shape(self) -> tuple[int, int]:
        return max(self._last + 1, self.options.queries or 0), max(self._k, 1)

    def _blocks(self) -> Iterator[Values]:
        rows, k = self._shape()
        self._padded = self._entries < rows * k
        step = max(1, (1 << 20) // k)
        chunks = (list(map(to_numpy, chunk().columns)) for chunk in self._chunks)
        rest = next(chunks, None)
        for first in range(0, rows, step):
            block = np.full((min(step, rows - first), k), -1, "<i4")
            while rest is not None:
                cut = int(np.searchsorted(rest[0], first + step))
                query, rank, neighbor = (column[:cut] for column in rest)
                block[query - first, rank - 1] = neighbor
                if cut < len(rest[0]):
                    rest = [column[cut:] for column in rest]
                    break
                rest = next(chunks, None)
            yield block
        self._spill.close()

    def notices(self) -> list[str]:
        return ["Queries with fewer neighbours are padded with -1."] if self._padded else []


class IvecsEncoder(_GroundTruth):
    def finish(self) -> None:
        for block in self._blocks():
            self.file.write(np.insert(block, 0, block.shape[1], axis=1).data)


class IbinEncoder(_GroundTruth):
    def finish(self) -> None:
        self.file.write(np.array(self._shape(), "<u4").data)
        for block in self._blocks():
            self.file.write(block.data)
