"""Producers and consumers written from the C headers. They share no code with ferrule."""

import ctypes
import struct
from dataclasses import dataclass, field

import numpy as np

CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
GETTER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Structs and callbacks must outlive whoever may still call them.
FOREVER = []


def store(layout, *values):
    memory = ctypes.create_string_buffer(struct.pack(layout, *values))
    FOREVER.append(memory)
    return ctypes.addressof(memory)


def load(layout, address):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def callback(function, kind=CALLBACK):
    FOREVER.append(kind(function))
    return ctypes.cast(FOREVER[-1], ctypes.c_void_p).value


def text(value):
    return store(f"{len(value) + 1}s", value.encode())


def pointers(values):
    return store(f"{len(values)}Q", *values)


class Tensor:
    """A DLPack producer of float32 host memory, any field of which can be overridden."""

    def __init__(self, values, **fields):
        self.values, self.released, self.streams = values, 0, []
        self.fields = {
            "version": (1, 0),
            "flags": 0,
            "data": values.ctypes.data,
            "device": (1, 0),
            "dtype": (2, 32, 1),
            "shape": values.shape,
            "strides": None,
            "byte_offset": 0,
            **fields,
        }

    def __dlpack_device__(self):
        return self.fields["device"]

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        self.streams.append(stream)
        f = self.fields
        head = (*f["version"], 0, callback(self._delete), f["flags"])
        managed = store("IIQQQQiiiBBHQQQ", *head, *self._tensor())
        return new_capsule(managed, b"dltensor_versioned", None)

    def _tensor(self):
        f = self.fields
        ndim = len(f["shape"])
        shape = store(f"{ndim}q", *f["shape"])
        strides = store(f"{ndim}q", *f["strides"]) if f["strides"] else 0
        return f["data"], *f["device"], ndim, *f["dtype"], shape, strides, f["byte_offset"]

    def _delete(self, _):
        self.released += 1


class OldTensor(Tensor):
    """A producer from before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        managed = store("QiiiBBHQQQQQ", *self._tensor(), 0, callback(self._delete))
        return new_capsule(managed, b"dltensor", None)


class Counted:
    """Passes on a real library's DLPack export, and counts the calls of its deleter."""

    def __init__(self, array):
        self.array, self.released = array, 0
        self.device = array.__dlpack_device__()

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        self.array = None  # From here on only the export keeps the memory alive.
        try:
            slot = open_capsule(capsule, b"dltensor_versioned") + 16
        except ValueError:
            slot = open_capsule(capsule, b"dltensor") + 56
        deleter = ctypes.c_void_p.from_address(slot)
        original = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(deleter.value)

        def delete(managed):
            self.released += 1
            original(managed)

        deleter.value = callback(delete)
        return capsule


def read_dlpack(capsule):
    """The fields of a versioned capsule, which stays unconsumed."""
    fields = load("IIQQQQiiiBBHQQQ", open_capsule(capsule, b"dltensor_versioned"))
    ndim = fields[8]
    return {
        "major": fields[0],
        "flags": fields[4],
        "data": fields[5] + fields[14],
        "device": fields[6:8],
        "dtype": fields[9:12],
        "shape": load(f"{ndim}q", fields[12]),
    }


