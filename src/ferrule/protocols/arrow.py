"""Arrow arrays and streams, taken through the PyCapsule interface and described as trees."""

from __future__ import annotations

import ctypes
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import InputError
from ferrule.protocols import arrow_abi as abi
from ferrule.protocols.capsule import Claim, address_in
from ferrule.protocols.view import HOST, Place

_NUMBERS = {
    "c": "int8", "s": "int16", "i": "int32", "l": "int64",
    "C": "uint8", "S": "uint16", "I": "uint32", "L": "uint64",
    "e": "float16", "f": "float32", "g": "float64",
}  # fmt: skip
# Other formats, by how they start.
_NAMES = {
    "n": "null", "b": "bool", "u": "string", "U": "large_string", "vu": "string_view",
    "z": "binary", "Z": "large_binary", "vz": "binary_view", "w:": "fixed_size_binary",
    "d:": "decimal", "t": "date or time", "+l": "list", "+L": "large_list", "+vl": "list_view",
    "+vL": "large_list_view", "+w:": "fixed_size_list", "+s": "struct", "+m": "map",
    "+u": "union", "+r": "run_end_encoded", "dictionary": "dictionary",
}  # fmt: skip
_MAX_DEPTH = 32


class Node(NamedTuple):
    """One array of the tree, with its part of the schema. A missing buffer has address 0."""

    format: str
    name: str
    length: int
    offset: int
    null_count: int
    buffers: tuple[int, ...]
    children: tuple[Node, ...]

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The element type, if this is a column of numbers."""
        return np.dtype(_NUMBERS[self.format]) if self.format in _NUMBERS else None

    @property
    def type_name(self) -> str:
        known = (name for start, name in _NAMES.items() if self.format.startswith(start))
        name = _NUMBERS.get(self.format) or next(known, f"Arrow format {self.format!r}")
        return f"{name}<{self.children[0].type_name}>" if "list" in name and self.children else name


class ArrowChunk(NamedTuple):
    """An imported array: ready after `event` and valid until `claim` is released."""

    root: Node
    place: Place
    event: int | None
    claim: Claim


def offers_array(source: object) -> bool:
    return hasattr(source, "__arrow_c_device_array__") or hasattr(source, "__arrow_c_array__")


def offers_stream(source: object) -> bool:
    return hasattr(source, "__arrow_c_device_stream__") or hasattr(source, "__arrow_c_stream__")


def take(source: Any, *, limit: int | None = None) -> list[ArrowChunk]:
    """The chunks that have rows (at most `limit`), or else a single empty one."""
    if offers_array(source):
        return [_take_array(source)]
    chunks: list[ArrowChunk] = []
    try:
        with closing(_take_stream(source)) as stream:
            for chunk in islice(stream, limit):
                chunks.append(chunk)
    except BaseException:
        for chunk in chunks:
            chunk.claim.release()
        raise
    return chunks


def _take_array(source: Any) -> ArrowChunk:
    ours = abi.DeviceArray()
    on_device = hasattr(source, "__arrow_c_device_array__")
    if on_device:
        schema_capsule, array_capsule = source.__arrow_c_device_array__()
        address, size = address_in(array_capsule, b"arrow_device_array"), ctypes.sizeof(ours)
    else:
        schema_capsule, array_capsule = source.__arrow_c_array__()
        address, size = address_in(array_capsule, b"arrow_array"), ctypes.sizeof(ours.array)
    schema = abi.Schema.from_address(address_in(schema_capsule, b"arrow_schema"))
    # A consumer moves the struct out, and marks the original as released.
    ctypes.memmove(ctypes.addressof(ours), address, size)
    abi.Array.from_address(address).release = None
    if not ours.array.release:
        raise InputError("found an Arrow array that was already released, expected a fresh export")
    with _claimed(schema):
        return _chunk(schema, ours, on_device)


def _take_stream(source: Any) -> Generator[ArrowChunk, None, None]:
    stream: abi.Stream | abi.DeviceStream
    on_device = hasattr(source, "__arrow_c_device_stream__")
    if on_device:
        held = source.__arrow_c_device_stream__()
        stream = abi.DeviceStream.from_address(address_in(held, b"arrow_device_array_stream"))
    else:
        held = source.__arrow_c_stream__()
        stream = abi.Stream.from_address(address_in(held, b"arrow_array_stream"))

    def call(function: Any, result: ctypes.Structure) -> None:
        if code := function(ctypes.addressof(stream), ctypes.addressof(result)):
            cause = stream.get_last_error(ctypes.addressof(stream)) or b"no message"
            raise InputError(f"the Arrow stream failed ({code}): {cause.decode(errors='replace')}")

    with ExitStack() as claims:
        claims.enter_context(_claimed(stream))
        schema = abi.Schema()
        call(stream.get_schema, schema)
        claims.enter_context(_claimed(schema))
        any_rows = False
        while True:
            ours = abi.DeviceArray()
            call(stream.get_next, ours)
            if not ours.array.release:
                break
            chunk = _chunk(schema, ours, on_device)
            if chunk.root.length:
                any_rows = True
                yield chunk
            else:
                chunk.claim.release()
        if not any_rows:
            place = Place(stream.device_type, -1) if on_device else HOST
            yield ArrowChunk(_node(schema, None), place, None, Claim(None, 0))


@contextmanager
def _claimed(struct: abi.Schema | abi.Stream | abi.DeviceStream) -> Iterator[None]:
    if not struct.release:
        raise InputError("found an Arrow export that was already released, expected a fresh one")
    claim = Claim(struct.release, ctypes.addressof(struct))
    try:
        yield
    finally:
        claim.release()


def _chunk(schema: abi.Schema, ours: abi.DeviceArray, on_device: bool) -> ArrowChunk:
    claim = Claim(ours.array.release, ctypes.addressof(ours), ours)
    try:
        root = _node(schema, ours.array)
    except BaseException:
        claim.release()
        raise
    place = Place(ours.device_type, ours.device_id) if on_device else HOST
    return ArrowChunk(root, place, ours.sync_event[0] if ours.sync_event else None, claim)


def _node(schema: abi.Schema, array: abi.Array | None, depth: int = 0) -> Node:
    """Without `array`, an array of this schema that has no rows."""
    if depth > _MAX_DEPTH:
        raise InputError(f"found Arrow types nested more than {_MAX_DEPTH} deep, expected vectors")
    # A dictionary's own format is that of its indices, which would pass for numbers.
    form = "dictionary" if schema.dictionary else (schema.format or b"").decode(errors="replace")
    name = (schema.name or b"").decode(errors="replace")
    fields = _children(schema, schema.n_children)
    if array is None:
        return Node(form, name, 0, 0, 0, (), tuple(_node(f, None, depth + 1) for f in fields))
    if array.length < 0 or array.offset < 0:
        raise InputError(
            f"found an Arrow array of length {array.length} at offset {array.offset}, "
            "expected neither to be negative"
        )
    # No layout that holds vectors has more than three buffers.
    count = min(array.n_buffers, 3) if array.buffers else 0
    buffers = tuple(array.buffers[i] or 0 for i in range(count))
    pairs = zip(fields, _children(array, len(fields)), strict=True)
    children = tuple(_node(field, child, depth + 1) for field, child in pairs)
    return Node(form, name, array.length, array.offset, array.null_count, buffers, children)


def _children(parent: abi.Schema | abi.Array, expected: int) -> list[Any]:
    pointers = parent.children[: parent.n_children] if parent.children else []
    found = [pointer.contents for pointer in pointers if pointer]
    if len(found) != expected:
        raise InputError(f"found an Arrow array with {len(found)} children, expected {expected}")
    return found
