"""Runs C kernels with their arrays next to pages that cannot be touched, so a stray access kills.

Run as a program, it calls the function that its arguments name. That yields arrays, whose digest
is printed for each instruction set, with the guard after the arrays, and once with it before them.
"""

import ctypes
import functools
import hashlib
import importlib
import math
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ferrule.driver.cpu import CpuDriver
from ferrule.ops.native import runnable_variants

_guard_after = True
_libc = functools.cache(lambda: ctypes.CDLL(None))


def _bytes(count):
    """Filled with a pattern, so that nothing relies on fresh memory being zero."""
    inner = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for start in 0, mmap.PAGESIZE + inner:
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert _libc().mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    memory = pages[mmap.PAGESIZE + (inner - count) * _guard_after :][:count]
    memory[:] = 0xA5 if _guard_after else 0x7F
    return memory


def _empty(shape, dtype=float):
    shape, dtype = tuple(shape), np.dtype(dtype)
    return _bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def guarded(values):
    """A copy of an input, next to a guard page."""
    copy = _empty(values.shape, values.dtype)
    copy[...] = values
    return copy


def _guard_allocations():
    def for_kernels(plain):
        def allocate(*arguments, **named):
            made = plain(*arguments, **named)
            if not sys._getframe(1).f_globals["__name__"].startswith("ferrule.") or not made.size:
                return made
            return guarded(made) if plain.__name__ == "zeros" else _empty(made.shape, made.dtype)

        return allocate

    def allocate_on_device(self, nbytes, owner):
        memory = _bytes(nbytes)
        owner[memory.ctypes.data] = memory
        return memory.ctypes.data

    np.empty, np.zeros = for_kernels(np.empty), for_kernels(np.zeros)
    CpuDriver._allocate = allocate_on_device


def run_guarded(function, *arguments):
    if sys.platform == "win32":
        pytest.skip("needs mprotect")
    command = [sys.executable, "-X", "faulthandler", "-m", __name__, function.__module__]
    return subprocess.run(
        [*command, function.__name__, *map(str, arguments)],
        capture_output=True, text=True, cwd=Path(__file__).parents[3],
    )  # fmt: skip


def assert_stays_in_bounds(function, *arguments):
    """And that `function` yields the same bits on every instruction set."""
    done = run_guarded(function, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    digests = [line.split()[-1] for line in done.stdout.splitlines()]
    assert len(digests) == len(runnable_variants()) + 1 and len(set(digests)) == 1, done.stdout


def main(module, name, *arguments):
    global _guard_after
    function = getattr(importlib.import_module(module), name)
    _guard_allocations()
    runs = [(variant, True) for variant in runnable_variants()] + [("", False)]
    for os.environ["FERRULE_CPU"], _guard_after in runs:
        digest = hashlib.sha256()
        for result in function(*arguments):
            digest.update(np.ascontiguousarray(result).tobytes())
        print(os.environ["FERRULE_CPU"], digest.hexdigest(), flush=True)


if __name__ == "__main__":
    importlib.import_module(__spec__.name).main(*sys.argv[1:])  # the module that tests import
