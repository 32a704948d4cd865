"""The few CPython calls that open a capsule."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ferrule.errors import InputError


def _function(name: str, result: Any, *arguments: Any) -> Any:
    # Setting argtypes on `ctypes.pythonapi.<name>` would change it for every other library.
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


is_named = _function("PyCapsule_IsValid", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
# A capsule keeps the pointer to its name, so the new name must be a module constant.
rename = _function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
_pointer = _function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def address_in(capsule: object, name: bytes) -> int:
    """The address of the struct that a capsule called `name` holds."""
    try:
        address: int = _pointer(capsule, name)
    except ValueError:
        raise InputError(
            f"the producer returned {capsule!r:.80}, expected a capsule named {name.decode()!r}"
        ) from None
    return address


@lru_cache(maxsize=64)
def release_function(address: int) -> Callable[[int], None]:
    """A producer's `void release(T*)`. It runs with the GIL, as it would in a destructor."""
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)


class Claim:
    """The duty to call a producer's release function, exactly once.

    `storage` is whatever must stay alive until then.
    """

    __slots__ = ("_pending",)

    def __init__(self, function: int | None, argument: int, storage: object = None) -> None:
        self._pending = [(release_function(function), argument, storage)] if function else []

    def release(self) -> None:
        try:
            function, argument, _storage = self._pending.pop()  # Only one thread can pop it.
        except IndexError:
            return
        function(argument)

    __del__ = release
