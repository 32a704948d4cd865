"""Moving ordinary host memory through a ring of pinned buffers.

One thread cannot fill the bus, least of all when it takes the page faults of a fresh target. So a
large transfer is cut into chunks, and several threads each copy a chunk and queue it.
"""

import bisect
import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.driver.host import host_bytes, usable_cores
from ferrule.runtime.allocation import Allocation
from ferrule.runtime.event import Event, Timeline, latest, wait_all
from ferrule.runtime.failures import raise_all
from ferrule.runtime.pinned import PinnedHeap

# Buffer size, and how many uploads of that size one stream may have in flight before it waits.
RINGS = {2**16: 256, 2**20: 32, 2**22: 16, 2**23: 8}
# Larger buffers mean fewer Python calls, but take long to pin. They pay off from this size.
LARGE_TRANSFER = 2**27
MAX_THREADS = 16
_PAGE = 4096


class _Buffer:
    def __init__(self, allocation: Allocation) -> None:
        memory = allocation.memory
        memory.outlives_device = True  # A thread may be copying when another closes the device.
        self.allocation, self.address = allocation, memory.address
        self.bytes = host_bytes(memory.address, memory.nbytes)


@dataclass(frozen=True)
class Unread:
    """Bytes that `read(offset, into)` brings straight into a pinned buffer, on any thread."""

    read: Callable[[int, NDArray[np.uint8]], None]
    offset: int
    size: int

    def __getitem__(self, span: slice) -> "Unread":
        start, stop, _ = span.indices(self.size)
        return Unread(self.read, self.offset + start, stop - start)


