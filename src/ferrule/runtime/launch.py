"""A kernel loaded on one device, and the checks of a launch's sizes and arguments."""

import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ferrule.driver.protocol import Function, Geometry
from ferrule.errors import FerruleError, InputError
from ferrule.runtime.allocation import Allocation
from ferrule.runtime.array import (
    address_of,
    host_view,
    layout_of,
    operand,
    refuse_strides,
)
from ferrule.runtime.layout import element_type
from ferrule.runtime.scheduler import Scheduler
from ferrule.runtime.signature import Parameter, Signature, spell

# `struct` converts and range-checks these by itself. It checks nothing for bool or bytes.
_SELF_CHECKING = {
    **dict(zip(("int8", "int16", "int32", "int64"), "bhiq", strict=True)),
    **dict(zip(("uint8", "uint16", "uint32", "uint64"), "BHIQ", strict=True)),
    **{"float16": "e", "float32": "f", "float64": "d"},
}
_REMEMBERED_GEOMETRIES = 1024


class Launcher:
    """All that can be worked out once for a kernel, so that a launch has little left to do."""

    def __init__(
        self, scheduler: Scheduler, name: str, function: Function, signature: Signature
    ) -> None:
        self._name, self._function, self._signature = name, function, signature
        self._scheduler = scheduler
        self.handle = function.handle
        self.geometries: dict[object, Geometry] = {}
        numbered = list(enumerate(signature))
        self.inputs = [(i, _pointee(p)) for i, p in numbered if p.kind == "read"]
        self.outputs = [(i, _pointee(p)) for i, p in numbered if p.kind == "write"]
        formats = [_format(parameter) for parameter in signature]
        self.pack: Callable[..., bytes] = struct.Struct("<" + "".join(formats)).pack
        if vectors := [(i, p.alignment) for i, p in numbered if p.lanes > 1]:
            self.pack = functools.partial(_pack_aligned, self.pack, vectors)
        self.fast = scheduler.driver.kind == "cuda" and not any(f[-1] in "s?" for f in formats)

    def geometry(self, grid: Any, block: Any, shared: Any) -> Geometry:
        limits, function = self._scheduler.driver.limits, self._function
        blocks = self._dimensions("grid", grid, limits.grid)
        threads = self._dimensions("block", block, limits.block)
        if math.prod(threads) > function.threads_per_block:
            raise InputError(
                f"Launching {self._name!r}: a block of {block} has {math.prod(threads)} threads, "
                f"and this kernel allows {function.threads_per_block}. Use a smaller block."
            )
        if not isinstance(shared, int | np.integer) or not 0 <= shared <= function.shared_memory:
            raise InputError(
                f"Launching {self._name!r}: shared={shared!r}, and this kernel can have 0 to "
                f"{function.shared_memory} bytes of dynamic shared memory on this device."
            )
        geometry = (*blocks, *threads, int(shared))
        if not isinstance(grid, list) and not isinstance(block, list):
            if len(self.geometries) >= _REMEMBERED_GEOMETRIES:
                self.geometries.clear()
            self.geometries[grid, block, shared] = geometry
        return geometry

    def bind(self, arguments: Sequence[Any]) -> tuple[list[Allocation], list[Allocation], Any]:
        """Check every argument. Returns the reads, the writes and what the driver takes."""
        if len(arguments) != len(self._signature):
            raise InputError(
                f"Kernel {self._name}({spell(self._signature)}) takes {len(self._signature)} "
                f"arguments, but {len(arguments)} were given."
            )
        on_host = self._scheduler.driver.kind == "cpu"
        reads: list[Allocation] = []
        writes: list[Allocation] = []
        values = []
        for index, (parameter, value) in enumerate(zip(self._signature, arguments, strict=True)):
            write = parameter.kind == "write"
            try:
                if parameter.kind in ("value", "struct"):
                    value = _convert(parameter, value, on_host)
                elif value is None:
                    value = None if on_host else 0
                else:
                    allocation = operand(self._scheduler, value, "it", write)
                    _check_pointer(parameter, value)
                    (writes if write else reads).append(allocation)
                    value = host_view(value, writable=write) if on_host else address_of(value)
            except FerruleError as error:
                where = f"Argument {index + 1} ({parameter}) of kernel {self._name!r}"
                raise type(error)(f"{where}: {error}") from None
            values.append(value)
        return reads, writes, values if on_host else self.pack(*values)

    def _dimensions(self, what: str, given: Any, most: Sequence[int]) -> tuple[int, int, int]:
        parts = list(given) if isinstance(given, tuple | list) else [given]
        try:
            x, y, z = [operator.index(part) for part in parts] + [1] * (3 - len(parts))
            if parts and 1 <= x <= most[0] and 1 <= y <= most[1] and 1 <= z <= most[2]:
                return x, y, z
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"Launching {self._name!r}: the {what} is {given!r}, and must be one to three "
            f"integers from 1 up to {tuple(most)}."
        )


def _pointee(parameter: Parameter) -> np.dtype[Any] | None:
    if parameter.element == "void":
        return None
    return element_type("uint8" if parameter.element == "bool" else parameter.element)


def _format(parameter: Parameter) -> str:
    if parameter.kind in ("read", "write"):
        return "Q"
    if parameter.element == "bool":
        return "?"
    return _SELF_CHECKING.get(parameter.element, f"{parameter.nbytes}s")


def _pack_aligned(
    pack: Callable[..., bytes], vectors: list[tuple[int, int]], *values: Any
) -> bytes:
    packed = pack(*values)
    if any(values[index] % alignment for index, alignment in vectors):
        raise struct.error("misaligned")  # `bind` then explains.
    return packed


def _check_pointer(parameter: Parameter, array: Any) -> None:
    expected = _pointee(parameter)
    if expected is not None and array.dtype is not expected:
        raise InputError(
            f"it needs an array of {expected}, not {layout_of(array)}. Convert the values first."
        )
    if not array.contiguous:
        refuse_strides(array, "it")
    if parameter.lanes > 1 and (past := address_of(array) % parameter.alignment):
        raise InputError(
            f"it points to vectors of {parameter.lanes}, so it needs an address that is a multiple "
            f"of {parameter.alignment} bytes, and {layout_of(array)} starts {past} bytes past one. "
            "Slice at a whole vector, or copy the values to a new array."
        )


def _convert(parameter: Parameter, value: Any, on_host: bool) -> Any:
    """The value as the kernel will see it, so that the CPU and a GPU compute the same."""
    element = parameter.element
    try:
        if element in _SELF_CHECKING:
            code = "<" + _SELF_CHECKING[element]
            return struct.unpack(code, struct.pack(code, value))[0]
        if element == "bool" and isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
            return bool(value)
        if element == "bfloat16" and isinstance(value, Real | np.generic):
            rounded = np.array(float(value), element_type(element))
            return float(rounded) if on_host else rounded.tobytes()
        if parameter.kind == "struct" and len(raw := bytes(memoryview(value))) == parameter.nbytes:
            return raw
    except (struct.error, OverflowError, TypeError, ValueError):
        pass
    if "int" in element:
        needed = f"an integer from {np.iinfo(element).min} to {np.iinfo(element).max}"
    else:
        others = {"bool": "True or False", "void": f"a buffer of {parameter.nbytes} bytes"}
        needed = others.get(element, f"a number within the range of {element}")
    raise InputError(f"it needs {needed}, not {value!r}.")
