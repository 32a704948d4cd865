"""Page-locked host memory, which the device reads and writes directly."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ferrule.errors import OutOfMemoryError
from ferrule.runtime.allocation import Allocation, Memory
from ferrule.runtime.event import wait_all
from ferrule.runtime.failures import attempt, raise_all
from ferrule.runtime.scheduler import Scheduler
from ferrule.runtime.sizes import format_bytes

T = TypeVar("T")

_IDLE_BYTES = 256 * 2**20


class PinnedBlock(Memory):
    pinned = True

    def __init__(self, heap: PinnedHeap, address: int, nbytes: int) -> None:
        super().__init__(heap.scheduler, address, nbytes)
        self._heap = heap

    def release(self) -> None:
        scheduler = self.scheduler
        if scheduler.released:
            scheduler.driver.synchronize_context()
            scheduler.call(scheduler.driver.free_pinned, self.address)
        else:
            with scheduler.lock:
                self._heap.idle.append(self)


class PinnedHeap:
    """Freeing pinned memory stalls the whole device, so idle blocks wait for a quiet moment."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.idle: list[PinnedBlock] = []

    def allocate(self, nbytes: int, zeroed: bool = True) -> Allocation:
        scheduler = self.scheduler
        scheduler.check()
        if not nbytes:
            return Allocation(PinnedBlock(self, 0, 0))
        scheduler.retirement.collect()
        with scheduler.lock:
            same = next((b for b in self.idle if b.nbytes == nbytes and not b.exported), None)
            if same is not None:
                self.idle.remove(same)
            too_many_idle = sum(block.nbytes for block in self.idle) > _IDLE_BYTES
        if too_many_idle:
            self.free_idle()
        block = PinnedBlock(self, same.address if same else self._obtain(nbytes), nbytes)
        if zeroed:
            ctypes.memset(block.address, 0, nbytes)
        with scheduler.lock:
            scheduler.retirement.live.add(block)
        return Allocation(block)

    def free_idle(self) -> None:
        scheduler = self.scheduler
        with scheduler.lock:
            blocks, self.idle = self.idle, []
        if any(block.exported for block in blocks):
            scheduler.driver.synchronize_context()
        errors: list[BaseException] = []
        for block in blocks:
            attempt(errors, scheduler.call, scheduler.driver.free_pinned, block.address)
        raise_all(errors)

    def _obtain(self, nbytes: int) -> int:
        try:
            return self.scheduler.call(self.scheduler.driver.allocate_pinned, nbytes)
        except OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"Pinning {nbytes:,} bytes ({format_bytes(nbytes)}) of host memory failed: "
                f"{error}. Close other pinned arrays, or use ordinary NumPy memory."
            ) from None


def host_access(allocation: Allocation, access: Callable[[], T]) -> T:
    """Run `access` after all earlier work on the memory, and before any later work."""
    scheduler = allocation.memory.scheduler
    while True:
        with scheduler.lock:
            scheduler.check()
            earlier = allocation.history.before_write()
            if not earlier:
                return access()
        wait_all(earlier)


@contextmanager
def mapped(allocation: Allocation) -> Iterator[None]:
    """Give the memory to the host for a scope: earlier work is done, and new work is refused."""
    memory = allocation.memory
    scheduler = memory.scheduler

    def close_gate() -> None:
        memory.mapped += 1
        # A view can escape the scope. It then shows stale values, but never freed memory.
        memory.outlives_device = True
        allocation.gate = None

    host_access(allocation, close_gate)
    try:
        yield
    finally:
        with scheduler.lock:
            memory.mapped -= 1
            if not memory.mapped:
                allocation.gate = scheduler
