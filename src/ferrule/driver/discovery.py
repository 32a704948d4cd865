"""Finding a usable card, and saying exactly what is missing when there is none."""

import ctypes
import os

from ferrule.driver import nvrtc
from ferrule.driver.library import NoGpuError, driver_version, install_command, load_library
from ferrule.driver.protocol import Driver
from ferrule.errors import DeviceError, UnavailableError

_NO_DEVICE = 100
_initialised_in: int | None = None


def open_cuda(ordinal: int) -> Driver:
    """Check the driver library, the bindings, NVRTC and their versions, then open a card."""
    _initialise()
    version = driver_version()
    if version < (12, 0):
        raise UnavailableError(
            "The NVIDIA driver supports CUDA {}.{}, and 12.0 or later is needed. "
            "Update the driver.".format(*version)
        )
    install = install_command(version[0])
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
