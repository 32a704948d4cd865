"""A source made of parts with columns: any file, and any table or frame."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from ferrule.driver.host import usable_cores
from ferrule.errors import InputError
from ferrule.tables.buffers import Values, is_list, plain, take
from ferrule.tables.columns import find, matches
from ferrule.tables.decoding import decode_lists, extents
from ferrule.tables.layout import has_rows, lay_out
from ferrule.tables.limits import BATCH_BYTES, READ_AHEAD
from ferrule.tables.location import Location
from ferrule.tables.nested import paths
from ferrule.tables.parts import Part, RawRows, Spill, Typing, common_type
from ferrule.tables.prefetch import REQUESTS, Producer, in_any_order, in_order
from ferrule.tables.selection import Selection, spellings
from ferrule.tables.source import Batch, Source
from ferrule.tables.spec import Vectors
from ferrule.tables.wording import quoted, reading

_COLUMN_STEP = 1 << 18
_FETCHES = 8  # From a store at once: as many as pyarrow has threads for them.
_MOST_THREADS = 16  # Together they decode faster than one thread can upload.


class TableSource(Source):
    def __init__(
        self,
        parts: Sequence[Part],
        spec: Vectors,
        name: str,
        *,
        files: Sequence[Location] = (),
        partitions: Mapping[str, pa.Array] | None = None,
        spill: Spill | None = None,
    ) -> None:
        """`partitions` are columns with one value for each part."""
        self.name = name
        self.files = tuple(dict.fromkeys([*files, *(p.origin for p in parts if p.origin)]))
        self.remote = any(not file.is_local for file in self.files)
        self._spill = spill
        self._positions = {part: index for index, part in enumerate(parts)}
        self._parts = [part for part in parts if has_rows(part)] or [parts[0]]
        self.textual = any(part.textual for part in self._parts)
        self._bare = all(part.bare for part in self._parts)
        stored = {name for part in self._parts for name in part.schema.names}
        self._partitions = {k: v for k, v in (partitions or {}).items() if k not in stored}
        self.partition_columns = tuple(self._partitions)
        labels = {None if spec.column else part.label for part in self._parts}
        id = labels.pop() if spec.id is None and len(labels) == 1 else spec.id
        self.id_name = self._id = None if id is None else self._find(id)
        if self._id is not None and self._id not in self._partitions and self._names:
            for part in self._parts:
                find(self._id, spellings(self._id, part) or part.schema.names, part.name)
        self._layout = lay_out(self._parts, spec, self._id, name)
        self.width, self.dtype = self._layout.width, self._layout.dtype
        self.any_width = not self._layout.columns
        self.columns_used = () if self._bare and not spec.column else self._layout.used
        self._loaded: dict[tuple[str, Typing], pa.ChunkedArray] = {}

    @property
    def _names(self) -> list[str]:
        """The columns seen so far. A JSON file can add more until its last row."""
        names = self._parts[0].schema.names
        known = set(names)
        for part in self._parts[1:]:
            names += [n for n in part.schema.names if n not in known and not matches(n, names)]
            known.update(part.schema.names)
        return [*names, *self._partitions]

    @property
    def _paths(self) -> list[str]:
        return list(dict.fromkeys(name for part in self._parts for name in paths(part.schema)))

    @cached_property
    def _starts(self) -> list[int]:
        """The row number at which each part begins, and then the number of rows."""
        return list(accumulate((part.groups()[-1] for part in self._parts), initial=0))

    @property
    def rows(self) -> int | None:
        return self.count_rows() if all(part.counted for part in self._parts) else None

    def count_rows(self) -> int:
        return self._starts[-1]

    def boundaries(self) -> list[int]:
        parts = zip(self._parts, self._starts, strict=False)
        found = {0} | {first + row for part, first in parts for row in part.groups()}
        return sorted(found - {self.count_rows()}) or [0]

    def rows_by_file(self) -> list[tuple[Location, int]]:
        runs = groupby(self._positions, lambda part: part.origin or part.owner)
        return [(file, sum(p.groups()[-1] for p in parts)) for file, parts in runs if file]

    def align(self, columns: Sequence[str]) -> None:
        self._layout = self._layout.in_order(columns, self.name)
        if self._layout.wide:
            self.columns_used = self._layout.used

    @cached_property
    def matrix(self) -> Values | None:
        if len(self._parts) > 1 or self._layout.wide or self._layout.narrowed is not None:
            return None
        part = self._parts[0]
        columns = self._layout.spelling[part]
        whole = self.width == self._layout.length and set(columns) <= set(part.schema.names)
        if not part.borrowed or len(part.groups()) != 2 or not whole:
            return None
        array = plain(next(part.scan(columns, self.count_rows())).column(0))
        if not is_list(array.type) or array.values.type != pa.from_numpy_dtype(self.dtype):
            return None
        starts, lengths = extents(array)
        dense = (lengths == self.width).all() and (np.diff(starts) == self.width).all()
        if not dense or array.values.slice(starts[0], len(array) * self.width).null_count:
            return None
        return decode_lists(array, self.width, self.dtype, 0, self.name, 0).values

    @property
    def raw(self) -> RawRows | None:
        whole = len(self._parts) == 1 and self.width == self._layout.length
        return self._parts[0].raw if whole else None

    def batches(self, max_bytes: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        start, stop = self._span(start, stop)
        if self._parts[0].borrowed:
            return self._decode(0, start, stop, self._step(max_bytes))
        step = self._step(min(max_bytes, BATCH_BYTES))
        spans = list(self._spans(start, stop, self._step(BATCH_BYTES)))
        producers = self._producers(spans, step)
        if not spans or (len(spans) == 1 and stop - start <= step):
            return (batch for produce in producers for batch in produce())
        # A lane helps only if it has room for its whole span while earlier ones are handed out.
        ahead = self._step(min(READ_AHEAD, 64 * max_bytes))
        longest = max(last - first for _, first, last in spans)
        lanes = max(1, min(ahead // longest, _FETCHES if self.remote else max(2, usable_cores())))
        depth = longest // step + 2 if lanes > 1 else 4
        return in_order(producers, lanes, depth)

    def unordered_batches(self, max_bytes: int) -> Iterator[Batch]:
        spans = list(self._spans(0, self.count_rows(), self._step(BATCH_BYTES)))
        if self._parts[0].borrowed or len(spans) < 2:
            return self.batches(max_bytes)
        step = self._step(min(max_bytes, BATCH_BYTES // 2))
        producers = self._producers(spans, step)
        threads = min(usable_cores(), _MOST_THREADS)
        if self.remote:  # Threads mostly wait, each with 8 steps of the file and their rows.
            held = 16 * min(max_bytes, BATCH_BYTES // 4)
            threads = max(1, min(_FETCHES, min(READ_AHEAD, 64 * max_bytes) // held))
        return in_any_order(producers, threads)

    def _spans(self, start: int, stop: int, least: int) -> Iterator[tuple[int, int, int]]:
        """Runs of whole groups, `least` rows or more where possible: (part, from, to)."""
        for index, part in enumerate(self._parts):
            first = max(start - self._starts[index], 0)
            end = min(stop, self._starts[index + 1]) - self._starts[index]
            for edge in part.groups() if first < end else ():
                if edge >= end:
                    yield index, first, end
                    break
                if edge - first >= least:
                    yield index, first, edge
                    first = edge

    def _producers(self, spans: list[tuple[int, int, int]], step: int) -> list[Producer[Batch]]:
        """Whichever finishes the last span of a file checks that the file has not changed."""
        counts = Counter(index for index, _, _ in spans)
        left = {index: iter(range(count - 1, -1, -1)) for index, count in counts.items()}
        return [partial(self._decode, *span, step, left[span[0]]) for span in spans]

    def _decode(
        self, index: int, first: int, stop: int, step: int, left: Iterator[int] | None = None
    ) -> Iterator[Batch]:
        part = self._parts[index]
        selection = self._layout.selection(part)
        with reading(part.name):
            for batch in part.read(selection.stored, first, stop, step):
                row = self._starts[index] + first
                if part.origin and first + batch.num_rows == stop and not (left and next(left)):
                    part.origin.verify()
                yield self._layout.batch(part, selection.pick(batch, first), row, first)
                first += batch.num_rows

    def _find(self, name: str) -> str:
        if self._bare and not matches(name, list(self._partitions)):
            Source.column(self, name)
        if not matches(name, self._names) and not matches(name, self._paths):
            self.count_rows()
        names = self._names
        if not names and not self.count_rows():
            return name  # A file such as `[]` has any column.
        return find(name, names if matches(name, names) else [*names, *self._paths], self.name)

    def _stored(self, part: Part, wanted: Sequence[str]) -> dict[str, str]:
        """What a part calls those of the columns that it has."""
        known = set(part.schema.names)
        found = {name: [name] if name in known else spellings(name, part) for name in wanted}
        return {name: spelled[0] for name, spelled in found.items() if spelled}

    def _schema(self, wanted: Sequence[str], typing: Typing = "values") -> pa.Schema:
        how = dict.fromkeys(wanted, typing)
        if typing == "faithful":  # Dimensions stay numbers, however they were written.
            how |= dict.fromkeys(self._layout.columns, "values")
        if self._id is not None and typing != "text":
            how[self._id] = "id"
        kinds = {name: pa.null() for name in wanted}
        for part in self._parts:
            stored = self._stored(part, wanted)
            found = Selection(part, list(stored.values())).types([how[name] for name in stored])
            for name, kind in zip(stored, found, strict=True):
                if (common := common_type(kinds[name], kind)) is None:
                    raise InputError(
                        f"{part.name}: column {quoted(name)} is {kind}, but {kinds[name]} in "
                        "earlier files. Give it one type in all files."
                    )
                kinds[name] = common
        kinds |= {name: values.type for name, values in self._partitions.items() if name in kinds}
        return pa.schema(kinds.items())

    @cached_property
    def schema(self) -> pa.Schema | None:
        self.count_rows()
        return None if self._bare and not self._partitions else self._schema(self._names)

    def _read(self, schema: pa.Schema, step: int) -> Iterator[pa.RecordBatch]:
        producers = [partial(self._read_part, part, schema, step) for part in self._parts]
        if self.remote and len(producers) > 1:  # A whole table takes more room than one column.
            return in_order(producers, REQUESTS if len(schema) == 1 else 2, 2)
        return (batch for produce in producers for batch in produce())

    def _read_part(self, part: Part, schema: pa.Schema, step: int) -> Iterator[pa.RecordBatch]:
        stored = self._stored(part, schema.names)
        with reading(part.name):
            rows = part.groups()[-1]
            if not stored:
                arrays = [self._absent(part, field, rows) for field in schema]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)
                return
            for columns in Selection(part, list(stored.values())).read(step):
                found = dict(zip(stored, columns, strict=True))
                arrays = [
                    part.convert(found[field.name], field.type)
                    if field.name in stored
                    else self._absent(part, field, len(columns[0]))
                    for field in schema
                ]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)
            if part.origin is not None:
                part.origin.verify()

    def _absent(self, part: Part, field: pa.Field, rows: int) -> pa.Array:
        if field.name not in self._partitions:
            return pa.nulls(rows, field.type)
        return take(self._partitions[field.name], np.full(rows, self._positions[part]))

    def ids(self) -> pa.ChunkedArray | None:
        return None if self._id is None else self.column(self._id)

    def column(self, name: str) -> pa.ChunkedArray:
        return self._column(name, "values")

    def verbatim(self, name: str, as_text: bool = False) -> pa.ChunkedArray:
        return self._column(name, self._for_output(as_text))

    def _for_output(self, as_text: bool) -> Typing:
        if not any(part.textual for part in self._parts):
            return "values"
        return "text" if as_text else "faithful"

    def _column(self, name: str, typing: Typing) -> pa.ChunkedArray:
        name = self._find(name)
        if (name, typing) not in self._loaded:
            schema = self._schema([name], typing)
            # A table in memory keeps its chunks, so that a filter need not join them again.
            step = max(self.count_rows(), 1) if self._parts[0].borrowed else _COLUMN_STEP
            chunks = (batch.column(0) for batch in self._read(schema, step))
            if self._spill is not None or not self._parts[0].borrowed:
                # A copy, because a view would keep the vectors that were read with it in memory.
                chunks = (pa.concat_arrays([chunk]) for chunk in chunks)
            self._loaded[name, typing] = pa.chunked_array(list(chunks), schema.types[0])
        return self._loaded[name, typing]

    def filter_columns(self) -> list[str]:
        if self._bare and not self._partitions:
            return super().filter_columns()
        return [*self._names, *self._paths]

    def table_batches(self, as_text: bool = False) -> Iterator[pa.RecordBatch]:
        for name, count in Counter(self._names).items():
            if count > 1:
                find(name, self._names, self.name)
        self.count_rows()
        schema = self._schema(self._names, self._for_output(as_text))
        lead = self._parts[0].schema
        if lead.names == schema.names:
            schema = schema.with_metadata(lead.metadata or {})
        if self.count_rows() == 0:
            yield pa.RecordBatch.from_arrays([pa.nulls(0, k) for k in schema.types], schema=schema)
        yield from self._read(schema, min(self._step(BATCH_BYTES), _COLUMN_STEP))

    def _place(self, row: int) -> str:
        if len(self._positions) == 1:
            return super()._place(row)
        index = min(bisect_right(self._starts, row), len(self._parts)) - 1
        local = row - self._starts[index]
        return f"{self.name}: row {row} (row {local} of {self._parts[index].name})"

    def _release(self) -> None:
        if self._spill is not None:
            self._spill.close()