class Staging:
    """Buffers are made when first needed, and kept until the device closes."""

    def __init__(self, heap: PinnedHeap) -> None:
        self._heap = heap
        self._scheduler = heap.scheduler
        self._sizes = sorted(RINGS)
        self._rings: dict[int, deque[_Buffer]] = {size: deque() for size in RINGS}
        self._threads: ThreadPoolExecutor | None = None

    def upload(
        self,
        timeline: Timeline,
        target: Allocation,
        address: int,
        source: NDArray[np.uint8] | Unread,
        after: list[Event],
    ) -> Event:
        """Returns once `source` has been read."""
        scheduler = self._scheduler

        def move(start: int, part: NDArray[np.uint8] | Unread) -> Event:
            buffer = self._take(timeline, part.size)
            try:
                if isinstance(part, Unread):
                    part.read(part.offset, buffer.bytes[: part.size])
                else:
                    buffer.bytes[: part.size] = part
                copy = scheduler.driver.copy, address + start, buffer.address, part.size
                return scheduler.submit(timeline, [buffer.allocation], [target], after, *copy)
            finally:
                self._give_back(buffer)

        return self._in_chunks(move, source)

    def download(
        self,
        timeline: Timeline,
        target: NDArray[np.uint8],
        source: Allocation,
        address: int,
        after: list[Event],
    ) -> Event:
        """Returns once `target` has been filled."""

        def move(start: int, part: NDArray[np.uint8]) -> Event:
            return self.start_download(timeline, part, source, address + start, after)()

        return self._in_chunks(move, target)

    def start_download(
        self,
        timeline: Timeline,
        target: NDArray[np.uint8],
        source: Allocation,
        address: int,
        after: list[Event],
    ) -> Callable[[], Event]:
        """Queues what one buffer holds. Call the result once, on any thread, to fill `target`."""
        scheduler, buffer = self._scheduler, self._take(timeline, target.size)
        try:
            copy = scheduler.driver.copy, buffer.address, address, target.size
            event = scheduler.submit(timeline, [source], [buffer.allocation], after, *copy)
        except BaseException:
            self._give_back(buffer)
            raise

        def finish() -> Event:
            try:
                scheduler.wait(event)
                target[:] = buffer.bytes[: target.size]
                return event
            finally:
                self._give_back(buffer)

        return finish

    def close(self) -> None:
        with self._scheduler.lock:
            for ring in self._rings.values():
                while ring:
                    ring.pop().allocation.memory.outlives_device = False
            threads, self._threads = self._threads, None
        if threads is not None:
            threads.shutdown(wait=False)

    def _take(self, timeline: Timeline, nbytes: int) -> _Buffer:
        """A buffer that no work uses. Never waits for another stream, which may be held up."""
        scheduler = self._scheduler
        size = self._sizes[bisect.bisect_left(self._sizes, nbytes)]
        ring = self._rings[size]
        with scheduler.lock:
            scheduler.check(timeline)
            # The ring is oldest first, so one look usually settles it.
            if ring and ring[0].allocation.history.before_write():
                for other in scheduler.timelines:
                    scheduler.poll(other)
            own: list[_Buffer] = []
            for buffer in ring:
                history = buffer.allocation.history
                if history.sole is timeline and own:  # Queued after a busy one, so busy too.
                    own.append(buffer)
                elif not history.before_write():
                    ring.remove(buffer)
                    return buffer
                elif history.sole is timeline:
                    own.append(buffer)
            full = len(own) >= RINGS[size]
            if full:
                ring.remove(own[0])
                earlier = own[0].allocation.history.before_write()
        if not full:
            return _Buffer(self._heap.allocate(size, zeroed=False))
        wait_all(earlier)
        return own[0]

    def _give_back(self, buffer: _Buffer) -> None:
        with self._scheduler.lock:
            if not self._scheduler.refusal:
                self._rings[buffer.bytes.size].append(buffer)

    def _in_chunks(
        self,
        move: Callable[[int, Any], Event],
        host: NDArray[np.uint8] | Unread,
    ) -> Event:
        chunk = self._sizes[-1] if host.size >= LARGE_TRANSFER else min(self._sizes[-2:])
        if host.size <= chunk:
            return move(0, host)
        if host.size >= LARGE_TRANSFER:
            # Equal shares, so that no thread is idle during the last round.
            pieces = -(-host.size // (chunk * self._width)) * self._width
            chunk = min(chunk, -(-host.size // (pieces * _PAGE)) * _PAGE)
        # Threads get only this queue, emptied below, so one that starts late keeps no array alive.
        moves = deque(
            functools.partial(move, start, host[start : start + chunk])
            for start in range(0, host.size, chunk)
        )
        events: list[Event] = []
        errors: list[BaseException] = []

        def work(busy: threading.Lock) -> None:
            with busy:
                try:
                    while not errors and (event := _run_next(moves)) is not None:
                        events.append(event)
                except BaseException as error:
                    errors.append(error)

        # The caller works too, so a transfer goes on even if every helper is busy or missing.
        helpers = [threading.Lock() for _ in range(min(self._width, len(moves)) - 1)]
        try:
            with contextlib.suppress(RuntimeError):  # No more threads, or the interpreter exits.
                for busy in helpers:
                    self._helpers().submit(work, busy)
            work(threading.Lock())
        finally:
            # Not even Ctrl-C may leave a thread touching the caller's memory.
            moves.clear()
            for busy in helpers:
                _join(busy, errors)
        raise_all(errors)
        return latest(events)[0]

    @functools.cached_property
    def _width(self) -> int:
        return min(MAX_THREADS, usable_cores())

    def _helpers(self) -> ThreadPoolExecutor:
        with self._scheduler.lock:
            self._scheduler.check()
            if self._threads is None:
                self._threads = ThreadPoolExecutor(MAX_THREADS - 1, "ferrule-transfer")
            return self._threads


def _join(busy: threading.Lock, errors: list[BaseException]) -> None:
    while True:
        try:
            with busy:
                return
        except BaseException as error:
            errors.append(error)


def _run_next(moves: deque[functools.partial[Event]]) -> Event | None:
    try:
        move = moves.popleft()
    except IndexError:
        return None
    return move()
