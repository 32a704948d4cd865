"""What every index is: rows, a structure over them, and a device. It never changes once built."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from ferrule.algorithms.index.rows import NAME, StoredRows
from ferrule.algorithms.index.storage.contents import Contents, write_index
from ferrule.core.context import CallContext, Memory
from ferrule.core.filters import Filter
from ferrule.core.loader import ChunkLoader
from ferrule.core.results import Ids, Neighbors
from ferrule.errors import ClosedError, InputError
from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.runtime import Array, Device, Stream
from ferrule.tables.matrices import MatrixSource

Structure = TypeVar("Structure")
Sections = dict[str, Array | HostArray]
# An answer that the device is still working on. Called, it waits; None means "search again".
Pending = Callable[[], Neighbors | None]


class Scope(NamedTuple, Generic[Structure]):
    """What one search looks at."""

    rows: StoredRows
    structure: Structure
    mask: Mask | None  # the valid rows that pass the filter; None is all
    passing: int
    filtered: bool


class _Outline(MatrixSource):
    """An index as queries and filters see it: it orders named dimensions and gives `[]` a width."""

    def __init__(self, rows: StoredRows) -> None:
        super().__init__(np.empty((0, rows.width), rows.values.dtype), NAME)
        self.columns_used = rows.columns

    def filter_columns(self) -> list[str]:
        raise InputError(
            "where: an index keeps no columns for an expression to test. "
            "Pass a boolean mask with one entry for each of its rows."
        )


class Index(ABC, Generic[Structure]):
    """A search takes its own reference to `_held`, so threads may search and close at once."""

    _KIND: ClassVar[str]

    def __init__(self, call: CallContext, rows: StoredRows, structure: Structure) -> None:
        call.stream.synchronize()
        self._held: tuple[StoredRows, Structure] | None = rows, structure
        self._device: Device = call.device
        self._shape, self._metric = (rows.count, rows.width), rows.metric
        self._outline = _Outline(rows)
        self._valid_rows = rows.count if rows.valid is None else int(np.count_nonzero(rows.valid))
        self._row_bytes = rows.width * rows.values.dtype.itemsize
        self._spare_memory = None if call.limit is None else call.limit - self.device_bytes

    @abstractmethod
    def _structure_bytes(self, structure: Structure) -> int:
        """The device memory that the structure holds."""

    @abstractmethod
    def _export(self, stream: Stream, structure: Structure) -> tuple[dict[str, int], Sections]:
        """The settings and arrays to save beside the rows, in a form that suits any device."""

    @classmethod
    @abstractmethod
    def _restore(cls, call: CallContext, contents: Contents) -> Self:
        """The index in a file. Whatever a kernel uses as an offset must be checked here."""

    def _open(self, operation: str) -> tuple[StoredRows, Structure]:
        held = self._held
        if held is None:
            raise ClosedError(f"{operation}: this index is closed. Build or load it again.")
        return held

    def _run_search(
        self,
        answer: Callable[[ChunkLoader, Scope[Structure], int, Ids, bool], Neighbors | Pending],
        queries: Any,
        k: int,
        where: Any,
        memory: Memory,
        **computing: Any,
    ) -> Neighbors:
        """Calls `answer(queries, scope, k, ids, fast)`, and again without `fast` if that fails.

        The fast path only queues work, so that the call is cleaned up while the device is busy.
        It cannot deal with an invalid query, very many ties or too few rows found.
        """
        rows, structure = self._open("search")
        computing["memory"] = memory = self._spare_memory if memory is None else memory
        fast = where is None and memory is None
        while True:
            with CallContext(queries, home=self._device, like=self._outline, **computing) as call:
                asked, mask, passing = rows.queries(call), rows.valid, self._valid_rows
                ids = Ids(asked.source.ids(), rows.ids)
                own = None if where is None else Filter.of(where).passing(self._outline, rows.count)
                if own is not None:
                    mask = own if mask is None else own & mask
                    passing = int(np.count_nonzero(mask))
                scope = Scope(rows, structure, mask, passing, own is not None)
                found = answer(asked, scope, k, ids, fast and call.stream.budget is None)
            if (result := found() if callable(found) else found) is not None:
                return result
            fast = False

    @property
    def metric(self) -> str:
        return self._metric.label

    @property
    def width(self) -> int:
        return self._shape[1]

    @property
    def device_bytes(self) -> int:
        """The memory that the index holds on its device between searches."""
        held = self._held
        return 0 if held is None else held[0].device_bytes + self._structure_bytes(held[1])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file, whole or not at all, that `ferrule.load` reads on any device."""
        rows, structure = self._open("save")
        with self._device.stream() as stream:
            write_index(path, stream, self._KIND, rows, *self._export(stream, structure))

    def close(self) -> None:
        """Frees the index's memory, once searches that are under way have finished."""
        self._held = None

    def _details(self, structure: Structure) -> list[str]:
        """What `repr` says of the structure."""
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._shape[0]

    def __reduce__(self) -> Any:
        raise TypeError("An index cannot be pickled. Use index.save(path) and ferrule.load(path).")

    def __repr__(self) -> str:
        held, (rows, width) = self._held, self._shape
        state = ["closed"] if held is None else [*self._details(held[1]), f"on {self._device.name}"]
        return (
            f"<{type(self).__name__}: {rows:,} rows x {width}, {', '.join([self.metric, *state])}>"
        )
