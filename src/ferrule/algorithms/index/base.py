"""What every index is: a device, and a snapshot of its rows that a change replaces."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace as replaced
from typing import Any, ClassVar, Self

import numpy as np

from ferrule.algorithms.index import changes, columns, stand_ins
from ferrule.algorithms.index.catalog import Catalog
from ferrule.algorithms.index.masked import scan_passing
from ferrule.algorithms.index.recall_tuning import checked_recall
from ferrule.algorithms.index.segment import Pending, Segment, Structure
from ferrule.algorithms.index.snapshot import Answerer, Outline, Snapshot
from ferrule.algorithms.index.storage.contents import Contents
from ferrule.algorithms.index.storage.saving import Sections, write_index
from ferrule.algorithms.index.tunings import EXACT
from ferrule.core.arguments import whole_number
from ferrule.core.context import CallContext, Memory
from ferrule.core.filters import Comparison
from ferrule.core.progress import Progress, silent
from ferrule.core.results import Neighbors, Tuning
from ferrule.errors import ClosedError, InputError
from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.runtime import Device, Stream
from ferrule.tables import Location, Source, Vectors, open_source, take, vectors


class Index(ABC, changes.Upkeep[Structure]):
    """A search takes its own reference to `_held`, so threads may search, change and close."""

    _KIND: ClassVar[str]

    def __init__(self, call: CallContext, held: Snapshot[Structure]) -> None:
        self._device: Device = call.device
        self._metric, self._limit = held.main.rows.metric, call.limit
        self._changing = threading.RLock()
        self._inputs: tuple[Location, ...] = ()  # the files that `save` must not replace
        self._held: Snapshot[Structure] | None = None
        self._publish(call, held)

    @classmethod
    def _built(cls, call: CallContext, main: Segment[Structure], **settings: int) -> Self:
        source, count = call.sources[0], main.rows.count
        catalog = Catalog.of(source, count, source.id_name, source.keep)
        return cls(call, Snapshot(main, catalog, settings, count))

    @classmethod
    def _loaded(cls, call: CallContext, contents: Contents) -> Self:
        main, catalog = cls._restore(call, contents), contents.catalog
        added = [] if contents.added is None else [contents.tail(call)]
        tails = tuple(changes.tail_over(call, rows, catalog.count) for rows in added)
        held = Snapshot(main, catalog, contents.build_settings, contents.built, tails)
        held = replaced(held, numbers=changes.numbers(call, catalog))
        index = cls(call, held)
        if contents.removed is not None:
            held = index._removed(call, held, contents.removed)
        held.main.tunings = contents.tunings(call.device.kind)
        index._publish(call, held)
        return index

    @abstractmethod
    def _export(self, stream: Stream, main: Segment[Structure]) -> tuple[dict[str, int], Sections]:
        """The settings and arrays to save beside the rows, in a form that suits any device."""

    @classmethod
    @abstractmethod
    def _restore(cls, call: CallContext, contents: Contents) -> Segment[Structure]:
        """The main segment in a file. Whatever a kernel uses as an offset must be checked here."""

    def _publish(self, call: CallContext, held: Snapshot[Structure]) -> None:
        call.stream.synchronize()  # so that a failure shows while the index is as it was
        self._outline, self._length = Outline(held.main.rows), held.catalog.count - held.removed
        self._spare_memory = (
            None if self._limit is None else max(self._limit - held.device_bytes, 1)
        )
        self._inputs = (*self._inputs, *(file for one in call.sources for file in one.files))
        self._held = held

    def _open(self, operation: str) -> Snapshot[Structure]:
        held = self._held
        if held is None:
            raise ClosedError(f"{operation}: this index is closed. Build or load it again.")
        return held

    def _call(self, *inputs: Any, progress: Progress = False) -> CallContext:
        home, memory = self._device, self._spare_memory
        return CallContext(*inputs, home=home, like=self._outline, memory=memory, progress=progress)

    def _run_search(
        self,
        answer: Answerer[Structure],
        queries: Any,
        k: int,
        where: Any,
        exclude: Any,
        memory: Memory,
        may_scan: bool = True,
        **computing: Any,
    ) -> Neighbors:
        """Calls `answer(queries, segment, k, ids, fast)`, and again without `fast` if that fails.

        The fast path only queues work, so that the call is cleaned up while the device is busy.
        It cannot deal with an invalid query, very many ties or too few rows found. Unless it
        `may_scan`, only `answer` decides whether to search exactly.
        """
        held = self._open("search")
        computing["memory"] = memory = self._spare_memory if memory is None else memory
        fast = exclude is None and memory is None
        while True:
            with CallContext(queries, home=self._device, like=self._outline, **computing) as call:
                asked, fast = held.main.rows.queries(call), fast and call.stream.budget is None
                found: Neighbors | Pending | None = None
                if fast and may_scan and where is not None and call.report is silent:
                    found = scan_passing(held, asked, k, where)
                if found is None:
                    found = held.answer(answer, asked, k, where, exclude, fast and where is None)
            if (result := found() if callable(found) else found) is not None:
                return result
            fast = False

    def add(self, data: Any, *, replace: bool = False, progress: Progress = False) -> range:
        """Appends rows, with their ids and kept columns, and returns their row numbers.

        `replace` first removes the rows that have the same ids. If it fails, nothing has changed.
        """
        with self._changing:
            before = self._open("add")
            if replace:
                columns.with_ids(before.catalog, [], "add(replace=True)")
            with (
                self._open_new(data, before) as source,
                self._call(source, progress=progress) as call,
            ):
                held, first = self._added(call, before), before.catalog.count
                if replace and held is not before and held.catalog.ids is not None:
                    # A row that was skipped has nothing to put in an older one's place.
                    new_ids = take(held.catalog.ids[first:], held.tails[-1].rows.valid_rows())
                    older = columns.with_ids(held.catalog, new_ids, "add")
                    older[first:] = False
                    held = self._removed(call, held, older)
                self._publish(call, self._tidied(call, held))
        return range(before.catalog.given, held.catalog.given)

    def _open_new(self, data: Any, held: Snapshot[Structure]) -> Source:
        """What the caller does not name is looked for under the names that the index knows."""
        known: Mapping[str, Any] = {"column": held.main.rows.columns, "id": held.catalog.id_name}
        spec = data if isinstance(data, Vectors) else Vectors(data)
        unsaid = {name: at for name, at in known.items() if at and getattr(spec, name) is None}
        tries = [unsaid, {"id": unsaid.get("id")}, {"column": unsaid.get("column")}]
        for names in tries if unsaid and not isinstance(data, Source) else ():
            try:
                return open_source(vectors(spec, **names), like=self._outline)
            except InputError:
                continue
        return open_source(data, like=self._outline)

    def remove(
        self, *, ids: Any = None, rows: Any = None, where: Any = None, progress: Progress = False
    ) -> int:
        """Removes the rows with these `ids`, with these numbers, or that pass `where`.

        Give exactly one of the three. Returns how many rows went. The others keep their numbers.
        """
        if (ids is not None) + (rows is not None) + (where is not None) != 1:
            raise InputError("remove: give exactly one of ids, rows and where.")
        with self._changing:
            before = self._open("remove")
            if ids is not None:
                places = columns.with_ids(before.catalog, ids, "remove")
            elif rows is not None:
                places = _with_numbers(before.catalog, rows)
            else:
                places = _passing(before, where)
            with self._call(progress=progress) as call:
                held = self._removed(call, before, places)
                if held.removed > before.removed:
                    self._publish(call, self._tidied(call, held))
        return held.removed - before.removed

    def calibrate(
        self, queries: Any, k: int = 10, *, recall: float = 0.95, progress: Progress = False
    ) -> Tuning:
        """Tunes `recall=` on these queries. `save` keeps the tuning and a sample of them."""
        k, recall = whole_number(k, "k"), checked_recall(recall)
        with self._changing:
            main = self._open("calibrate").main
            with self._call(queries, progress=progress) as call:
                asked = main.rows.queries(call)
                sample = stand_ins.calibration_queries(asked, self._metric)
                return self._calibrate_on(call, sample, main, k, recall)

    def _calibrate_on(
        self, call: CallContext, queries: HostArray, main: Segment[Structure], k: int, recall: float
    ) -> Tuning:
        return EXACT

    @property
    def metric(self) -> str:
        return self._metric.label

    @property
    def width(self) -> int:
        return self._outline.width

    @property
    def device_bytes(self) -> int:
        """The memory that the index holds on its device between searches."""
        held = self._held
        return 0 if held is None else held.device_bytes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file, whole or not at all, that `ferrule.load` reads on any device."""
        held = self._open("save")
        with self._device.stream() as stream:
            structure = self._export(stream, held.main)
            write_index(path, stream, self._KIND, held, *structure, self._inputs)

    def close(self) -> None:
        """Frees the index's memory, once searches and changes that are under way have finished."""
        with self._changing:
            self._held = None

    def _details(self, structure: Structure) -> list[str]:
        """What `repr` says of the structure."""
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> Any:
        raise TypeError("An index cannot be pickled. Use index.save(path) and ferrule.load(path).")

    def __repr__(self) -> str:
        held, state = self._held, ["closed"]
        if held is not None:
            state = [*self._details(held.main.structure), f"on {self._device.name}"]
        size = f"{len(self):,} rows x {self.width}"
        return f"<{type(self).__name__}: {size}, {', '.join([self.metric, *state])}>"


