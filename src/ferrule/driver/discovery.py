"""Finding a usable card, and saying exactly what is missing when there is none."""

import ctypes
import os
import sys

from ferrule.driver import nvrtc
from ferrule.driver.protocol import Driver
from ferrule.errors import DeviceError, UnavailableError

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE = 100
_POINTER_DEVICE_ORDINAL = 9
_initialised_in: int | None = None


class NoGpuError(UnavailableError):
    """There is no GPU to use, as opposed to one that does not work."""


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the installed driver supports. Needs no Python package."""
    version = ctypes.c_int()
    load_library().cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def open_cuda(ordinal: int) -> Driver:
    """Check the driver library, the bindings, NVRTC and their versions, then open a card."""
    _initialise()
    version = driver_version()
    if version < (12, 0):
        raise UnavailableError(
            "The NVIDIA driver supports CUDA {}.{}, and 12.0 or later is needed. "
            "Update the driver.".format(*version)
        )
    install = f"pip install 'ferrule[cu{min(version[0], 13)}]'"
    try:
        from ferrule.driver import cuda
    except ImportError as error:
        raise UnavailableError(
            f"A GPU is present, but importing cuda-bindings failed ({error}). Run: {install}"
        ) from error
    compiler = nvrtc.version(install)
    if compiler[0] > version[0]:
        raise UnavailableError(
            f"NVRTC is version {compiler[0]}.{compiler[1]}, but the driver supports only CUDA "
            f"{version[0]}.{version[1]}. Update the driver, or run: {install}"
        )
    try:
        count = cuda.call("cuDeviceGetCount")
        if ordinal >= count:
            raise UnavailableError(
                f"There is no cuda:{ordinal}: {count} card(s) are visible, numbered from 0. "
                "Choose one of those, or check CUDA_VISIBLE_DEVICES."
            )
        return cuda.CudaDriver(ordinal)
    except (DeviceError, RuntimeError) as error:
        raise UnavailableError(
            f"Opening a context on cuda:{ordinal} failed: {error}. Check with nvidia-smi that the "
            "card has free memory and is not reserved by another process."
        ) from error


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


def _initialise() -> None:
    global _initialised_in
    if _initialised_in not in (None, os.getpid()):
        raise UnavailableError(
            "CUDA was started before this process was forked, and does not survive a fork. "
            "Start worker processes with the 'spawn' or 'forkserver' method."
        )
    library = load_library()
    status = library.cuInit(0)
    if status == _NO_DEVICE:
        raise NoGpuError(
            "The NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "or use device='cpu'."
        )
    if status:
        name = ctypes.c_char_p()
        library.cuGetErrorName(status, ctypes.byref(name))
        raise UnavailableError(
            f"cuInit failed with {name.value.decode() if name.value else status}. Check that "
            "nvidia-smi works, and that this process was not forked from one that uses CUDA."
        )
    _initialised_in = os.getpid()
