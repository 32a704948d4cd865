"""What every index is: rows, a structure over them, and a device. It never changes once built."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, Self, TypeVar

from numpy.typing import NDArray

from ferrule.algorithms.index.rows import StoredRows
from ferrule.algorithms.index.storage.contents import Contents, write_index
from ferrule.core.context import CallContext
from ferrule.errors import ClosedError
from ferrule.runtime import Array, Device, Stream

Structure = TypeVar("Structure")
Sections = dict[str, Array | NDArray[Any]]


class Index(ABC, Generic[Structure]):
    """A search takes its own reference to `_held`, so threads may search and close at once."""

    _KIND: ClassVar[str]

    def __init__(self, call: CallContext, rows: StoredRows, structure: Structure) -> None:
        call.stream.synchronize()
        self._held: tuple[StoredRows, Structure] | None = rows, structure
        self._device: Device = call.device
        self._shape, self._metric = (rows.count, rows.width), rows.metric
        self._like = rows.outline()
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
