"""`exclude=`: pairs of a query and a row that are never returned, by number or by id."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.core.results import Ids, SomeIds
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, RowNumbers
from ferrule.ops.common.pair_filter import Exclusions, PairFilter
from ferrule.ops.exact.filtering.gpu import room_for_exclusions
from ferrule.ops.native import cpu_kernels
from ferrule.runtime import Stream
from ferrule.tables import Source
from ferrule.tables.buffers import is_text, plain, plain_type, take, to_numpy
from ferrule.tables.notices import warn
from ferrule.tables.parts import Part
from ferrule.tables.wording import names, reading

_MOST_NUMBERS = 2**31
_COLUMNS = ("query", "neighbor", "query_id", "neighbor_id")
_FORMS = (
    "Give an n x 2 integer array of query and row numbers, or a table with the columns query and "
    "neighbor, or query_id and neighbor_id."
)


class Blockwise:
    """`exclude` for searches of one block of `queries` after another, from query `first` on."""

    def __init__(self, exclude: Any, queries: Source) -> None:
        self.first, self._exclude, self._queries = 0, exclude, queries
        self._all: Exclusions | None = None

    def pairs(self, count: int, rows: int, ids: Ids) -> Exclusions:
        if self._all is None:
            whole, ids = self._queries.count_rows(), ids._replace(queries=self._queries.ids())
            self._all = excluded_pairs(self._exclude, whole, rows, ids)
        return self._all.of_queries(slice(self.first, self.first + count))


def with_exclusions(
    pairs: PairFilter | None, excluded: Exclusions, queries: int, rows: int
) -> PairFilter | None:
    """The filter that also leaves out these pairs, of so many `queries` and `rows`."""
    return (pairs or PairFilter(queries, rows))._replace(excluded=excluded) if excluded else pairs


def excluded_pairs(
    exclude: Any, queries: int, rows: int, ids: Ids, stream: Stream | None = None
) -> Exclusions:
    """What a caller gave as `exclude`, for so many `queries` and `rows` on that `stream`."""
    if isinstance(exclude, Blockwise):
        return exclude.pairs(queries, rows, ids)
    if max(queries, rows) > _MOST_NUMBERS:
        raise InputError(f"exclude: works for up to {_MOST_NUMBERS:,} queries and rows.")
    listed = _opened(exclude)
    if isinstance(listed, np.ndarray):
        return _from_array(listed, queries, rows, stream)
    if not listed.num_rows:
        return Exclusions(np.empty((0, 2), np.int32))
    listed = listed.rename_columns([*map(_plain, listed.column_names)])
    lines, query = _numbers_in(listed, "query", queries, ids.queries)
    places, row = _numbers_in(listed, "neighbor", rows, ids.rows, lines)
    return Exclusions.of(query[places], row)


def read_pairs(path: str | os.PathLike[str], encoding: str | None = None) -> pa.Table | HostArray:
    """A file or a folder of pairs, as `exclude` takes them."""
    from ferrule.tables.files.lists import read_array, read_columns
    from ferrule.tables.stores import locate

    def choose(part: Part) -> list[str]:
        if not (found := [name for name in part.schema.names if _plain(name) in _COLUMNS]):
            raise InputError(f"exclude: {part.name} has {names(part.schema.names)}. {_FORMS}")
        return found

    if (file := locate(path)).suffix == ".npy":
        return read_array(file)
    if not (tables := read_columns(path, choose, encoding)):
        return np.empty((0, 2), np.int64)
    with reading(file.name):
        return pa.concat_tables(tables, promote_options="permissive")


def _plain(name: str) -> str:
    return name.strip().lower()


def _opened(exclude: Any) -> pa.Table | HostArray:
    if isinstance(exclude, str | os.PathLike):
        exclude = read_pairs(exclude)
    library = type(exclude).__module__.partition(".")[0]
    with reading("exclude"):
        if isinstance(exclude, Mapping) or (library == "pandas" and hasattr(exclude, "columns")):
            from ferrule.tables.frames import from_columns

            return from_columns(dict(exclude.items()))
        if hasattr(exclude, "__arrow_c_stream__") and not hasattr(exclude, "dtype"):
            return pa.table(exclude)
    if hasattr(exclude, "__cuda_array_interface__"):
        raise InputError("exclude: the pairs are on a GPU; copy them to the host first.")
    if np.ma.is_masked(exclude):
        raise InputError(f"exclude: the array holds masked values. {_FORMS}")
    try:
        pairs = np.asarray(list(exclude) if isinstance(exclude, set | frozenset | zip) else exclude)
    except (TypeError, ValueError):
        raise InputError(f"exclude: cannot read this {type(exclude).__name__}. {_FORMS}") from None
    if pairs.ndim and not len(pairs):
        return np.empty((0, 2), np.int64)
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu":
        raise InputError(f"exclude: got {pairs.dtype} values of shape {pairs.shape}. {_FORMS}")
    return pairs


def _from_array(listed: HostArray, queries: int, rows: int, stream: Stream | None) -> Exclusions:
    """In one pass, because no search can begin before it."""
    pairs, narrow = np.ascontiguousarray(listed, np.int64), room_for_exclusions(stream, len(listed))
    if not cpu_kernels().narrow_pairs(pairs, len(pairs), queries, rows, narrow):
        _checked(listed[:, 0], queries, "query")
        _checked(listed[:, 1], rows, "row")
    return Exclusions(narrow)


def _checked(numbers: HostArray, count: int, noun: str) -> RowNumbers:
    wide = numbers.astype(np.int64, copy=False)
    if len(wide) and wide.view(np.uint64).max() >= count:
        line = int(np.argmax(wide.view(np.uint64) >= count))
        raise InputError(
            f"exclude: pair {line} names {noun} {numbers[line]}, but the {noun} numbers are from 0 "
            f"to {count - 1}. For ids, use a table with query_id and neighbor_id."
        )
    return wide


def _numbers_in(
    table: pa.Table, side: str, count: int, ids: Any, lines: RowNumbers | slice = slice(None)
) -> tuple[RowNumbers, RowNumbers]:
    """Places among these `lines`, and the numbers named there. An id may name several, or none."""
    if ids is not None and f"{side}_id" in table.column_names and not _agree(table, side, ids):
        some = isinstance(ids, SomeIds)
        places, found = _with_ids(table, f"{side}_id", ids.values if some else ids, lines)
        return places, ids.rows[found] if some else found
    if side not in table.column_names and f"{side}_id" in table.column_names:
        raise InputError(
            f"exclude: has {side}_id, but the {'queries' if side == 'query' else 'rows'} have no "
            "ids. Name their column with vectors(..., id=) or --id."
        )
    if side not in table.column_names:
        raise InputError(f"exclude: the columns are {names(table.column_names)}. {_FORMS}")
    column = table[side]
    if len(column) and (not pa.types.is_integer(plain_type(column.type)) or column.null_count):
        held = "nulls" if column.null_count else column.type
        raise InputError(f"exclude: column {side!r} holds {held}, not only row numbers. {_FORMS}")
    parts = [to_numpy(plain(chunk)) for chunk in column.chunks if len(chunk)]
    numbers = np.concatenate(parts) if parts else np.empty(0, np.int64)
    numbers = _checked(numbers, count, side.replace("neighbor", "row"))[lines]
    return np.arange(len(numbers)), numbers


def _agree(table: pa.Table, side: str, ids: Any) -> bool:
    """Whether it has these rows' numbers beside their ids, as a result does. Numbers are surer."""
    if isinstance(ids, SomeIds) or side not in table.column_names:
        return False
    try:
        return bool(take(ids, table[side]).equals(table[f"{side}_id"]))
    except pa.ArrowException:
        return False


