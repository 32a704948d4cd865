"""Which columns hold the vectors."""

import fnmatch
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import (
    is_bytes,
    is_list,
    is_text,
    number_dtype,
    plain,
    plain_type,
    to_numpy,
)
from ferrule.tables.nested import Path, is_list_of_lists, paths, vector_kind
from ferrule.tables.wording import listing, names, printable, quoted

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|")
_ID_NAME = re.compile(
    r"(?i:(.*[_ .-])?(id|ids|idx|index|key|pk|uid|uuid)|id[_ .-].*|level_\d+|no\.?|nr\.?|#"
    r"|(row|line|record)[_ .-]?(id|no|nr|num|number)?|(doc|user|item)id)|.*[a-z](Id|ID)"
)
_VECTOR_NAME = re.compile(r"(?i)emb(?:ed|s?\b|_)|vec(?:tor|s?\b|_)|feat(?:ure|s?\b)")
_POSITION = re.compile(r"(?:column)?[0-9]+")  # What a column is called for want of a name.

SAY_HOW_TO_DECODE = 'say what its bytes are with `decode` (--decode), as in decode="float32".'

Sample = Callable[[Sequence[str]], list[pa.Array]]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def matches(wanted: str, available: Sequence[str]) -> list[str]:
    """The columns of that name, or else of that name in another letter case."""
    exact = [name for name in available if name == wanted]
    return exact or [name for name in available if _folded(name) == _folded(wanted)]


def find(wanted: str, available: Sequence[str], place: str) -> str:
    found = matches(wanted, available)
    if len(found) > 1:
        raise InputError(
            f"{place}: {quoted(wanted)} fits several columns ({names(found)}). "
            "Spell it exactly, or rename one of them."
        )
    if not found:
        raise InputError(
            f"{place} has no column {quoted(wanted)}. Its columns are {names(available)}."
        )
    return found[0]


def named_like_id(name: str) -> bool:
    return _ID_NAME.fullmatch(name.strip()) is not None


def list_dtype(kind: pa.DataType) -> np.dtype[Any] | None:
    """The element type of a list of numbers; None for any other type."""
    kind = plain_type(kind)
    return number_dtype(kind.value_type) if is_list(kind) else None


def by_name(own: Sequence[str], other: Sequence[str], place: str | None) -> list[int] | None:
    """Where `own` has the dimensions that `other` names; None if they are paired by position.

    If only some names agree, and in other places, that is an error about `place`, if one is given.
    """
    places = {name.casefold(): index for index, name in enumerate(own)}
    order = [places.get(name.casefold(), -1) for name in other]
    if -1 not in order and len(set(order)) == len(order):
        return order
    moved = [
        name
        for index, (name, found) in enumerate(zip(other, order, strict=True))
        if found not in (-1, index) and not _POSITION.fullmatch(name)
    ]
    if moved and place is not None:
        raise InputError(
            f"{place} has the dimensions {names(own)}, to be compared with {names(other)}. By "
            f"name they do not all match, and by position {quoted(moved[0])} would meet another "
            "column. Rename them, or list them in the right order with `column` (--query-column)."
        )
    return None


