"""A driver that runs work as late as is legal, checks it for races, and fails on request."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ferrule.driver import host
from ferrule.driver.protocol import KEEP_EVERYTHING, Function, Geometry, Handle, Program
from ferrule.errors import InputError, OutOfMemoryError
from ferrule.runtime import Array, Stream, parse_bytes
from ferrule.runtime.array import host_view
from ferrule.runtime.stream import state_of
from ferrule.testing.engine import Engine, Point, Queue, Range
from ferrule.testing.faults import FaultPlan
from ferrule.testing.races import Access, RaceChecker

F = TypeVar("F", bound=Callable[..., Any])

# Work runs only when it is waited for, or after this many polls, so that a polling loop ends.
_POLLS_BEFORE_RUNNING = 16
_NEED_NO_CONTEXT = {"select", "restore", "synchronize_context", "synchronize_stream"}
_CALLS: set[str] = set()
_HOST = host.host_limits()


def _driver_call(method: F) -> F:
    name = method.__name__
    _CALLS.add(name)

    @functools.wraps(method)
    def checked(self: Simulator, *arguments: Any) -> Any:
        with self._lock:
            self._faults.enter(name)
            if name not in _NEED_NO_CONTEXT and not self._selected():
                self.problems.append(f"{name} was called without the device selected")
            for handle in arguments:
                if isinstance(handle, Queue | _Event) and handle not in self._handles:
                    self.problems.append(f"{name} was given a destroyed handle")
            return method(self, *arguments)

    return cast(F, checked)


@dataclass(eq=False)
class _Event:
    point: Point | None = None
    time: float = 0.0


class Simulator:
    """A device for tests: `Device(Simulator())`. It runs kernels' `cpu=` functions.

    Leaving its `with` block, after the device is closed, raises `AssertionError` for any race, use
    of freed memory or leak. Fresh and freed memory is filled with 0xFF bytes.
    """

    kind: Literal["cuda", "cpu"] = "cpu"
    name = "simulator"
    ordinal = 0

    def __init__(self, memory: int | str = "8GiB") -> None:
        self.limits = replace(_HOST, total_memory=parse_bytes(memory))
        self.problems: list[str] = []
        self._lock = threading.Condition()
        self._thread = threading.local()
        self._faults = FaultPlan()
        self._checker = RaceChecker(self.problems)
        self._engine = Engine(self._checker)
        self._handles: dict[Queue | _Event, None] = {}
        self._queues: list[Queue] = []
        self._misses = self._used = self._reserved = 0
        self._threshold = KEEP_EVERYTHING

    @property
    def calls(self) -> list[str]:
        """The names of the last 10,000 driver calls."""
        with self._lock:
            return list(self._faults.recent)

    @property
    def injected(self) -> list[BaseException]:
        """The failures that `fail` has caused so far."""
        return list(self._faults.injected)

    def fail(
        self,
        call: str | None = None,
        *,
        skip: int = 0,
        times: int | None = 1,
        error: BaseException | None = None,
    ) -> None:
        """After `skip` more calls named `call` (None: any), fail `times` of them (None: all)."""
        if call is not None and call not in _CALLS:
            raise InputError(f"There is no driver call {call!r}. Use: {', '.join(sorted(_CALLS))}.")
        self._faults.add(call, skip, math.inf if times is None else times, error)

    def heal(self) -> None:
        """Forget the failures that have not happened yet."""
        self._faults.clear()

    def foreign_work(
        self,
        stream: Stream,
        function: Callable[..., object],
        *,
        reads: Sequence[Array] = (),
        writes: Sequence[Array] = (),
    ) -> None:
        """Queue `function(*reads, *writes)` as another library would: unknown to the runtime."""
        views = [host_view(array, writable=False) for array in reads]
        views += [host_view(array) for array in writes]
        with self._lock:
            self._queue_function(state_of(stream).timeline.handle, "foreign work", function, views)

    def live(self) -> dict[str, int]:
        """How many streams, events, and device and pinned allocations exist."""
        with self._lock:
            streams = sum(isinstance(handle, Queue) for handle in self._handles)
            kinds = [region.kind for region in self._checker.live()]
            counts = {"streams": streams, "events": len(self._handles) - streams}
        return counts | {kind: kinds.count(kind) for kind in ("device", "pinned")}

    def check(self, leaks: bool = True) -> None:
        """Raise `AssertionError` for every problem so far, and with `leaks` for all that lives."""
        found = list(dict.fromkeys(self.problems))
        if leaks:
            found += [f"leaked: {count} {kind}" for kind, count in self.live().items() if count]
        if found:
            raise AssertionError("The simulator found:\n  " + "\n  ".join(found[:20]))

    def __enter__(self) -> Simulator:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.check()

    # The rest is the driver protocol.

    @_driver_call
    def select(self) -> Handle:
        previous = None if self._selected() else "no context"
        self._thread.selected = True
        return previous

    @_driver_call
    def restore(self, previous: Handle) -> None:
        if previous is not None:
            self._thread.selected = False

    @_driver_call
    def synchronize_context(self) -> None:
        for point in [self._engine.end_of(queue) for queue in self._queues]:
            self._wait(point)

    @_driver_call
    def close(self) -> None:
        self._release(0)

    @_driver_call
    def create_stream(self) -> Queue:
        queue = self._engine.new_queue()
        self._handles[queue] = None
        self._queues.append(queue)
        return queue

    def import_stream(self, address: int) -> Handle:
        raise InputError("A CUDA stream cannot be used on the simulator.")

    def stream_address(self, stream: Queue) -> int:
        raise InputError("A simulated stream has no CUDA handle. Use Simulator.foreign_work.")

    @_driver_call
    def synchronize_stream(self, stream: Queue) -> None:
        self._wait(self._engine.end_of(stream))

    @_driver_call
    def destroy_stream(self, stream: Queue) -> None:
        if any(operation.name != "free" for operation in stream.operations):
            self.problems.append(f"stream {stream.number} was destroyed before it drained")
        self._handles.pop(stream, None)
        if self._engine.run_to(self._engine.end_of(stream)) and stream in self._queues:
            self._queues.remove(stream)

    @_driver_call
    def create_event(self, timed: bool) -> _Event:
        event = _Event()
        self._handles[event] = None
        return event

    @_driver_call
    def record_event(self, stream: Queue, event: _Event) -> None:
        self._engine.put(stream, "record", lambda: setattr(event, "time", time.perf_counter()))
        event.point = self._engine.end_of(stream)

    @_driver_call
    def wait_event(self, stream: Queue, event: _Event) -> None:
        self._engine.put(stream, "wait", after=event.point)

    @_driver_call
    def wait_flag(self, stream: Queue, address: int) -> None:
        self._engine.put(stream, "latch", ranges=[(address, address + 4, False)], flag=address)

    @_driver_call
    def query_event(self, event: _Event) -> bool:
        point = cast(Point, event.point)
        if point.queue.finished < point.number:
            self._misses += 1
            if self._misses % _POLLS_BEFORE_RUNNING or not self._engine.run_to(point):
                return False
        self._engine.observe(point)
        return True

    @_driver_call
    def synchronize_event(self, event: _Event) -> None:
        self._wait(cast(Point, event.point))

    @_driver_call
    def elapsed_ms(self, start: _Event, end: _Event) -> float:
        return (end.time - start.time) * 1000

    @_driver_call
    def destroy_event(self, event: _Event) -> None:
        self._handles.pop(event, None)

    @_driver_call
    def allocate(self, stream: Queue, nbytes: int) -> int:
        if self._used + nbytes > self.limits.total_memory:
            raise OutOfMemoryError("the simulated memory is full")
        region = self._checker.allocate(nbytes, "device")
        self._used += nbytes
        self._reserved = max(self._reserved, self._used)
        self._engine.put(stream, "allocate", ranges=[(region.low, region.high, True)])
        return region.low

    @_driver_call
    def free(self, stream: Queue | None, address: int) -> None:
        self._free(stream, address, "device")

    @_driver_call
    def allocate_pinned(self, nbytes: int) -> int:
        if nbytes > _HOST.total_memory:
            raise OutOfMemoryError("the host has less memory")
        return self._checker.allocate(nbytes, "pinned").low

    @_driver_call
    def free_pinned(self, address: int) -> None:
        self._free(None, address, "pinned")

    @_driver_call
    def available_memory(self) -> int:
        return self.limits.total_memory - self._used

    @_driver_call
    def pool_reserved(self) -> int:
        return self._reserved

    @_driver_call
    def set_release_threshold(self, nbytes: int) -> None:
        self._threshold = nbytes

    @_driver_call
    def trim_pool(self, keep: int) -> None:
        self._release(keep)

    @_driver_call
    def copy(self, stream: Queue, target: int, source: int, nbytes: int) -> None:
        ranges = [(source, source + nbytes, False), (target, target + nbytes, True)]
        self._engine.put(stream, "copy", lambda: ctypes.memmove(target, source, nbytes), ranges)

    @_driver_call
    def zero(self, stream: Queue, target: int, nbytes: int) -> None:
        ranges = [(target, target + nbytes, True)]
        self._engine.put(stream, "zero", lambda: ctypes.memset(target, 0, nbytes), ranges)

    @_driver_call
    def load(self, program: Program) -> Function:
        return Function(program, self.limits.threads_per_block, self.limits.shared_memory)

    @_driver_call
    def unload(self, function: Handle) -> None:
        """Python functions need no unloading."""

    @_driver_call
    def launch(self, stream: Queue, function: Handle, geometry: Geometry, arguments: Any) -> None:
        self._queue_function(stream, function.entry, function.function, arguments)

    def _selected(self) -> bool:
        return getattr(self._thread, "selected", False)

    def _queue_function(
        self, queue: Queue, name: str, function: Callable[..., object], arguments: list[Any]
    ) -> None:
        views = [view for view in arguments if isinstance(view, np.ndarray) and view.size]
        ranges: list[Range] = [(*byte_bounds(view), view.flags.writeable) for view in views]
        self._engine.put(queue, name, lambda: function(*arguments), ranges)

    def _wait(self, point: Point) -> None:
        while not self._engine.run_to(point):
            self._lock.wait(0.0005)
        self._engine.observe(point)
        self._release(self._threshold)

    def _release(self, keep: int) -> None:
        self._reserved = max(self._used, min(self._reserved, max(keep, self._checker.bytes_held)))

    def _free(self, queue: Queue | None, address: int, kind: str) -> None:
        region = self._checker.find_live(address, kind)
        if region is None:
            return
        if queue is None:
            access = Access(region.low, region.high, True, 0, 0, "the host's free")
            self._checker.touch(access, self._checker.host)
            self._checker.poison(region)
        else:
            ranges = [(region.low, region.high, True)]
            self._engine.put(queue, "free", lambda: self._checker.poison(region), ranges)
        region.freed = True
        if kind == "device":
            self._used -= region.high - region.low
