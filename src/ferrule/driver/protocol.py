"""The calls that the runtime makes of a driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from ferrule.errors import CompileError

# Only the driver that made a handle looks inside it.
Handle: TypeAlias = Any

# Grid x, y, z, block x, y, z, and the bytes of dynamic shared memory.
Geometry: TypeAlias = tuple[int, int, int, int, int, int, int]

KEEP_EVERYTHING = 2**64 - 1


@dataclass(frozen=True)
class Limits:
    """What a device can do. Sizes are in bytes."""

    compute_capability: tuple[int, int]
    multiprocessors: int
    shared_memory: int
    total_memory: int
    threads_per_block: int = 1024
    block: tuple[int, int, int] = (1024, 1024, 64)
    grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    float64_slowdown: int = 2  # Beside float32: 2 on data-centre cards, 32 or 64 on most others.


@dataclass(frozen=True)
class Program:
    """One kernel in the form that a driver loads: an image for CUDA, a function for the CPU."""

    entry: str
    image: bytes = b""
    parameter_sizes: Sequence[int] = ()
    function: Callable[..., object] | None = None


@dataclass(frozen=True)
class Function:
    """A loaded kernel, with the limits that its use of registers and shared memory sets."""

    handle: Handle
    threads_per_block: int
    shared_memory: int


def kernel_error(
    stage: Literal["compile", "load", "entry"], message: str, log: str = ""
) -> CompileError:
    """A `CompileError` that tells its `stage`, and carries the compiler's `log`."""
    error = CompileError(f"{message}\n{log}".rstrip())
    error.stage, error.log = stage, log
    return error


class Driver(Protocol):
    """One device. A failed call raises `DeviceError`, a failed allocation `OutOfMemoryError`.

    Calls are made between `select` and `restore`. Those that take a stream first only queue work.
    """

    kind: Literal["cuda", "cpu"]
    name: str
    ordinal: int
    limits: Limits

    def select(self) -> Handle:
        """Make this device current in this thread. Returns what `restore` needs, or None."""

    def restore(self, previous: Handle) -> None: ...

    def synchronize_context(self) -> None:
        """Wait for all work on the device, other libraries' too. Needs no `select`."""

    def close(self) -> None: ...

    def create_stream(self) -> Handle: ...

    def import_stream(self, address: int) -> Handle:
        """A handle for another library's stream, which must be on this device."""

    def stream_address(self, stream: Handle) -> int: ...

    def synchronize_stream(self, stream: Handle) -> None: ...

    def destroy_stream(self, stream: Handle) -> None: ...

    def create_event(self, timed: bool) -> Handle: ...

    def record_event(self, stream: Handle, event: Handle) -> None: ...

    def wait_event(self, stream: Handle, event: Handle) -> None:
        """Hold later work on `stream` until the event's present recording is reached."""

    def wait_flag(self, stream: Handle, address: int) -> None:
        """Hold later work on `stream` until a 32-bit word of pinned memory is 1."""

    def query_event(self, event: Handle) -> bool: ...

    def synchronize_event(self, event: Handle) -> None: ...

    def elapsed_ms(self, start: Handle, end: Handle) -> float: ...

    def destroy_event(self, event: Handle) -> None: ...

    def allocate(self, stream: Handle, nbytes: int) -> int: ...

    def free(self, stream: Handle | None, address: int) -> None:
        """Free in stream order, or at once without a stream. The latter works after `close`."""

    def allocate_pinned(self, nbytes: int) -> int: ...

    def free_pinned(self, address: int) -> None:
        """May wait for the whole device. Works after `close`."""

    def available_memory(self) -> int:
        """Bytes that can still be allocated, the pool's idle reserve included."""

    def pool_reserved(self) -> int: ...

    def set_release_threshold(self, nbytes: int) -> None: ...

    def trim_pool(self, keep: int) -> None: ...

    def copy(self, stream: Handle, target: int, source: int, nbytes: int) -> None: ...

    def zero(self, stream: Handle, target: int, nbytes: int) -> None: ...

    def load(self, program: Program) -> Function: ...

    def unload(self, function: Handle) -> None: ...

    def launch(self, stream: Handle, function: Handle, geometry: Geometry, arguments: Any) -> None:
        """`arguments`: the parameters' bytes end to end for CUDA, views and numbers for the CPU.

        Launches of one function are never concurrent.
        """


class CudaSharing(Protocol):
    """What only the CUDA driver offers: the raw pointers and events that libraries exchange."""

    def locate(self, address: int) -> tuple[Literal["host", "device", "managed"], int]:
        """The kind of memory at an address, and the ordinal of its card."""

    def import_event(self, address: int) -> Handle: ...

    def event_address(self, event: Handle) -> int: ...