def choose(
    schema: pa.Schema,
    wanted: Sequence[str] | None,
    id: str | None,
    decode: str | None,
    sample: Sample,
    place: str,
    packed: bool = False,
) -> list[str]:
    """One column or path of vectors, or the columns of numbers that make them up."""
    nested, candidates = paths(schema), _bit_columns if packed else _vector_columns
    if wanted is not None:
        chosen = _requested(schema, nested, wanted, id, place)
        outer = nested.get(chosen[0], Path(chosen[0], (), pa.null()))
        inner = {name: path for name, path in nested.items() if path.is_within(outer)}
        if len(chosen) > 1 or not inner:
            return chosen
        # A struct stands for the vectors in it.
        if not (found := candidates(inner, decode, sample)):
            raise InputError(
                f"{place}: column {quoted(chosen[0])} holds the fields {names(inner)}. "
                "Name one that holds vectors, or several numeric ones, with `column` (--column)."
            )
    else:
        top = {f.name: Path(f.name, (), f.type) for f in schema}
        columns = {name: path for name, path in (top | nested).items() if name != id}
        found = candidates(columns, decode, sample)
    fields = [field for field in schema if field.name != id]
    if len(found) == 1:
        return found
    if found:
        raise InputError(
            f"{place} has several columns of vectors: {names(found)}. "
            "Choose one with `column` (--column)."
        )
    index = _saved_index(schema)
    fields = [field for field in fields if field.name not in index]
    numeric = [field.name for field in fields if number_dtype(field.type) is not None]
    hint = ""
    if len(numeric) < len(fields) and not decode:
        for name in _vector_columns(columns, "any", sample)[:1]:
            hint = f" If {quoted(name)} holds the vectors, {SAY_HOW_TO_DECODE}"
    if not hint and (nulls := [f.name for f in fields if pa.types.is_null(f.type)]):
        hint = f" Column {names(nulls)} holds only nulls."
    if not numeric:
        kinds = listing(f"{quoted(f.name)} ({printable(str(f.type))[:40]})" for f in schema)
        raise InputError(
            f"{place} has no column of vectors. Its columns are {kinds}. "
            f"A list of numbers in each row, or several numeric columns, is needed.{hint}"
        )
    way_out = (
        "name the id column with `id` (--id), or list the dimensions with `column` (--column), "
        "which also takes a pattern such as 'x*'"
    )
    if others := [field.name for field in fields if number_dtype(field.type) is None]:
        raise InputError(
            f"{place} has no column of vectors, and not all of its columns are numbers. "
            f"Numeric: {names(numeric)}. Other: {names(others)}. Either {way_out}.{hint}"
        )
    suspects = [name for name in numeric if named_like_id(name)]
    if suspects := suspects or _counters(numeric, sample(numeric), id is None and not index):
        raise InputError(
            f"{place}: column {names(suspects)} looks like an id or an index, not a dimension. "
            f"Either {way_out}. The numeric columns are {names(numeric)}."
        )
    return numeric


def _requested(
    schema: pa.Schema, nested: Iterable[str], wanted: Sequence[str], id: str | None, place: str
) -> list[str]:
    top = schema.names
    available = [*top, *nested]
    known = set(available)
    chosen: list[str] = []
    for item in wanted:
        if item in known:
            chosen.append(item)
            continue
        for word in [item] if matches(item, available) else item.split(","):
            fitting = []
            if not matches(word, available):
                skipped = {id, *_saved_index(schema)}
                fits = re.compile(fnmatch.translate(_folded(word))).match
                among = available if "." in word else top
                fitting = [n for n in among if n not in skipped and fits(_folded(n))]
            chosen += fitting or [find(word, top if matches(word, top) else available, place)]
    return chosen


def _vector_columns(columns: dict[str, Path], decode: str | None, sample: Sample) -> list[str]:
    """The columns and paths that may be the vectors. As few as possible are sampled."""
    lists, spelled = [], []
    for name, path in columns.items():
        kind = vector_kind(path.kind)
        if list_dtype(kind) is not None and not _is_part_of_sparse(name, columns):
            lists.append(name)
        elif is_bytes(kind) or is_text(kind.value_type if is_list(kind) else kind):
            spelled.append(name)

    def is_plain(name: str) -> bool:
        return not columns[name].steps and not is_list_of_lists(columns[name].kind)

    # Beside a list that is called `embedding`, only what has such a name too can be meant.
    named = [name for name in lists if is_plain(name) and _VECTOR_NAME.search(name)]
    # Nor are nested integers, such as token ids, meant beside a list of fractions.
    plain_lists = list(filter(is_plain, lists))
    fractions = [n for n in lists if pa.types.is_floating(vector_kind(columns[n].kind).value_type)]
    if set(plain_lists) & set(fractions):
        lists = [n for n in lists if n in (*plain_lists, *fractions) or _VECTOR_NAME.search(n)]
    if named:
        lists = [name for name in lists if is_plain(name) or _VECTOR_NAME.search(name)]
    if not decode and plain_lists:
        spelled = [name for name in spelled if not named and _VECTOR_NAME.search(name)]
    kinds = dict(zip(spelled, map(spelling_of, sample(spelled) if spelled else ()), strict=True))
    encoded = [name for name in spelled if kinds[name] == "encoded"]
    likely = [name for name in encoded if _VECTOR_NAME.search(name)]
    if decode and (likely or (encoded and not named)):
        return likely or encoded
    texts = [name for name in spelled if kinds[name] == "text"]
    texts = [n for n in texts if is_plain(n) and not is_list(columns[n].kind)] or texts
    if any(is_plain(name) and _VECTOR_NAME.search(name) for name in texts):
        lists = [name for name in lists if is_plain(name) or _VECTOR_NAME.search(name)]
    found = [name for name in columns if name in (*lists, *texts, *likely)]
    if len(found) > 1:
        found = [n for n in found if _has_one_to_a_row(columns[n], n, sample)] or found
    return found


