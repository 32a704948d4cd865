"""Other libraries' datasets as parts, through their Arrow interfaces. None of them is imported."""

import contextlib
import copy
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from ferrule.errors import FerruleError, InputError
from ferrule.tables.location import Location
from ferrule.tables.notices import warn
from ferrule.tables.parts import Part, Spill, StreamPart, overlapping, window
from ferrule.tables.prefetch import each
from ferrule.tables.stores import locate, on_filesystem
from ferrule.tables.wording import names, printable, reading

# The batches of one group, with these columns, of about this many rows each.
Scan = Callable[[int, list[str], int], Iterable[pa.RecordBatch]]

_GROUP_ROWS = 1 << 14  # Of a dataset that can be read from any row.
_SERIAL = {"use_threads": False, "batch_readahead": 0, "fragment_readahead": 0}


@contextlib.contextmanager
def calling(name: str) -> Iterator[None]:
    """As `reading`, around a library whose errors have types of their own."""
    with reading(name):
        try:
            yield
        except (FerruleError, MemoryError, OSError, Warning, pa.ArrowException):
            raise
        except Exception as error:
            raise OSError(f"{type(error).__name__}: {error}") from error


class ScannedPart(Part):
    def __init__(
        self,
        name: str,
        schema: pa.Schema,
        counts: Iterable[int],
        scan: Scan,
        origin: Location | None = None,
    ) -> None:
        self.name, self.schema, self.origin, self._scan = name, schema, origin, scan
        self._groups = list(accumulate(counts, initial=0))

    def read(
        self, columns: Sequence[str], start: int, stop: int, step: int
    ) -> Iterator[pa.RecordBatch]:
        for index in overlapping(self._groups, start, stop):
            row, end = self._groups[index : index + 2]
            with calling(self.name):
                for batch in self._scan(index, list(dict.fromkeys(columns)), step):
                    if row + batch.num_rows > end:
                        break
                    yield from window(batch.select(columns), row, start, stop, step)
                    row += batch.num_rows
                    if row >= stop:
                        return
            if row != end:
                raise InputError(
                    f"{self.name} no longer has the {self._groups[-1]:,} rows that it had at "
                    "first. Is another program writing to it?"
                )


