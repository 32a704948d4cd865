"""What a saved index holds: its rows and columns, and the checked sections of its kind."""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from ferrule.algorithms.index.catalog import Catalog
from ferrule.algorithms.index.rows import MOST_APPROXIMATE_ROWS, StoredRows, indexing
from ferrule.algorithms.index.storage import calibrations
from ferrule.algorithms.index.storage.file_format import IndexFile
from ferrule.algorithms.index.tunings import Tunings
from ferrule.core.context import CallContext
from ferrule.core.kept import Columns
from ferrule.core.sizing import require_memory
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.ops.common.metrics import Metric, widened
from ferrule.ops.common.validate import validate
from ferrule.tables.limits import check_width
from ferrule.tables.packed import is_byte
from ferrule.tables.wording import printable

_LARGEST_NUMBER = 2**62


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
        added = self.sections.get("added")
        if added is not None and (added.shape[1:] != (self.width,) or not len(added)):
            raise self.damaged("its added rows are not a matrix of its width")
        matrices = [values] if added is None else [values, added]
        if metric.counts_bits and not (
            self.kind == "exact" and all(is_byte(m.dtype) for m in matrices)
        ):
            raise self.damaged(f"its rows or its kind do not suit the {label} metric")
        self.places = self.count + (0 if added is None else len(added))
        if self.kind != "exact" and self.places > MOST_APPROXIMATE_ROWS:
            raise self.damaged("it has too many rows")
        columns = self.table.get("columns")
        if not isinstance(columns, list) or not all(isinstance(name, str) for name in columns):
            raise self.damaged("its columns are not a list of names")
        self.skipped, self.removed = self._flags("skipped"), self._flags("removed")

        def stored(values: HostArray, first: int) -> StoredRows:
            own = None if self.skipped is None else self.skipped[first : first + len(values)]
            valid = ~own if own is not None and own.any() else None
            return StoredRows(values, metric, valid, tuple(columns))

        self.host_rows = stored(values, 0)
        self.added = None if added is None else stored(added, self.count)
        self.built = self.setting("built", 0, self.count) if self.version > 1 else self.count
        self.catalog = self._catalog()
        known = [name for name in ("seed", "lists") if name in self.settings]
        self.build_settings = {name: self.setting(name, 0, None) for name in known}

    def _flags(self, name: str) -> Mask | None:
        if name not in self.sections:
            return None
        flags = np.zeros(self.places, bool)
        flags[self.array(name, np.int64, (None,), within=(0, self.places))] = True
        return flags

    def _catalog(self) -> Catalog:
        ids, kept, written = map(self._columns, ("ids", "kept", "written"))
        id_name = self.table.get("id_column")
        if len(ids) != ("ids" in self.sections) or not isinstance(id_name, str | None):
            raise self.damaged("it does not have one id for each row")
        catalog = Catalog(self.places, next(iter(ids.values()), None), id_name, kept, written)
        if self.version == 1 or not (shift := self.setting("dropped", 0, _LARGEST_NUMBER)):
            return catalog
        numbers = self.array("numbers", np.int64, (None,))
        rising = np.diff(numbers.clip(-1, _LARGEST_NUMBER), prepend=-1, append=len(numbers) + shift)
        if len(numbers) > self.count or (rising <= 0).any():
            raise self.damaged("its row numbers do not rise")
        return replace(catalog, numbers=numbers.copy(), shift=shift)

    def _columns(self, name: str) -> Columns:
        if name not in self.sections:
            return {}
        try:
            # A copy, because results keep their columns for longer than the file may stay as it is.
            saved = pa.py_buffer(self.array(name, np.uint8, (None,)).copy())
            table = pa.ipc.open_stream(saved).read_all()
            table.validate(full=True)
            columns = dict(zip(table.column_names, table.columns, strict=True))
        except (pa.ArrowException, OSError, UnicodeError):
            raise self.damaged(f"section {name} is not an Arrow table") from None
        if table.num_rows != self.places:
            raise self.damaged(f"section {name} does not have one line for each row")
        return columns

    def tunings(self, device: str | None) -> Tunings:
        """Those that hold on this kind of device, or all."""
        tunings = Tunings()
        if (description := self.table.get("calibrations")) is not None:
            try:
                tunings = calibrations.restored(description, device)
            except (KeyError, TypeError, ValueError, OverflowError):
                raise self.damaged("its calibrations cannot be read") from None
        if (queries := self.sections.get("queries")) is not None:
            fitting = len(queries) and queries.shape[1:] == (self.width,)
            if not fitting or not widened(queries, self.host_rows.metric)[1].all():
                raise self.damaged("its queries are not valid ones of its width")
            tunings.queries = queries.copy()
        return tunings

    def setting(self, name: str, least: int, most: int | None) -> int:
        value = self.table["settings"].get(name)
        if type(value) is not int or value < least or (most is not None and value > most):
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
        return self._on_device(call, self.host_rows, extra)

    def tail(self, call: CallContext) -> StoredRows:
        """The added rows, likewise."""
        assert self.added is not None
        return self._on_device(call, self.added, 0)

    def _on_device(self, call: CallContext, saved: StoredRows, extra: int) -> StoredRows:
        loader = saved.loader(call)
        require_memory(call, saved.count * (loader.bytes_per_row + 8) + extra, indexing(loader))
        # The loader's own lease on the map would end with this call.
        values = loader.load().values if loader.whole is None else call.stream.borrow(saved.values)
        lengths = None
        for start in range(0, saved.count, MOST_APPROXIMATE_ROWS):
            part = values[start : start + MOST_APPROXIMATE_ROWS]
            lengths, invalid = validate(call.stream, part, saved.metric)
            if len(invalid) and (saved.valid is None or saved.valid[start:][invalid].any()):
                raise self.damaged("it holds invalid rows")
        return replace(saved, values=values, lengths=lengths)
