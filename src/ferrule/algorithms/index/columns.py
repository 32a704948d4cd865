"""Holds new rows to an index's schema, and finds rows by their ids."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.algorithms.index.catalog import Catalog
from ferrule.errors import InputError
from ferrule.ops.common.arrays import Mask
from ferrule.tables import Source
from ferrule.tables.buffers import flags, is_bytes, is_text, plain, plain_type, without_views
from ferrule.tables.columns import find
from ferrule.tables.wording import listing, printable, quoted

_LARGEST_JOINED_BYTES = 1 << 28  # far below what 32-bit offsets reach
_FAMILIES = (
    is_text,
    is_bytes,
    lambda kind: pa.types.is_integer(kind) or pa.types.is_floating(kind),
    lambda kind: pa.types.is_timestamp(kind) and kind.tz is None,
    lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None,
    pa.types.is_date,
    pa.types.is_time,
    pa.types.is_duration,
    pa.types.is_decimal,
    pa.types.is_nested,
)


def appended(catalog: Catalog, source: Source, count: int) -> Catalog:
    """With the same columns of a source's `count` rows at its end."""
    for name in source.keep:
        if name not in (*catalog.kept, catalog.id_name):
            has = listing(map(quoted, catalog.kept)) or "no columns"
            raise InputError(
                f"add: the index keeps {has}, and cannot begin to keep {quoted(name)}. "
                "Leave it out, or build the index again with it."
            )
    if catalog.ids is None and source.id_name is not None:
        raise InputError("add: the index has no ids. Leave out `id` (--id), or build it with them.")
    if catalog.ids is not None and (source.id_name or catalog.id_name) is None:
        raise InputError(
            "add: the index has ids, so new rows need them too. "
            "Name their column with vectors(..., id=...) or --id."
        )
    try:
        new = Catalog.of(source, count, catalog.id_name or source.id_name, tuple(catalog.kept))
    except InputError as error:
        raise InputError(f"add: new rows need the index's ids and kept columns. {error}") from None

    # A text file's cells may be text even if they all look like numbers.
    untyped = any(file.suffix in (".csv", ".tsv") for file in source.files)
    ids, written, kept = catalog.ids, {}, {}
    if ids is not None:
        ids = _joined(ids, new.ids, new.id_name or "id", untyped)
    for name, column in catalog.kept.items():
        shown = catalog.written.get(name, column), new.written.get(name, new.kept.get(name))
        as_text = untyped and is_text(plain_type(column.type))
        added = shown[1] if as_text else new.kept.get(name)
        kept[name] = _joined(column, new.ids if added is None else added, name, untyped)
        if not as_text and (name in catalog.written or name in new.written):
            as_written = (part.cast(pa.large_string()) for part in shown)
            written[name] = _joined(next(as_written), next(as_written), name, untyped)
    count += catalog.count
    return replace(catalog, count=count, ids=ids, id_name=new.id_name, kept=kept, written=written)