class OnlyDLPack:
    """Hides what an array is, so that it can only be taken through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Interface:
    """Offers nothing but a CUDA array interface."""

    def __init__(self, interface, owner=None, **changes):
        self.owner = owner
        self.__cuda_array_interface__ = {**interface, **changes}


@dataclass
class Column:
    """An Arrow array. A buffer is a NumPy array, None, or an address."""

    format: str
    length: int
    buffers: list
    children: list = field(default_factory=list)
    offset: int = 0
    null_count: int = 0
    name: str = ""


def numbers(values, **fields):
    code = {"float32": "f", "float64": "g", "float16": "e", "int32": "i", "int8": "c"}
    defaults = {"length": values.size - fields.get("offset", 0), "buffers": [None, values.ravel()]}
    return Column(code[values.dtype.name], **{**defaults, **fields})


def bitmap(length, nulls):
    valid = np.ones(length, bool)
    valid[list(nulls)] = False
    return np.packbits(valid, bitorder="little")


def as_list(kind, matrix, *, skipped_rows=0, skipped_values=0):
    """`matrix` behind rows and values of NaN, which only the two offsets skip."""
    rows, width = matrix.shape
    padding = np.full(skipped_values + skipped_rows * width, np.nan, matrix.dtype)
    child = numbers(np.concatenate([padding, matrix.ravel()]), offset=skipped_values)
    index_type = np.int64 if kind.endswith("L") else np.int32
    offsets = np.arange(skipped_rows + rows + 1, dtype=index_type) * width
    if kind == "+w":
        return Column(f"+w:{width}", rows, [None], [child], skipped_rows)
    if kind in ("+l", "+L"):
        return Column(kind, rows, [None, offsets], [child], skipped_rows)
    sizes = np.full(skipped_rows + rows, width, index_type)
    return Column(kind, rows, [None, offsets[:-1], sizes], [child], skipped_rows)


class DeviceColumn:
    """An Arrow device array producer.

    `place` moves a NumPy buffer to the device and returns its address there.
    """

    def __init__(self, column, device=(1, -1), place=None, event=None):
        self.device, self.event = device, event
        self.place = place or (lambda buffer: buffer.ctypes.data)
        self.released = self.schemas_released = 0
        self.column, self.addresses = column, {}
        self._place_all(column)

    def _place_all(self, column):
        for buffer in column.buffers:
            if isinstance(buffer, np.ndarray):
                self.addresses[id(buffer)] = self.place(buffer)
        for child in column.children:
            self._place_all(child)

    def address_of(self, buffer):
        return self.addresses[id(buffer)] if isinstance(buffer, np.ndarray) else buffer or 0

    def __arrow_c_device_array__(self, requested_schema=None, **options):
        return (
            new_capsule(self.schema(), b"arrow_schema", None),
            new_capsule(self.array(), b"arrow_device_array", None),
        )

    def schema(self):
        return self._schema(self.column, self._release_schema)

    def array(self):
        kind, ordinal = self.device
        event = pointers([self.event]) if self.event else 0
        fields = self._array(self.column, self._release)
        return store("5q5QqiQ3q", *fields, ordinal, kind, event, 0, 0, 0)

    def _schema(self, column, release):
        children = pointers([self._schema(child, self._never) for child in column.children])
        head = text(column.format), text(column.name), 0, 2, len(column.children)
        return store("3Q2q4Q", *head, children, 0, callback(release), 0)

    def _array(self, column, release):
        buffers = pointers([self.address_of(buffer) for buffer in column.buffers])
        children = pointers([store("5q5Q", *self._array(c, self._never)) for c in column.children])
        counts = len(column.buffers), len(column.children)
        head = column.length, column.null_count, column.offset, *counts
        return *head, buffers, children, 0, callback(release), 0

    def _release(self, array):
        self.released += 1
        ctypes.c_void_p.from_address(array + 64).value = None

    def _release_schema(self, schema):
        self.schemas_released += 1
        ctypes.c_void_p.from_address(schema + 56).value = None

    def _never(self, _):
        self.released += 1000  # Only the root may be released by a consumer.


class DeviceStream:
    """An Arrow device stream of some `DeviceColumn`s."""

    def __init__(self, chunks):
        self.chunks, self.released = chunks, 0

    def __arrow_c_device_stream__(self, requested_schema=None, **options):
        waiting = list(self.chunks)

        def get_schema(_, out):
            ctypes.memmove(out, self.chunks[0].schema(), 72)
            return 0

        def get_next(_, out):
            ctypes.memmove(out, waiting.pop(0).array() if waiting else store("128x"), 128)
            return 0

        getters = [callback(function, GETTER) for function in (get_schema, get_next)]
        stream = store("i5Q", self.chunks[0].device[0], *getters, 0, callback(self._release), 0)
        return new_capsule(stream, b"arrow_device_array_stream", None)

    def _release(self, stream):
        self.released += 1
        ctypes.c_void_p.from_address(stream + 32).value = None


def read_sync_event(capsule):
    """The event handle in an Arrow device array capsule, which stays unconsumed."""
    pointer = load("5q5QqiQ", open_capsule(capsule, b"arrow_device_array"))[-1]
    return load("Q", pointer)[0] if pointer else None


def read_device_array(capsule):
    """The device, and the length and data address of the innermost child."""
    fields = load("5q5Qqi", open_capsule(capsule, b"arrow_device_array"))
    device = fields[11], fields[10]
    while fields[4]:
        fields = load("5q5Q", load("Q", fields[6])[0])
    return device, fields[0], load("2Q", fields[5])[1]
