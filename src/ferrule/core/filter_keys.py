"""Turns the comparison of a column of the rows with one of the queries into a `KeyTest`.

Keys are ordered as the rows' values are. Each query's value is placed among them exactly, so no
comparison rounds, whatever the two types.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ferrule.ops.common.arrays import HostArray, Mask
from ferrule.ops.common.pair_filter import HIGHEST, LOWEST, KeyTest
from ferrule.ops.common.threads import for_each_block
from ferrule.tables.buffers import (
    is_text,
    nulls,
    plain,
    plain_type,
    to_numpy,
    view,
    without_views,
)

Keys = NDArray[np.int64]
Memo = dict[str, Any] | None  # what has been derived from the rows' column before
T = TypeVar("T")

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400 * 10**9
_INFINITY = 0x7FF0 << 48  # its key
_LOOKUP_ROWS = 1 << 16  # for one thread at a time


class Incomparable(Exception):
    """Two types have no common order. The argument, if any, says what to do."""


class _Places(NamedTuple):
    """Where the queries' values lie among the keys."""

    floor: Keys  # the greatest key whose value is not above
    exact: Mask  # whether that key's value is the same
    below: Mask  # whether there is no such key
    top: int = HIGHEST  # the greatest key that is ordered: NaN lies above

    @classmethod
    def at(cls, keys: HostArray) -> "_Places":
        count = len(keys)
        return cls(keys.astype(np.int64, copy=False), np.ones(count, bool), np.zeros(count, bool))


def key_test(
    rows: pa.ChunkedArray, sign: str, queries: pa.ChunkedArray, memo: Memo = None
) -> KeyTest:
    """A null query passes nothing. The key of a null row is arbitrary: see `present`."""
    asked, ordered = present(queries), None
    if rows.null_count == len(rows) or queries.null_count == len(queries):
        keys, asked = np.zeros(len(rows), np.int32), np.zeros(len(queries), bool)
        places = _Places.at(np.zeros(len(queries), np.int64))
    elif (family := _common_family(rows.type, queries.type)) == "number":
        values = _joined(queries, _numbers)
        keys, dtype = _once(memo, "numbers", lambda: _number_keys(_joined(rows, _numbers)))
        places = _place_numbers(dtype, values)
        ordered = ~np.isnan(values) if values.dtype.kind == "f" else None
    elif family in ("moment", "time", "duration"):
        keys, places = _place_ticks(rows, queries, memo)
    else:
        keys, places = _place_by_rank(encoded(rows, memo), queries, sign not in ("=", "!="))
    low, high, some = _interval(sign, places)
    some = some if ordered is None else some & ordered
    if asked is not None and sign == "!=":
        low, high = np.where(asked, low, LOWEST), np.where(asked, high, HIGHEST)
        some = some | ~asked
    elif asked is not None:
        some = some & asked
    if not some.all():
        low, high = np.where(some, low, HIGHEST), np.where(some, high, LOWEST)
    return KeyTest(keys, low, high, sign == "!=")


def encoded(column: pa.ChunkedArray, memo: Memo) -> pa.ChunkedArray:
    """As one dictionary array, if that is made once for many searches."""

    def encode() -> pa.ChunkedArray:
        kind = without_views(plain_type(column.type))
        chunks = pa.chunked_array([plain(chunk).cast(kind) for chunk in column.chunks], kind)
        return pa.chunked_array([chunks.dictionary_encode().combine_chunks()])

    return column if memo is None or not len(column) else _once(memo, "encoded", encode)


def _once(memo: Memo, name: str, make: Callable[[], T]) -> T:
    if memo is None:
        return make()
    made: T = memo[name] if name in memo else memo.setdefault(name, make())
    return made


def present(column: pa.ChunkedArray) -> Mask | None:
    """Which values are not null. None is all."""
    chunks = column.chunks
    if any(isinstance(c, pa.DictionaryArray) and c.dictionary.null_count for c in chunks):
        return ~_joined(column, nulls)
    return ~np.concatenate([*map(nulls, chunks)]) if column.null_count else None


