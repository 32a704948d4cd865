"""Compiling CUDA C++ with NVRTC, which needs no GPU."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrule.driver import nvrtc_library
from ferrule.driver.library import driver_version
from ferrule.driver.protocol import kernel_error
from ferrule.errors import CompileError, UnavailableError

_INSTALL = "pip install 'ferrule[cu13]' (or cu12, for a CUDA 12 driver)"
_PARAMETERS_HEADER = "ferrule_parameters.cuh"


@dataclass(frozen=True)
class Compiled:
    """A cubin or PTX, the entry point's symbol, and its parameters' codes (see the header)."""

    image: bytes
    entry: str
    parameters: tuple[int, ...]
    log: str


def version(install: str = _INSTALL) -> tuple[int, int]:
    try:
        return _version()
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise UnavailableError(
            f"NVRTC, the CUDA compiler library, could not be loaded ({cause}). Run: {install}"
        ) from error


def architecture(compute_capability: tuple[int, int]) -> str:
    """The best target for a card: its own, or PTX if the card is newer than the compiler."""
    number = compute_capability[0] * 10 + compute_capability[1]
    supported = _call("nvrtcGetSupportedArchs")
    if number in supported:
        return "sm_90a" if number == 90 else f"sm_{number}"
    return f"compute_{max((n for n in supported if n < number), default=min(supported))}"


@functools.cache
def builtin_headers() -> dict[str, str]:
    """Headers that NVRTC lacks, and the one that reveals a kernel's parameters."""
    folder = Path(__file__).with_name("include")
    return {
        "stdint.h": (folder / "stdint.h").read_text("utf-8"),
        "cstdint": (folder / "cstdint.h").read_text("utf-8"),
        _PARAMETERS_HEADER: (folder / _PARAMETERS_HEADER).read_text("utf-8"),
    }


@functools.cache
def toolkit_headers() -> str | None:
    """The folder that holds cuda_fp16.h and cuda_bf16.h."""
    from cuda.pathfinder import find_nvidia_header_directory

    if matching := nvrtc_library.headers_of(_version()[0]):
        return matching
    try:
        folder: str | None = find_nvidia_header_directory("cudart")
    except (OSError, RuntimeError):
        return None
    return folder


def compile_kernel(
    source: str, name: str, target: str, options: Sequence[str], headers: Mapping[str, str]
) -> Compiled:
    """Compile the kernel `name` (which may be a template instance) for a target such as sm_80."""
    flags = [f"--gpu-architecture={target}", *options]
    if not any(option.startswith(("-std", "--std")) for option in options):
        flags.append("--std=c++17")
    if folder := toolkit_headers():
        flags.append(f"--include-path={folder}")
    headers = {**builtin_headers(), **headers}
    reveal = f"ferrule_parameters::reveal<decltype(ferrule_parameters::of(&{name}))>"
    try:
        revealing = f'{source}\n#include "{_PARAMETERS_HEADER}"\n'
        image, (entry, codes), log = _compile(revealing, name, flags, headers, [name, reveal])
    except CompileError as error:
        # If the source compiles by itself, it was the name that failed.
        _compile(source, name, flags, headers, [])
        raise kernel_error(
            "entry",
            f"The source compiles, but has no entry point {name!r}. "
            "Give the name of one __global__ function, with its template arguments.",
            error.log,
        ) from None
    return Compiled(image, entry, tuple(map(int, re.findall(r"Li(\d+)E", codes))), log)


def _compile(
    source: str, name: str, flags: list[str], headers: Mapping[str, str], symbols: list[str]
) -> tuple[bytes, list[str], str]:
    file_name = re.sub(r"\W+", "_", name) + ".cu"
    texts, names = [text.encode() for text in headers.values()], [n.encode() for n in headers]
    program = _call(
        "nvrtcCreateProgram", source.encode(), file_name.encode(), len(names), texts, names
    )
    try:
        for symbol in symbols:
            _call("nvrtcAddNameExpression", program, symbol.encode())
        encoded = [flag.encode() for flag in flags]
        (status,) = _bindings().nvrtcCompileProgram(program, len(encoded), encoded)
        log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            hint = "" if toolkit_headers() else f" (for the CUDA headers, run: {_INSTALL})"
            raise kernel_error("compile", f"Kernel {name!r} did not compile{hint}:", log)
        image = _output(program, "CUBIN" if "=sm_" in flags[0] else "PTX")
        lowered = [_call("nvrtcGetLoweredName", program, s.encode()).decode() for s in symbols]
        return image, lowered, log
    finally:
        _bindings().nvrtcDestroyProgram(program)


def _output(program: Any, what: str) -> bytes:
    buffer = bytearray(_call(f"nvrtcGet{what}Size", program))
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


@functools.cache
def _version() -> tuple[int, int]:
    _, major, minor = _bindings().nvrtcVersion()
    return major, minor


@functools.cache
def _bindings() -> Any:
    """The NVRTC that matches cuda-bindings, or an older one if the driver can run only that."""
    from cuda.bindings import __version__, nvrtc

    wanted = min(int(__version__.partition(".")[0]), 13)
    with contextlib.suppress(UnavailableError):
        wanted = max(12, min(wanted, driver_version()[0]))
    with contextlib.suppress(OSError, RuntimeError):
        if nvrtc.nvrtcVersion()[1] == wanted:
            return nvrtc
    return nvrtc_library.load(wanted) or nvrtc


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_bindings(), name)(*arguments)
    if status:
        raise kernel_error("compile", f"{name} failed with {getattr(status, 'name', status)}.")
    return results[0] if results else None
