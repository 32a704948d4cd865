"""What streams and devices hold, and how they end: closed, dropped, forked, or at exit."""

from __future__ import annotations

import atexit
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any

from ferrule.driver.protocol import Driver, Function, Handle, Program
from ferrule.errors import ClosedError, DeviceError, InputError, OwnershipError
from ferrule.runtime.budget import Account, Budget
from ferrule.runtime.event import Timeline
from ferrule.runtime.failures import attempt, raise_all, warn_all
from ferrule.runtime.kernel import Kernel, program_of
from ferrule.runtime.launch import Launcher
from ferrule.runtime.overlaps import Overlaps
from ferrule.runtime.pinned import PinnedHeap
from ferrule.runtime.pool import DeviceHeap
from ferrule.runtime.retirement import Resource, Retirement
from ferrule.runtime.scheduler import Scheduler
from ferrule.runtime.staging import Staging

# Without a limit, a program that makes a new Kernel for every launch would leak.
_REMEMBERED_KERNELS = 512

_device_numbers = itertools.count(1)
_stream_numbers = itertools.count(1)
_open_devices: set[DeviceState] = set()


class StreamState(Resource):
    """All that is behind a `Stream`. Nothing here keeps that alive, so a dropped one is noticed."""

    def __init__(self, device: DeviceState, foreign: object) -> None:
        self.scheduler = scheduler = device.scheduler
        self.heap, self.staging, self.overlaps = device.heap, device.staging, device.overlaps
        self.account: Account | None = None
        self.guest_accounts: dict[Budget, Account] = {}  # Of streams that it was a helper to.
        self.bindings: dict[object, Any] = {}  # By the factory that was given to `Stream.bind`.
        self.cleanups: list[Callable[[], object]] = []  # Run once, last first, after draining.
        scheduler.retirement.collect()
        driver = scheduler.driver
        address = None if foreign is None else foreign_address(foreign)
        with scheduler.lock:
            scheduler.check()
            if address is None:
                handle = scheduler.call(driver.create_stream)
            else:
                handle = scheduler.call(driver.import_stream, address)
            self.timeline = Timeline(scheduler, handle, f"stream {next(_stream_numbers)}", foreign)
            scheduler.timelines[self.timeline] = None
            scheduler.retirement.live.add(self)

    def close(self) -> None:
        scheduler, timeline = self.scheduler, self.timeline
        errors: list[BaseException] = []
        with scheduler.lock:
            if timeline.closed or (scheduler.refusal and scheduler.refusal[0] is not DeviceError):
                return
            timeline.closed = True
            scheduler.check()
            attempt(errors, self.heap.flush, timeline)
        errors += scheduler.drain(timeline)
        with scheduler.lock:
            ours = not scheduler.refusal and self in scheduler.retirement.live
            if ours:
                scheduler.retirement.live.remove(self)
        if ours:
            attempt(errors, self.release)
        scheduler.retirement.collect(poll=False)
        raise_all(errors)

    def retire(self, retirement: Retirement) -> None:
        self.timeline.closed = True
        retirement.defer([self.scheduler.last_event(self.timeline)], self.release)
        self.heap.flush(self.timeline)

    def release(self) -> None:
        scheduler, timeline = self.scheduler, self.timeline
        # Foreign work that uses a bound handle may come after the last event.
        errors = scheduler.drain(timeline) if self.cleanups else []
        while self.cleanups and not scheduler.fault:
            attempt(errors, scheduler.call, self.cleanups.pop())
        with scheduler.lock:
            if not timeline.users and not scheduler.fault:  # Or else when the device closes.
                attempt(errors, _destroy, scheduler, timeline)
        raise_all(errors)