def _interval(sign: str, places: _Places) -> tuple[Keys, Keys, Mask]:
    """The first and last key that pass, and whether any does. For "!=", those that fail."""
    floor, exact, below, top = places
    if sign in ("=", "!="):
        return floor, floor, exact
    left_out = exact & (sign in ("<", ">"))
    if sign in ("<", "<="):
        some = ~below & ~(left_out & (floor == LOWEST))
        return np.full_like(floor, LOWEST), floor - left_out, some
    after = ~exact | left_out
    low = np.where(below, LOWEST, floor + after)
    return low, np.full_like(floor, top), below | ~(after & (floor >= top))


def _family(kind: pa.DataType) -> str | None:
    kind, types = plain_type(kind), pa.types
    families = {
        "number": types.is_integer(kind) or types.is_floating(kind),
        "decimal": types.is_decimal(kind),
        "truth": types.is_boolean(kind),
        "text": is_text(kind),
        "bytes": without_views(kind) in (pa.binary(), pa.large_binary())
        or types.is_fixed_size_binary(kind),
        "moment": types.is_date(kind) or types.is_timestamp(kind),
        "time": types.is_time(kind),
        "duration": types.is_duration(kind),
    }
    return next((name for name, holds in families.items() if holds), None)


def _common_family(*kinds: pa.DataType) -> str:
    families = {_family(kind) for kind in kinds}
    if families == {"number", "decimal"}:
        return "number" if any(pa.types.is_floating(plain_type(k)) for k in kinds) else "decimal"
    if len(families) > 1 or (family := families.pop()) is None:
        raise Incomparable
    return "number" if family == "truth" else family


def _joined(column: pa.ChunkedArray, convert: Callable[[pa.Array], HostArray]) -> HostArray:
    parts = [convert(plain(chunk)) for chunk in column.chunks]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _numbers(array: pa.Array) -> HostArray:
    """In one of four types that hold them exactly."""
    values = to_numpy(array)
    if values.dtype.kind == "f":
        return values.astype(np.float64, copy=False)
    if values.dtype.itemsize == 8:
        return values
    return values.astype(np.int64 if values.dtype == np.uint32 else np.int32, copy=False)


def _number_keys(rows: HostArray) -> tuple[HostArray, np.dtype[Any]]:
    if rows.dtype == np.uint64:
        return rows.view(np.int64) ^ LOWEST, rows.dtype
    return (rows if rows.dtype.kind == "i" else _float_keys(rows)), rows.dtype


def _place_numbers(rows: np.dtype[Any], values: HostArray) -> _Places:
    if rows == np.uint64:
        floor, exact, below, _ = _among_integers(values, np.uint64)
        return _Places(floor ^ LOWEST, exact, below)
    if rows.kind == "i":
        return _Places.at(values) if values.dtype.kind == "i" else _among_integers(values, np.int64)
    floats, nowhere = values.astype(np.float64), np.zeros(len(values), bool)
    floor, exact = _float_keys(floats), ~nowhere
    if values.dtype.kind != "f":
        wide = np.uint64 if values.dtype == np.uint64 else np.int64
        back = _among_integers(floats, wide)
        rounded = back.floor.view(wide)
        exact = back.exact & (rounded == values)
        floor -= ~back.exact | (rounded > values)  # keys of neighbouring floats differ by one
    return _Places(floor, exact, nowhere, _INFINITY)


def _float_keys(values: HostArray) -> Keys:
    """Both zeros get the same key."""
    bits = values.view(np.int64)
    keys: Keys = bits & HIGHEST
    np.negative(keys, out=keys, where=bits < 0)
    keys[np.isnan(values)] = HIGHEST
    return keys


def _among_integers(values: HostArray, dtype: type[np.int64 | np.uint64]) -> _Places:
    """`floor` has the bits of `dtype`."""
    limits = np.iinfo(dtype)
    whole = np.floor(values) if values.dtype.kind == "f" else values
    # These two bounds are powers of two, which a float holds.
    below, inside = whole < limits.min, (whole >= limits.min) & (whole < limits.max + 1)
    floor = np.where(inside, whole, 0).astype(dtype)
    floor[~inside] = limits.max
    return _Places(floor.view(np.int64), inside & (whole == values), below)