def _bit_columns(columns: dict[str, Path], decode: str | None, sample: Sample) -> list[str]:
    """As `_vector_columns`, for packed bits: bytes of one length count, and fractions do not."""
    kinds = {name: vector_kind(path.kind) for name, path in columns.items()}
    whole = {
        name: columns[name]
        for name, kind in kinds.items()
        if not is_list(kind) or not pa.types.is_floating(kind.value_type)
    }
    found = _vector_columns(whole, decode, sample)
    binary = [n for n in whole if is_bytes(kinds[n]) and n not in found and not named_like_id(n)]
    spellings = map(spelling_of, sample(binary) if binary else ())
    found += [name for name, kind in zip(binary, spellings, strict=True) if kind == "encoded"]
    named = [name for name in found if _VECTOR_NAME.search(name)]
    return named or found or _vector_columns(columns, decode, sample)


def _is_part_of_sparse(name: str, columns: dict[str, Path]) -> bool:
    """Spark's vectors have a `type`, and `values` that are dense where `indices` is null."""
    outer, _, last = name.rpartition(".")
    sparse = f"{outer}.indices" in columns and f"{outer}.values" in columns
    return sparse and (last == "indices" or (last == "values" and f"{outer}.type" not in columns))


def _has_one_to_a_row(path: Path, name: str, sample: Sample) -> bool:
    if not path.through_list and not is_list_of_lists(path.kind):
        return True
    (cells,) = sample([name])
    return bool(2 * cells.null_count <= len(cells))


def spelling_of(cells: pa.Array) -> str | None:
    """Whether the cells are vectors as "text", are "encoded" as bytes or base64, or neither."""
    from ferrule.tables.cells import mostly_numbers, mostly_vectors
    from ferrule.tables.encoded import looks_encoded

    cells = plain(cells)
    values = [cell for cell in cells.to_pylist() if cell]
    if is_list(cells.type):
        return "text" if mostly_numbers(item for row in values for item in row[:8]) else None
    if is_text(cells.type):
        if mostly_vectors(values):
            return "text"
        return "encoded" if 2 * sum(map(looks_encoded, values)) > len(values) else None
    # Pictures and documents differ in size, and vectors do not.
    return "encoded" if values and len(set(map(len, values))) <= 1 + len(values) // 2 else None


def _saved_index(schema: pa.Schema) -> set[str]:
    """The columns that are a pandas frame's index rather than part of the frame."""
    index = {name for name in schema.names if _SAVED_INDEX.fullmatch(name)}
    try:
        listed = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return index | {name for name in listed if isinstance(name, str)}
    except (KeyError, TypeError, ValueError):
        return index


def _counters(labels: list[str], sample: list[pa.Array], unidentified: bool) -> list[str]:
    """Columns whose first values count upwards, or are distinct integers ahead of fractions."""
    arrays = [plain(array) for array in sample]
    found = []
    for position, (label, array) in enumerate(zip(labels, arrays, strict=True)):
        integer = pa.types.is_integer(array.type)
        if array.null_count or len(array) < 2 or number_dtype(array.type) is None:
            continue
        values = to_numpy(array)
        counts = len(array) >= (3 if integer else 8) and bool(
            (values[1:] == values[:-1].astype(np.float64) + 1).all()
        )
        leads = (
            integer
            and unidentified
            and position == 0
            and len(arrays) > 1
            and len(set(values.tolist())) == len(values)
            and all(pa.types.is_floating(other.type) for other in arrays[1:])
        )
        if counts or leads:
            found.append(label)
    return found
