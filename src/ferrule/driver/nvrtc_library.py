"""A chosen NVRTC, for when NVIDIA's bindings load another: they take the newest that they find."""

import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Where NVIDIA's wheels put the compiler and the CUDA headers, by major version.
_WHEELS = {12: ("cuda_nvrtc", "cuda_runtime"), 13: ("cu13", "cu13")}
_Pointer = ctypes.c_void_p


def _in_wheels(package: str, pattern: str) -> Path | None:
    folders = (Path(entry, "nvidia", package) for entry in sys.path)
    return next((found for folder in folders for found in sorted(folder.glob(pattern))), None)


def headers_of(major: int) -> str | None:
    found = _in_wheels(_WHEELS[major][1], "include/cuda_fp16.h") if major in _WHEELS else None
    return None if found is None else str(found.parent)


def load(major: int) -> "Library | None":
    """From its wheel, or else from the system."""
    windows = os.name == "nt"
    name = f"nvrtc64_{major}0_0.dll" if windows else f"libnvrtc.so.{major}"
    path = _in_wheels(_WHEELS[major][0], f"{'bin/**' if windows else 'lib'}/{name}")
    try:
        # NVRTC opens these by name when it first compiles, and may not look beside itself.
        for builtins in path.parent.glob("*nvrtc-builtins*") if path else ():
            if builtins.suffix != ".a" and ".alt" not in builtins.name:
                ctypes.CDLL(str(builtins))
        return Library(ctypes.CDLL(str(path or name)))
    except OSError:
        return None


class Library:
    """The functions of `cuda.bindings.nvrtc` that we use. Each returns a status, then results."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Callable[..., tuple[Any, ...]]:
        function, results = getattr(self._library, name), _RESULTS.get(name, ())

        def call(*arguments: Any) -> tuple[Any, ...]:
            places = [kind() for kind in results]
            status = function(*map(_plain, arguments), *map(ctypes.byref, places))
            return status, *(place.value for place in places)

        return call

    def nvrtcCreateProgram(self, *arguments: Any) -> tuple[int, _Pointer]:
        program = _Pointer()
        create = self._library.nvrtcCreateProgram
        return create(ctypes.byref(program), *map(_plain, arguments)), program

    def nvrtcDestroyProgram(self, program: _Pointer) -> tuple[int]:
        return (self._library.nvrtcDestroyProgram(ctypes.byref(program)),)

    def nvrtcGetSupportedArchs(self) -> tuple[int, list[int]]:
        numbers = (ctypes.c_int * self.nvrtcGetNumSupportedArchs()[1])()
        return self._library.nvrtcGetSupportedArchs(numbers), list(numbers)


_RESULTS: dict[str, tuple[Any, ...]] = {
    "nvrtcVersion": (ctypes.c_int, ctypes.c_int),
    "nvrtcGetNumSupportedArchs": (ctypes.c_int,),
    "nvrtcGetLoweredName": (ctypes.c_char_p,),
    **{f"nvrtcGet{what}Size": (ctypes.c_size_t,) for what in ("ProgramLog", "CUBIN", "PTX")},
}


def _plain(argument: Any) -> Any:
    if isinstance(argument, list):
        return (ctypes.c_char_p * len(argument))(*argument)
    if isinstance(argument, bytearray):
        return (ctypes.c_char * len(argument)).from_buffer(argument)
    return argument