def _ticks(column: pa.ChunkedArray, other: pa.DataType) -> tuple[HostArray, int]:
    """The integers behind dates or times, and the nanoseconds in one of them."""
    kind, other = plain_type(column.type), plain_type(other)
    zoned = bool(getattr(kind, "tz", None))
    if zoned and pa.types.is_timestamp(other) and not other.tz:
        raise Incomparable("Only one of them has a time zone: give the other one too.")

    def ticks(array: pa.Array) -> HostArray:
        # A date starts at midnight where the timestamps are.
        array = pc.local_timestamp(array) if zoned and pa.types.is_date(other) else array
        return view(array, 1, f"i{kind.byte_width}", len(array))

    unit = _DAY if kind == pa.date32() else _NANOSECONDS[getattr(kind, "unit", "ms")]
    return _joined(column, ticks), unit


def _place_ticks(
    rows: pa.ChunkedArray, queries: pa.ChunkedArray, memo: Memo
) -> tuple[HostArray, _Places]:
    keys, unit = _once(memo, str(queries.type), lambda: _ticks(rows, queries.type))
    values, own_unit = _ticks(queries, rows.type)
    values = values.astype(np.int64)
    if own_unit <= unit:
        floor, rest = np.divmod(values, unit // own_unit)
        return keys, _Places(floor, rest == 0, np.zeros(len(values), bool))
    factor = own_unit // unit
    below, above = values < -(HIGHEST // factor), values > HIGHEST // factor
    return keys, _Places(np.where(above, HIGHEST, values * factor), ~below & ~above, below)


def _place_by_rank(
    rows: pa.ChunkedArray, queries: pa.ChunkedArray, ordered: bool
) -> tuple[HostArray, _Places]:
    """For text, bytes and decimals, whose keys are their numbers among the distinct values."""
    kind = _common_type(plain_type(rows.type), plain_type(queries.type))
    values = pa.concat_arrays([plain(chunk).cast(kind) for chunk in queries.chunks])
    if pa.types.is_dictionary(rows.type):
        distinct = [chunk.dictionary.cast(kind) for chunk in rows.chunks]
    else:
        distinct = [plain(chunk).cast(kind) for chunk in rows.chunks]
    number = _ranks if ordered else _matches
    keys, floor = number(pa.chunked_array(distinct, kind), values)
    if pa.types.is_dictionary(rows.type) and not ordered and len(distinct) == 1:
        # Unless the dictionary repeats a value, its indices will do as keys.
        entries, places = np.flatnonzero(keys >= 0), np.full(len(floor), -1)
        places[keys[entries]] = entries
        if np.count_nonzero(places >= 0) == len(entries):
            indices = _numbers(rows.chunk(0).indices)
            return indices.view(f"i{indices.itemsize}"), _Places.at(places.take(floor, mode="clip"))
    if pa.types.is_dictionary(rows.type):
        starts = np.cumsum([0, *map(len, distinct)])
        keys = np.append(keys, np.int32(0))  # for a chunk of nulls, whose dictionary may be empty
        parts = zip(starts, rows.chunks, strict=False)
        keys = np.concatenate([keys[at:].take(to_numpy(c.indices), mode="clip") for at, c in parts])
    return keys, _Places.at(floor)


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second and _family(first) != "decimal":
        return without_views(first)
    if _family(first) in ("text", "bytes"):
        return pa.large_string() if is_text(first) else pa.large_binary()
    return pa.decimal256(76, max(getattr(kind, "scale", 0) for kind in (first, second)))


def _ranks(rows: pa.ChunkedArray, values: pa.Array) -> tuple[HostArray, HostArray]:
    both = pa.chunked_array([*rows.chunks, values]).dictionary_encode()
    ranks = to_numpy(pc.rank(both.chunks[-1].dictionary)).astype(np.int32)
    keys = np.concatenate([ranks.take(to_numpy(c.indices), mode="clip") for c in both.chunks])
    return keys[: len(rows)], keys[len(rows) :]


def _matches(rows: pa.ChunkedArray, values: pa.Array) -> tuple[HostArray, HostArray]:
    """Numbers only the queries' values, so that threads can share the rows. The others get -1."""
    asked, keys = values.dictionary_encode(), np.empty(len(rows), np.int32)
    step = max(_LOOKUP_ROWS, 2 * len(asked.dictionary))  # each part builds a hash table

    def look_up(start: int) -> None:
        for found in pc.index_in(rows[start : start + step], asked.dictionary).chunks:
            own = keys[start : start + len(found)]
            own[:] = to_numpy(found)
            if found.null_count:
                own[nulls(found)] = -1
            start += len(found)

    for_each_block(look_up, range(0, len(rows), step))
    return keys, to_numpy(asked.indices)
