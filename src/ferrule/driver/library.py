"""The NVIDIA driver's own library, which needs no Python package."""

import ctypes
import os
import sys

from ferrule.errors import UnavailableError

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_POINTER_DEVICE_ORDINAL = 9


class NoGpuError(UnavailableError):
    """There is no GPU to use, as opposed to one that does not work."""


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the installed driver supports. Needs no Python package."""
    version = ctypes.c_int()
    load_library().cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def install_command(driver_major: int) -> str:
    return f"pip install 'ferrule[cu{min(max(driver_major, 12), 13)}]'"


def card_holding(address: int) -> int | None:
    """The ordinal of the card that has this address, if CUDA is running and knows it."""
    ordinal = ctypes.c_int()
    try:
        ask = load_library().cuPointerGetAttribute
    except UnavailableError:
        return None
    failed = ask(ctypes.byref(ordinal), _POINTER_DEVICE_ORDINAL, ctypes.c_uint64(address))
    return None if failed else ordinal.value


def load_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError as error:
        kind = UnavailableError if os.path.exists("/dev/nvidiactl") else NoGpuError
        raise kind(
            f"No NVIDIA driver was found: {_LIBRARY} could not be loaded. Install the driver "
            "(start a container with --gpus all), or use device='cpu'."
        ) from error