def _passing(held: Snapshot[Any], where: Any) -> Mask:
    chosen = held.filter(where)
    for test in chosen.conditions:
        if isinstance(test, Comparison) and test.names_query:  # as a constant, != would take all
            raise InputError(
                f"remove: {test.text!r} compares with a query, but there is none here. "
                "Give the value itself, in quotes if it really begins with 'query.'."
            )
    places = chosen.passing(held.catalog.source, held.catalog.count)
    if places is None:
        raise InputError("remove: `where` holds no test. Give one, or a boolean mask.")
    return places


def _with_numbers(catalog: Catalog, rows: Any) -> Mask:
    """The places of the rows with these numbers."""
    try:
        listed = isinstance(rows, set | frozenset) or hasattr(rows, "__next__")
        numbers = np.ma.compressed(list(rows) if listed else rows)
    except (TypeError, ValueError):
        numbers = np.array([None])
    if numbers.size and numbers.dtype.kind not in "iu":
        raise InputError(
            f"remove: `rows` holds {numbers.dtype} values, but takes row numbers. "
            "Pass a boolean mask as `where`, and ids as `ids`."
        )
    if len(unknown := numbers[(numbers < 0) | (numbers >= catalog.given)]):
        raise InputError(
            f"remove: there is no row {unknown[0]}: the index has given out "
            f"{catalog.given:,} row numbers, from 0."
        )
    places, chosen = catalog.places_of(numbers.astype(np.int64)), np.zeros(catalog.count, bool)
    chosen[places[places >= 0]] = True
    return chosen