def _joined(
    stored: pa.ChunkedArray, new: pa.ChunkedArray, name: str, untyped: bool
) -> pa.ChunkedArray:
    """`new` after `stored`, in the type of `stored` where that holds its values."""
    if pa.types.is_dictionary(stored.type):
        # Narrow codes may number each chunk's values, but not those of all chunks together.
        roomy = pa.dictionary(pa.int32(), without_views(plain_type(stored.type)))
        stored = stored if stored.type == roomy else _plain(stored).dictionary_encode()
    kind, old, given = stored.type, plain_type(stored.type), plain_type(new.type)
    alike = any(family(old) and family(given) for family in _FAMILIES)
    try:
        if stored.null_count == len(stored) and new.null_count < len(new):
            stored = pa.chunked_array([pa.nulls(len(stored), new.type)])
        elif new.null_count == len(new):
            new = pa.chunked_array([pa.nulls(len(new), kind)])
        elif not (
            without_views(old) == without_views(given) or alike or (untyped and is_text(old))
        ):
            raise ValueError
        elif (converted := _converted(new, kind)) is not None:
            new = converted
        else:
            schemas = [pa.schema([(name, without_views(one))]) for one in (old, given)]
            kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            stored, new = _plain(stored).cast(kind), _plain(new).cast(kind)
    except (ValueError, pa.ArrowException):
        raise InputError(
            f"add: column {quoted(name)} holds {printable(str(new.type))}, but "
            f"{printable(str(stored.type))} in the index. Convert it to the index's type."
        ) from None
    chunks = [*stored.chunks, *new.chunks]
    # Chunks of like size are joined, so that there are few and a value is seldom copied.
    while len(chunks) > 1 and len(chunks[-2]) <= len(chunks[-1]):
        if chunks[-2].nbytes + chunks[-1].nbytes > _LARGEST_JOINED_BYTES:
            break
        chunks[-2:] = [pa.concat_arrays(chunks[-2:])]
    return pa.chunked_array(chunks, stored.type)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without dictionaries and views, which Arrow's functions take only here and there."""
    kind = without_views(plain_type(column.type))
    return pa.chunked_array([plain(chunk).cast(kind) for chunk in column.chunks], kind)


def _converted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """The same values in another type, if it holds them all."""
    if column.type == kind and not pa.types.is_dictionary(kind):
        return column
    values = _plain(column)
    try:
        converted = values.cast(plain_type(kind))
        if pa.types.is_floating(converted.type) and not converted.cast(values.type).equals(values):
            return None  # even a safe cast rounds
        if pa.types.is_dictionary(kind):
            return converted.dictionary_encode()
    except pa.ArrowException:
        return None
    return converted


def with_ids(catalog: Catalog, ids: Any, operation: str) -> Mask:
    """The places that have one of these ids. A null is nobody's id."""
    import pyarrow.compute as pc

    if catalog.ids is None:
        raise InputError(
            f"{operation}: the index has no ids. Build it with vectors(..., id=...) or --id."
        )
    kind, wanted = without_views(plain_type(catalog.ids.type)), _as_column(ids, catalog.id_name)
    wanted = _plain(wanted).drop_null()
    if not len(wanted) or catalog.ids.null_count == catalog.count:
        return np.zeros(catalog.count, bool)
    try:
        if pa.types.is_boolean(wanted.type) and wanted.type != kind:
            raise pa.ArrowInvalid
        values = wanted.cast(kind).combine_chunks()
        found = pc.is_in(_plain(catalog.ids), value_set=values, skip_nulls=True)
    except pa.ArrowException:
        raise InputError(
            f"{operation}: the index's ids are {printable(str(kind))}, and these ids "
            f"({printable(str(wanted.type))}) are not all of that type. Convert them first."
        ) from None
    return np.concatenate([np.empty(0, bool), *map(flags, found.chunks)])


def _as_column(ids: Any, name: str | None) -> pa.ChunkedArray:
    try:
        tabular = hasattr(ids, "__arrow_c_stream__")
        if isinstance(ids, str | bytes) or not (tabular or hasattr(ids, "__iter__")):
            ids = [ids]
        if tabular:
            column = pa.chunked_array(ids)
        elif isinstance(ids, pa.Array):
            column = pa.chunked_array([ids])
        elif hasattr(ids, "__array__"):
            values = ids.compressed() if np.ma.isMaskedArray(ids) else np.asarray(ids).ravel()
            column = pa.chunked_array([pa.array(values, from_pandas=True)])
        else:
            ids = list(ids)
            large = any(type(one) is int and one >= 2**63 for one in ids)
            column = pa.chunked_array([pa.array(ids, pa.uint64() if large else None)])
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"remove: cannot read `ids` ({printable(str(error))}). Pass a list or a column of ids."
        ) from None
    if not pa.types.is_struct(column.type):
        return column
    known = [field.name for field in column.type]  # of a table
    name = known[0] if len(known) == 1 else find(name or "id", known, "remove: the table of ids")
    return column.flatten()[known.index(name)]