class DeviceState:
    """All that a `Device` owns. Nothing here refers back to it, so a dropped one is noticed."""

    def __init__(self, driver: Driver) -> None:
        where = f"cuda:{driver.ordinal}" if driver.kind == "cuda" else "cpu"
        self.scheduler = scheduler = Scheduler(driver, f"{where} (Device {next(_device_numbers)})")
        idle = Timeline(scheduler, scheduler.call(driver.create_stream), "the pool's stream", None)
        scheduler.timelines[idle] = None
        self.heap = DeviceHeap(scheduler, idle)
        self.pinned = PinnedHeap(scheduler)
        self.staging = Staging(self.pinned)
        self.overlaps = Overlaps()
        self.launchers: dict[Kernel, Launcher] = {}
        self.functions: dict[Program, Function] = {}
        self.closing = False
        _open_devices.add(self)

    def load(self, kernel: Kernel) -> Launcher:
        """Compile and load, without the lock. Equal code is loaded once, until closing."""
        if not isinstance(kernel, Kernel):
            raise InputError(f"launch needs a ferrule.Kernel, not {type(kernel).__name__}.")
        if launcher := self.launchers.get(kernel):
            return launcher
        scheduler, driver = self.scheduler, self.scheduler.driver
        program, signature = program_of(kernel, driver)
        function = self.functions.get(program) if program.image else None
        if function is None:
            function = loaded = scheduler.call(driver.load, program)
            if program.image:
                function = self.functions.setdefault(program, loaded)
                if function is not loaded:  # Another thread was quicker.
                    scheduler.call(driver.unload, loaded.handle)
        launcher = Launcher(scheduler, kernel.name, function, signature)
        if len(self.launchers) >= _REMEMBERED_KERNELS:
            self.launchers.clear()
        self.launchers[kernel] = launcher
        return launcher

    def synchronize(self) -> None:
        scheduler = self.scheduler
        scheduler.check()
        errors = scheduler.drain_all()
        if not scheduler.refusal:
            scheduler.retirement.collect()
            attempt(errors, self.heap.clear_quarantine)
            attempt(errors, self.pinned.free_idle)
        raise_all(errors)

    def close(self, release: bool = True) -> None:
        scheduler = self.scheduler
        errors: list[BaseException] = []
        with scheduler.lock:
            if self.closing:
                return
            self.closing = True
            attempt(errors, scheduler.check)  # A broken device says so once more.
            scheduler.refusal = ClosedError, f"{scheduler.label} is closed. Open a new Device."
        try:
            errors += scheduler.drain_all()
        except BaseException:  # Interrupted: the next close, or the exit, drains again.
            self.closing = False
            raise
        _open_devices.discard(self)
        if release and not scheduler.fault:
            self._release(errors)
        raise_all(errors)

    def close_quietly(self, release: bool = True) -> None:
        errors: list[BaseException] = []
        reported = self.scheduler.fault is not None
        if not attempt(errors, self.close, release) and not reported:
            warn_all(errors)

    def _release(self, errors: list[BaseException]) -> None:
        scheduler, driver = self.scheduler, self.scheduler.driver
        self.staging.close()
        scheduler.retirement.finish(errors)
        with scheduler.lock:
            attempt(errors, self.heap.flush)
        attempt(errors, self.heap.clear_quarantine)
        attempt(errors, self.pinned.free_idle)
        errors += scheduler.drain_all()
        if scheduler.fault:
            return
        with scheduler.lock:
            for timeline in [t for t in scheduler.timelines if not t.users]:
                attempt(errors, _destroy, scheduler, timeline)
            handles: list[tuple[Callable[[Handle], None], Handle]]
            handles = [(driver.destroy_event, event) for event in scheduler.spare_events]
            handles += [(driver.unload, function.handle) for function in self.functions.values()]
            for collection in (scheduler.spare_events, self.functions, self.launchers):
                collection.clear()
            scheduler.released = True
        for destroy, handle in handles:
            attempt(errors, scheduler.call, destroy, handle)
        attempt(errors, scheduler.call, driver.close)
        scheduler.retirement.release_late()


def _destroy(scheduler: Scheduler, timeline: Timeline) -> None:
    if timeline.destroyed:
        return
    timeline.closed = timeline.destroyed = True
    del scheduler.timelines[timeline]
    timeline.awaited.clear()
    for other in scheduler.timelines:
        other.awaited.pop(timeline, None)
    foreign, timeline.foreign = timeline.foreign, None
    if foreign is None:
        scheduler.call(scheduler.driver.destroy_stream, timeline.handle)


def foreign_address(foreign: Any) -> int:
    """From the CUDA stream protocol, a PyTorch or CuPy stream, or a raw handle."""
    if (protocol := getattr(foreign, "__cuda_stream__", None)) is not None:
        address = (protocol() if callable(protocol) else protocol)[1]
    else:
        address = getattr(foreign, "cuda_stream", getattr(foreign, "ptr", foreign))
    if not isinstance(address, int) or isinstance(address, bool) or not 0 <= address < 2**64:
        raise InputError(
            f"wrap_stream needs an object with __cuda_stream__, a PyTorch or CuPy stream, or a "
            f"stream's address, not {foreign!r}."
        )
    if address == 2:
        raise InputError(
            "wrap_stream cannot take the per-thread default stream, which is another stream in "
            "every thread. Make a stream in the other library, and wrap that."
        )
    return address


def _drain_at_exit() -> None:
    # The system frees everything, but first no work may be left that touches Python's memory.
    for device in list(_open_devices):
        device.close_quietly(release=False)


def _disown_after_fork() -> None:
    while _open_devices:
        device = _open_devices.pop()
        device.closing = True
        scheduler = device.scheduler
        scheduler.lock = threading.Lock()  # Its holder may not exist in this process.
        scheduler.refusal = (
            OwnershipError,
            f"{scheduler.label} was opened before os.fork, and belongs to the parent process. "
            "Open a Device in the child; for CUDA, start it with 'spawn' or 'forkserver'.",
        )


atexit.register(_drain_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
