"""`vectors(...)`: how to read a source, said without touching it."""

import io
import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from ferrule.errors import InputError
from ferrule.tables.wording import redacted

_DECODED = (
    "float16", "bfloat16", "float32", "float64",
    "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Vectors:
    """A source and how to read it. Made by `vectors`, and usable any number of times."""

    # Defaults must be plain class attributes: they fill in what an older pickle lacks.
    source: Any
    column: tuple[str, ...] | None = None
    id: str | None = None
    invalid: Literal["error", "skip"] = "error"
    keep: tuple[str, ...] = ()
    dims: int | None = None
    decode: str | None = None
    encoding: str | None = None
    separator: str | None = None
    filesystem: Any = None
    _packed: bool = False  # Set by a call whose metric counts bits.
    _expected_width: int | None = None  # Set by a call that knows it, in case no row tells.

    def __repr__(self) -> str:
        named = isinstance(self.source, str | os.PathLike)
        parts = [repr(redacted(os.fspath(self.source))) if named else type(self.source).__name__]
        for name, value in _given(self).items():
            if name == "filesystem":  # Its own repr may show a key.
                parts.append(f"filesystem={type(value).__name__}")
            else:
                parts.append(f"{name}={','.join(value) if isinstance(value, tuple) else value!r}")
        return f"<Vectors: {', '.join(parts)}>"


class Listing(Vectors):
    """A table of ids or numbers, which needs no vectors."""


def _given(spec: Vectors) -> dict[str, Any]:
    """The options that are not at their defaults."""
    given = {}
    for option in fields(spec)[1:]:
        value = getattr(spec, option.name)
        if value is not None and (option.default is None or value != option.default):
            given[option.name] = value
    return given


def vectors(
    source: Any,
    *,
    column: str | Iterable[str] | None = None,
    id: str | None = None,
    invalid: Literal["error", "skip"] = "error",
    keep: str | Iterable[str] = (),
    dims: int | None = None,
    decode: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    filesystem: Any = None,
) -> Vectors:
    """Say how to read `source`: a path, URL, glob, folder, list of paths, table, frame or matrix.

    `column` is one list column, or several numeric columns (names, or a pattern such as "x*").
    Left out, it is the only column of vectors, or else every column but `id` of a purely numeric
    table. `id` names the column that identifies rows in results, and `keep` others that travel
    with them. Any of these may be a dotted path into nested columns. `invalid="skip"` leaves out
    rows that are null, not finite or of another length, and keeps every other row's number.

    `dims` uses only the first values of each vector. `decode` is the type, such as "float32", of
    little-endian values in cells of bytes or base64. `encoding` and `separator` are those of text
    files. `filesystem` is a pyarrow or fsspec file system in which to find the paths.
    """
    if invalid not in ("error", "skip"):
        raise InputError(f"vectors: invalid={invalid!r} is unknown; use 'error' or 'skip'.")
    columns = None if column is None else _labels(column, "column")
    if columns == ():
        raise InputError("vectors: `column` is empty; name a column, or leave it out.")
    spec = Vectors(
        source,
        columns,
        None if id is None else _label(id, "id"),
        invalid,
        () if keep is None else tuple(dict.fromkeys(_labels(keep, "keep"))),
        None if dims is None else _dims(dims),
        None if decode is None else _decode(decode),
        None if encoding is None else _encoding(encoding),
        None if separator is None else _separator(separator),
        filesystem,
    )
    return replace(source, **_given(spec)) if isinstance(source, Vectors) else spec


def _labels(given: Any, argument: str) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return tuple(_label(name, argument) for name in (given if several else [given]))


def _label(name: object, argument: str) -> str:
    # pandas labels columns with integers unless told otherwise.
    if isinstance(name, str | int):
        return str(name)
    raise InputError(f"vectors: `{argument}` takes column names, not {type(name).__name__}.")


def _dims(dims: Any) -> int:
    if isinstance(dims, bool) or not hasattr(dims, "__index__") or dims < 1:
        raise InputError(f"`dims` (--dims) is {dims!r}, but must be a whole number from 1 up.")
    return operator.index(dims)


def _decode(kind: Any) -> str:
    name = getattr(kind, "__name__", str(kind))  # numpy.float32 and its dtype will do too.
    if name not in _DECODED:
        raise InputError(f"`decode` (--decode) is {name!r}. Use one of {', '.join(_DECODED)}.")
    return name


def _encoding(name: Any) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), name).encoding
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"`encoding` (--encoding) is {name!r}, which is not an encoding of text that Python "
            "knows. Use a name such as utf-8, utf-16, cp1252, cp1251 or shift_jis."
        ) from None


def _separator(given: Any) -> str:
    mark = "\t" if given in ("\\t", "tab") else given  # A tab is hard to type in a shell.
    if not isinstance(mark, str) or len(mark) != 1 or mark in '"\r\n' or mark.isalnum():
        raise InputError(
            f"`separator` (--separator) is {given!r}, but must be one character that is no "
            "letter, digit, quote or line break, such as ';' or '\\t'."
        )
    return mark
