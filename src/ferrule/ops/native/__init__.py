"""The CPU kernels: C, built once for each instruction set, of which one is picked at run time."""

import ctypes
import functools
import os

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import CompileError, InputError, UnavailableError
from ferrule.ops.native import build
from ferrule.ops.native.binding import Library

STEP = 16  # as in matrix.h
CODE_ALIGNMENT = 64  # as in codes.h

_CACHE_LINE = 64
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


def padded_width(width: int) -> int:
    """The length of the float64 vectors that the CPU kernels keep for themselves."""
    return width + -width % STEP


def aligned_bytes(nbytes: int) -> NDArray[np.uint8]:
    """Uninitialised memory that starts on a cache line."""
    memory = np.empty(nbytes + _CACHE_LINE - 1, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + nbytes]


def padded_codes(width: int) -> int:
    """The length of the int8 vectors of the approximate indexes."""
    return width + -width % CODE_ALIGNMENT


def cpu_kernels() -> Library:
    """The fastest variant that this processor runs, or the one that FERRULE_CPU names."""
    return _chosen(os.environ.get("FERRULE_CPU"))


@functools.cache
def _chosen(forced: str | None) -> Library:
    variants = runnable_variants()
    if forced and forced not in variants:
        raise InputError(
            f"FERRULE_CPU is {forced!r}, but this processor runs {', '.join(variants)}. "
            "Use one of those, or unset it."
        )
    return _load(forced or variants[0])


@functools.cache
def _load(variant: str) -> Library:
    sources = build.read_sources(variant)
    try:
        path = build.library(build.Target.host(), variant, sources)
    except (build.BuildError, OSError) as error:
        raise CompileError(str(error)) from None
    texts = {name: text for files in sources.values() for name, text in files.items()}
    return Library(path, variant, texts.values())


@functools.cache
def runnable_variants() -> tuple[str, ...]:
    """The fastest first."""
    try:
        target = build.Target.host()
    except build.BuildError as error:
        raise UnavailableError(str(error)) from None
    runs = _x86_variants() if target.family == "x86_64" else {"dotprod": _has_dotprod(target)}
    return tuple(name for name in build.VARIANTS[target.family] if runs.get(name, True))


def _has_dotprod(target: build.Target) -> bool:
    if target.system == "linux":
        return bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)
    return target.system == "darwin"  # as every Apple processor for Macs has


def _x86_has(leaf: int, subleaf: int, register: str, *bits: int) -> bool:
    registers = np.empty(4, np.uint32)
    _load(build.PROCESSOR).read_cpuid(leaf, subleaf, registers)
    return all(int(registers["abcd".index(register)]) >> bit & 1 for bit in bits)


@functools.cache
def counts_by_lane(variant: str) -> bool:
    """Whether the kernels may use VPOPCNTDQ, which the first processors with AVX-512 VNNI lack."""
    return variant == "avx512vnni" and _x86_has(7, 0, "c", 14)


def _x86_variants() -> dict[str, bool]:
    processor, has = _load(build.PROCESSOR), _x86_has
    # FMA, MOVBE, OSXSAVE, AVX and F16C; then BMI1, AVX2 and BMI2.
    avx2 = has(1, 0, "c", 12, 22, 27, 28, 29) and has(7, 0, "b", 3, 5, 8)
    saved = processor.saved_registers() if avx2 else 0
    avx2 = avx2 and saved & 0x06 == 0x06
    # AVX-512 F, DQ, CD, BW and VL; then VNNI.
    avx512 = has(7, 0, "b", 16, 17, 28, 30, 31) and has(7, 0, "c", 11) and saved & 0xE0 == 0xE0
    return {"avx512vnni": avx2 and avx512, "avxvnni": avx2 and has(7, 1, "a", 4), "avx2": avx2}