def _with_ids(
    table: pa.Table, name: str, ids: pa.ChunkedArray, lines: RowNumbers | slice
) -> tuple[RowNumbers, RowNumbers]:
    from ferrule.core.filter_keys import Incomparable, key_test, present  # They load slowly.

    listed = table[name]
    try:
        if is_text(plain_type(listed.type)) != is_text(plain_type(ids.type)):
            # In a text file, ids are numbers or text only by the look of those that it holds.
            listed, ids = listed.cast(pa.large_string()), ids.cast(pa.large_string())
        keys, low, high, _ = key_test(ids, "=", listed)
    except (Incomparable, pa.ArrowException):
        raise InputError(
            f"exclude: {name} holds {listed.type}, but the ids are {ids.type}. Use their type."
        ) from None
    wanted, known = np.isin(keys, low[low <= high]), present(ids)
    numbers = np.flatnonzero(wanted if known is None else wanted & known)
    numbers = numbers[np.argsort(keys[numbers])]
    starts = keys[numbers].searchsorted(low)
    counts = np.maximum(keys[numbers].searchsorted(high, "right") - starts, 0)
    if len(unknown := np.flatnonzero(counts == 0)):
        warn(
            f"exclude: the {name} of {len(unknown):,} of {len(listed):,} pairs is not among the "
            f"ids; the first is {listed[int(unknown[0])].as_py()!r}",
            UserWarning,
        )
    starts, counts = starts[lines], counts[lines]
    places = np.repeat(np.arange(len(counts)), counts)
    return places, numbers[np.arange(len(places)) + (starts + counts - counts.cumsum())[places]]