def _is(data: Any, module: str, kind: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def parts_of(data: Any, name: str, spill: Spill) -> list[Part] | None:
    """None if `data` is no dataset that is known here."""
    if _is(data, "lance", "LanceDataset"):  # It passes for a pyarrow dataset too.
        return [_lance(data, name)]
    if _is(data, "pyarrow.dataset", "Dataset"):
        return dataset_parts(data, name)
    if _is(data, "pyarrow.parquet", "ParquetFile"):
        return [_parquet_file(data, name)]
    if _is(data, "datasets", "Dataset") or _is(data, "datasets.arrow_dataset", "Column"):
        return [_hugging_face(data, name)]
    if _is(data, "datasets", "DatasetDict") or _is(data, "datasets", "IterableDatasetDict"):
        raise InputError(
            f"{name.capitalize()} has the splits {names(map(str, data))}. Choose one, as in "
            "dataset['train']."
        )
    if _is(data, "deltalake", "DeltaTable"):
        if (dataset := delta_dataset(data)) is not None:
            return dataset_parts(dataset, name)
        warn(
            f"deltalake reads {name} in no fixed order, so row numbers may differ between runs. "
            "Identify rows with `id` (--id).",
            UserWarning,
        )
        reader = pa.RecordBatchReader.from_stream(data.scan())
        return [_once(reader, reader.schema, name, spill)]
    if _is(data, "pyiceberg.table", "Table"):
        return [_iceberg(data.scan(), name)]
    if _is(data, "pyiceberg.table", "DataScan"):
        return [_iceberg(data, name)]
    if _is(data, "hudi", "HudiTable"):
        return [_once(data.read_stream(), data.get_schema(), name, spill)]
    return None


def batches_of(data: Any) -> Any:
    """Of a dataset that can only be read from start to end; None for anything else."""
    if _is(data, "datasets", "IterableDataset"):
        return iter(data.with_format("arrow").iter(batch_size=1024))
    return iter(data.to_batches()) if _is(data, "pyarrow.dataset", "Scanner") else None


def _once(batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str, spill: Spill) -> Part:
    def read() -> Iterator[pa.RecordBatch]:
        with calling(name):
            yield from (batch.select(schema.names).cast(schema) for batch in batches)

    return StreamPart(read(), schema, name, spill)


def dataset_parts(dataset: Any, name: str) -> list[Part]:
    """A part for each file, so that they are read together and an error names the right one."""
    fragments = []
    if _is(dataset, "pyarrow.dataset", "FileSystemDataset"):
        with contextlib.suppress(ValueError):  # A filtered dataset does not give its fragments.
            fragments = list(dataset.get_fragments())
    if fragments:
        return each(partial(_fragment, dataset.schema), fragments, together=True)

    def scan(_: int, columns: list[str], step: int) -> Any:
        return dataset.to_batches(columns=columns, batch_size=step, **_SERIAL)

    return [ScannedPart(name, dataset.schema, [dataset.count_rows()], scan)]


def _fragment(schema: pa.Schema, fragment: Any) -> Part:
    file = (
        None
        if fragment.filesystem is None
        else on_filesystem(fragment.path, fragment.filesystem, {})
    )
    name = printable(fragment.path)
    with reading(name):
        if file is not None:
            file.verify()
        if hasattr(fragment, "split_by_row_group"):
            pieces = fragment.split_by_row_group()
            counts = [piece.row_groups[0].num_rows for piece in pieces]
        else:
            pieces, counts = [fragment], [fragment.count_rows()]

    def scan(index: int, columns: list[str], step: int) -> Any:
        return pieces[index].to_batches(schema=schema, columns=columns, batch_size=step, **_SERIAL)

    return ScannedPart(name, schema, counts, scan, file)


def delta_dataset(table: Any) -> Any:
    """None if the table has deletion vectors or mapped columns, which a dataset cannot express."""
    from pyarrow import fs

    # Arrow's own local files are quicker than those that deltalake serves through Python.
    local = table.table_uri.startswith("file://") or "://" not in table.table_uri
    root = (
        fs.SubTreeFileSystem(locate(table.table_uri).path, fs.LocalFileSystem()) if local else None
    )
    try:
        return table.to_pyarrow_dataset(filesystem=root)
    except sys.modules["deltalake.exceptions"].DeltaProtocolError:
        if not hasattr(table, "scan"):
            raise
        return None


def _parquet_file(file: Any, name: str) -> Part:
    lock = threading.Lock()  # It has one reader for all threads.

    def scan(index: int, columns: list[str], step: int) -> Iterator[pa.RecordBatch]:
        batches = file.iter_batches(step, [index], columns, use_threads=False)
        while True:
            with lock:
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    counts = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
    return ScannedPart(name, file.schema_arrow, counts, scan)


def _even(rows: int) -> list[int]:
    return [min(_GROUP_ROWS, rows - first) for first in range(0, rows, _GROUP_ROWS)]


def _lance(dataset: Any, name: str) -> Part:
    # A copy of this version: the object itself moves on when rows are deleted through it.
    dataset = copy.copy(dataset)

    def scan(index: int, columns: list[str], step: int) -> Any:
        rows = {"offset": index * _GROUP_ROWS, "limit": _GROUP_ROWS}
        return dataset.to_batches(columns=columns, batch_size=step, scan_in_order=True, **rows)

    return ScannedPart(name, dataset.schema, _even(dataset.count_rows()), scan)


def _hugging_face(dataset: Any, name: str) -> Part:
    path: list[str] = []  # Of one column, through its structs.
    while _is(dataset, "datasets.arrow_dataset", "Column"):
        dataset, path = dataset.source, [dataset.column_name, *path]
    if dataset.format["type"] == "custom":
        raise InputError(
            f"{name.capitalize()} has a transform, which changes its rows only as Python reads "
            "them. Apply it with .map(), or remove it with .with_format(None)."
        )
    dataset = dataset.with_format("arrow")
    for _ in path[1:]:
        dataset = dataset.flatten(max_depth=2)
    if path:
        dataset = dataset.select_columns(".".join(path))
    narrowed = cache(lambda *columns: dataset.select_columns(list(columns)))

    def scan(index: int, columns: list[str], step: int) -> Iterator[pa.RecordBatch]:
        stop = min((index + 1) * _GROUP_ROWS, len(dataset))
        for first in range(index * _GROUP_ROWS, stop, step):
            # Shuffled rows come as a chunk each.
            rows = narrowed(*columns)[first : min(first + step, stop)]
            yield from rows.combine_chunks().to_batches()

    return ScannedPart(name, dataset.data.schema, _even(len(dataset)), scan)


def _iceberg(rows: Any, name: str) -> Part:
    def scan(_: int, columns: list[str], step: int) -> Any:
        return rows.select(*columns).to_arrow_batch_reader()

    schema = rows.projection().as_arrow()
    # Only reading tells how many rows its delete files and a limit leave.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    count = sum(batch.num_rows for batch in scan(0, (flat or schema.names)[:1], 0))
    return ScannedPart(name, schema, [count], scan)
