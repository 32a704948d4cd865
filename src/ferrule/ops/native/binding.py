"""Calls C functions through ctypes, with the signatures and structs that their source declares.

An array must have its pointer's element type and no gaps. Its length is the caller's to check.
"""

import ctypes
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

_COMMENT = re.compile(r"//.*")
_FUNCTION = re.compile(r"^EXPORT (\w+)\s+(\w+)\(([^)]*)\)", re.MULTILINE)
_STRUCT = re.compile(r"^typedef struct \{([^{}]*)\} (\w+);", re.MULTILINE)
_DECLARATION = re.compile(r"(const )?(\w+)\s*(\*?)\s*(?:restrict\s+)?(\w+)")

_SCALARS: dict[str, Any] = {
    "bool": ctypes.c_bool, "int": ctypes.c_int32, "float": ctypes.c_float,
    "double": ctypes.c_double, "i8": ctypes.c_int8, "u8": ctypes.c_uint8, "i16": ctypes.c_int16,
    "u16": ctypes.c_uint16, "i32": ctypes.c_int32, "u32": ctypes.c_uint32, "i64": ctypes.c_int64,
    "u64": ctypes.c_uint64,
}  # fmt: skip
_ELEMENTS = (
    "float32", "float64", "float16", "bfloat16", "int8", "uint8",
    "int16", "uint16", "int32", "uint32", "int64", "uint64",
)  # fmt: skip
_element_numbers: dict[np.dtype[Any], int] = {}  # a dtype is slow to tell its name

Converter = Callable[[Any], Any]


class Library:
    """Has an attribute for each `EXPORT` function, and for each `typedef struct`.

    Both take arguments by position or by name. A pointer takes a NumPy array, a struct, an address
    or None, and a `Matrix` takes a two-dimensional array. A struct keeps its arrays alive, and
    fields that are not given are zero. The interpreter's lock is released during a call.
    """

    def __init__(self, path: Path, variant: str, texts: Iterable[str]) -> None:
        self.variant, self._library = variant, ctypes.CDLL(str(path))
        text = _COMMENT.sub("", "\n".join(texts))
        self._functions = {name: (kind, listed) for kind, name, listed in _FUNCTION.findall(text)}
        self._structs = {name: fields for fields, name in _STRUCT.findall(text)}
        self._layouts: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name not in self._functions and name not in self._structs:
            raise AttributeError(f"no C source exports {name!r}")
        bound = self._function(name) if name in self._functions else self._constructor(name)
        setattr(self, name, bound)
        return bound

    def _parse(self, owner: str, listed: str) -> list[tuple[str, Any, Converter | None]]:
        """The name, the ctypes type and the converter of each parameter or field."""
        parsed: list[tuple[str, Any, Converter | None]] = []
        for declaration in re.split("[,;]", listed):
            if declaration.strip() in ("", "void"):
                continue
            if not (match := _DECLARATION.fullmatch(declaration.strip())):
                raise TypeError(f"{owner}: declare {declaration.strip()!r} as `type name`")
            const, kind, pointer, name = match.groups()
            if pointer:
                convert = self._pointer(f"{owner}: {name}", kind, writes=not const)
                parsed.append((name, ctypes.c_void_p, convert))
            else:
                parsed.append((name, _SCALARS.get(kind) or self._layout(kind), None))
        return parsed

    def _layout(self, name: str) -> Any:
        if name not in self._layouts:
            fields = [field[:2] for field in self._parse(name, self._structs[name])]
            self._layouts[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        return self._layouts[name]

    def _pointer(self, label: str, kind: str, writes: bool) -> Converter:
        dtype = np.dtype(_SCALARS[kind]) if kind in _SCALARS else None

        def address(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                flags = value.flags
                if dtype is not None and value.dtype != dtype:
                    raise TypeError(f"{label} takes {dtype}, not {value.dtype}")
                if not flags.c_contiguous or (writes and not flags.writeable):
                    raise TypeError(f"{label} takes an array without gaps, writable unless const")
                return value.ctypes.data
            if isinstance(value, ctypes.Structure):
                if type(value).__name__ != kind:
                    raise TypeError(f"{label} takes a {kind}, not a {type(value).__name__}")
                return ctypes.addressof(value)
            return value

        return address

    def _binder(self, name: str, parsed: list[tuple[str, Any, Converter | None]], text: str) -> Any:
        """Turns arguments into C's. Returns those too that must stay alive meanwhile."""
        names = [own for own, _, _ in parsed]
        pointers = [(at, convert) for at, (_, _, convert) in enumerate(parsed) if convert]
        matrices = [names.index(own) for own in re.findall(r"\bMatrix\b[ *]*(\w+)", text)]

        def bind(arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[list[Any], list[Any]]:
            if len(arguments) + len(named) != len(names):
                raise TypeError(f"{name} takes {names}")
            alive = [*arguments, *map(named.__getitem__, names[len(arguments) :])]
            for at in matrices:
                if isinstance(alive[at], np.ndarray):
                    alive[at] = self.matrix(alive[at])
            values = alive.copy()
            for at, convert in pointers:
                values[at] = convert(values[at])
            return values, alive

        return bind

    def _function(self, name: str) -> Callable[..., Any]:
        result, listed = self._functions[name]
        parsed, function = self._parse(name, listed), self._library[name]
        function.argtypes = [kind for _, kind, _ in parsed]
        function.restype = None if result == "void" else _SCALARS[result]
        bind = self._binder(name, parsed, listed)

        def call(*arguments: Any, **named: Any) -> Any:
            values, _alive = bind(arguments, named)
            return function(*values)

        return call

    def _constructor(self, name: str) -> Callable[..., Any]:
        layout, parsed = self._layout(name), self._parse(name, self._structs[name])
        bind = self._binder(name, parsed, self._structs[name])
        zeros = [(own, 0 if kind in _SCALARS.values() else kind()) for own, kind, _ in parsed]

        def construct(*arguments: Any, **named: Any) -> Any:
            values, alive = bind(arguments, dict(zeros[len(arguments) :], **named))
            struct = layout(*values)
            struct.alive = alive
            return struct

        return construct

    def matrix(self, values: Any) -> Any:
        """A `Matrix` of an array, to pass to several calls."""
        dtype, (count, width) = values.dtype, values.shape
        if not values.flags.c_contiguous or not dtype.isnative:
            raise TypeError("a Matrix takes an array without gaps, in this machine's byte order")
        if dtype not in _element_numbers:
            _element_numbers[dtype] = _ELEMENTS.index(dtype.name)
        row_bytes, element = width * dtype.itemsize, _element_numbers[dtype]
        struct = self._layout("Matrix")(values.ctypes.data, count, width, row_bytes, element)
        struct.alive = values
        return struct
