"""The structs of Arrow's C data, C stream and C device interfaces."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_void_p
from typing import Any


class Schema(ctypes.Structure):
    """ArrowSchema"""


Schema._fields_ = [
    ("format", c_char_p),
    ("name", c_char_p),
    ("metadata", c_void_p),
    ("flags", c_int64),
    ("n_children", c_int64),
    ("children", POINTER(POINTER(Schema))),
    ("dictionary", c_void_p),
    ("release", c_void_p),
    ("private_data", c_void_p),
]


class Array(ctypes.Structure):
    """ArrowArray"""


Array._fields_ = [
    ("length", c_int64),
    ("null_count", c_int64),
    ("offset", c_int64),
    ("n_buffers", c_int64),
    ("n_children", c_int64),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(Array))),
    ("dictionary", c_void_p),
    ("release", c_void_p),
    ("private_data", c_void_p),
]


class DeviceArray(ctypes.Structure):
    """ArrowDeviceArray. For CUDA, `sync_event` points to an event handle; it is not the handle."""

    _fields_ = [
        ("array", Array),
        ("device_id", c_int64),
        ("device_type", c_int32),
        ("sync_event", POINTER(c_void_p)),
        ("reserved", c_int64 * 3),
    ]


# These release the GIL: a producer may compute the next chunk on threads that need it.
_STREAM_FIELDS: list[tuple[str, Any]] = [
    ("get_schema", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)),
    ("get_next", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)),
    ("get_last_error", ctypes.CFUNCTYPE(c_char_p, c_void_p)),
    ("release", c_void_p),
    ("private_data", c_void_p),
]


class Stream(ctypes.Structure):
    """ArrowArrayStream"""

    _fields_ = _STREAM_FIELDS


class DeviceStream(ctypes.Structure):
    """ArrowDeviceArrayStream"""

    _fields_ = [("device_type", c_int32), *_STREAM_FIELDS]
