"""Turns this package's .cu files, and its NumPy functions, into work on a stream."""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.errors import FerruleError
from ferrule.runtime import Array, Event, Kernel, Stream
from ferrule.runtime.array import outlive_device

ELEMENTS_PER_TASK = 1 << 26  # on the CPU: few enough that an interrupt is felt quickly

_FOLDER = Path(__file__).parents[1]
_ENTRY = re.compile(r"__global__ void\s+(?:\w+(?:bounds__\([^)]*\)|BOUNDS)\s+)?(\w+)\(([^)]*)\)")
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_ELEMENTS = {
    "int8": "int8",
    "uint8": "u8",
    "int16": "short",
    "uint16": "u16",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "i64",
    "uint64": "u64",
    "float16": "Float16",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
}


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


class GpuKernel(Kernel):
    """A kernel of this package, which can be launched with its arguments named as in its source."""

    def __init__(self, path: Path, name: str, defines: Mapping[str, int | str]) -> None:
        source = path.read_text(encoding="utf-8")
        options = [f"-D{key}={value}" for key, value in sorted(defines.items())]
        super().__init__(source, name, options=options, headers=_headers(source, path.parent, {}))
        self._parameters = re.findall(r"(\w+)\s*(?:,|$)", dict(_ENTRY.findall(source))[name])
        self._in_order = operator.itemgetter(*self._parameters)

    def __call__(
        self, stream: Stream, grid: Any, block: int, /, shared: int = 0, **arguments: object
    ) -> Event:
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self.name} takes {self._parameters}, not {list(arguments)}")
        return stream.launch(self, grid, block, *self._in_order(arguments), shared=shared)


def _headers(source: str, folder: Path, found: dict[str, str]) -> dict[str, str]:
    for name in _INCLUDE.findall(source):
        if name not in found:
            path = folder / name if (folder / name).exists() else _FOLDER / "include" / name
            found[name] = path.read_text(encoding="utf-8")
            _headers(found[name], folder, found)
    return found


@functools.cache
def kernel_files() -> dict[str, Path]:
    """The file of every kernel under ops/. No two kernels share a name."""
    paths = sorted(_FOLDER.rglob("*.cu"))
    return {name: path for path in paths for name, _ in _ENTRY.findall(path.read_text("utf-8"))}


@functools.cache
def gpu_kernel(name: str, **defines: int | str) -> GpuKernel:
    """Headers come from the kernel's own folder, or else from include/."""
    return GpuKernel(kernel_files()[name], name, defines)


def subwarp_lanes(width: int) -> int:
    """How many threads share one vector in subwarp.cuh."""
    return 8 if width <= 256 else 32


@functools.cache
def element_name(dtype: np.dtype[Any]) -> str:
    """What kernels call an element type."""
    return _ELEMENTS[dtype.name]


@functools.cache
def subwarp_kernel(name: str, dtype: np.dtype[Any], width: int, **defines: int | str) -> GpuKernel:
    """A kernel that reads vectors of this type and width through subwarp.cuh."""
    return gpu_kernel(name, ELEMENT=element_name(dtype), LANES=subwarp_lanes(width), **defines)


def subwarp_blocks(subwarps: int, width: int, threads: int = 256) -> int:
    """The thread blocks that give `subwarps` subwarps."""
    return ceil_div(subwarps * subwarp_lanes(width), threads)


def padded_width(width: int) -> int:
    """The length of the float64 vectors that kernels keep for themselves."""
    return ceil_div(width, 128) * 128


# A device remembers its kernels, so a kernel per closure would keep the closure's arrays alive.
_tasks: dict[int, Callable[..., object]] = {}
_task_numbers = itertools.count()


@functools.cache
def _task_kernel(name: str, reads: int, writes: int) -> Kernel:
    signature = ", ".join(["long long"] + ["const void*"] * reads + ["void*"] * writes)
    return Kernel(
        None, name, signature=signature, cpu=lambda number, *views: _tasks.pop(number)(*views)
    )


def run_on_cpu(
    stream: Stream,
    function: Callable[..., object],
    *,
    reads: Sequence[Array | None] = (),
    writes: Sequence[Array | None] = (),
) -> Event:
    """Queues `function(*reads, *writes)`, which gets NumPy views, on a stream of the CPU device."""
    kernel, number = _task_kernel(function.__name__, len(reads), len(writes)), next(_task_numbers)
    _tasks[number] = function
    try:
        return stream.launch(kernel, 1, 1, number, *reads, *writes)
    except FerruleError:
        _tasks.pop(number, None)
        raise


def host_views(
    stream: Stream, *, reads: Sequence[Array | None] = (), writes: Sequence[Array | None] = ()
) -> list[Any]:
    """NumPy views of arrays of the CPU device, once the earlier work on them is done.

    This is for long work, which the calling thread does itself so that it can be interrupted.
    The caller keeps the arrays alive, and finishes before it queues more work on them.
    """
    views: list[Any] = []

    def lend(*given: Any) -> None:
        views.extend(given)

    for array in (*reads, *writes):
        if array is not None:
            outlive_device(array)  # closing it waits for streams, but not for this thread
    run_on_cpu(stream, lend, reads=reads, writes=writes).wait()
    return views


def row_blocks(count: int, width: int, elements: int = 1 << 16) -> list[slice]:
    """Slices of `count` rows whose float64 temporaries stay in a core's cache."""
    step = max(1, elements // width)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
