"""Run producers in threads, and hand out what they make in bounded memory."""

import atexit
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")
Producer = Callable[[], Iterable[T]]

REQUESTS = 16  # That wait for an object store at once.

_alive: "weakref.WeakSet[_Lane[Any]]" = weakref.WeakSet()


class _Lane(Generic[T]):
    """Threads that work through producers, and pause while `depth` items wait."""

    def __init__(self, producers: Iterable[Producer[T]], threads: int, depth: int) -> None:
        self._producers = deque(producers)
        self._items: deque[T] = deque()
        self._depth = depth
        lock = threading.RLock()
        self._filled, self._drained = threading.Condition(lock), threading.Condition(lock)
        self._working = threads
        self._cancelled = False
        self._failure: BaseException | None = None
        # Daemons, so that an iterator which nobody closed cannot keep the process alive.
        self.threads = [
            threading.Thread(target=self._run, name="ferrule-read", daemon=True)
            for _ in range(threads)
        ]
        _alive.add(self)
        for thread in self.threads:
            thread.start()

    def _next_producer(self) -> Producer[T] | None:
        with self._filled:
            return self._producers.popleft() if self._producers and not self._cancelled else None

    def _run(self) -> None:
        try:
            while produce := self._next_producer():
                for item in produce():
                    with self._filled:
                        self._items.append(item)
                        self._filled.notify()
                        while len(self._items) >= self._depth and not self._cancelled:
                            self._drained.wait()
                        if self._cancelled:
                            return
        except BaseException as error:
            self._failure = self._failure or error
            self.cancel()
        finally:
            with self._filled:
                self._working -= 1
                self._filled.notify()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._filled:
                self._filled.wait_for(lambda: self._items or not self._working)
                if not self._items:
                    break
                item = self._items.popleft()
                if len(self._items) < self._depth:
                    self._drained.notify_all()
            yield item
        if self._failure is not None:
            raise self._failure

    def cancel(self) -> None:
        with self._filled:
            self._cancelled = True
            self._drained.notify_all()


def in_order(producers: Iterable[Producer[T]], lanes: int, depth: int) -> Iterator[T]:
    """Every item of every producer. At most `lanes` run at once, each up to `depth` items ahead."""
    running: deque[_Lane[T]] = deque()
    try:
        for produce in producers:
            running.append(_Lane([produce], 1, depth))
            if len(running) >= lanes:
                yield from running[0]
                running.popleft()
        while running:
            yield from running[0]
            running.popleft()
    finally:
        _stop(running)


def in_any_order(producers: Sequence[Producer[T]], threads: int) -> Iterator[T]:
    """Items as they become ready. No producer waits for its turn, so few items wait in memory."""
    lane = _Lane(producers, min(threads, len(producers)), threads)
    try:
        yield from lane
    finally:
        _stop([lane])


def each(call: Callable[[Item], T], items: Sequence[Item], together: bool) -> list[T]:
    """`map`, in threads if the calls wait for a store. The first error in order is raised."""
    if not together or len(items) < 2:
        return list(map(call, items))
    with ThreadPoolExecutor(min(REQUESTS, len(items)), "ferrule-open") as threads:
        return list(threads.map(call, items))


def _stop(lanes: Sequence[_Lane[T]]) -> None:
    if sys.is_finalizing():
        return
    for lane in lanes:
        lane.cancel()
    threads = [thread for lane in lanes for thread in lane.threads]
    # The garbage collector may close an abandoned iterator on one of its own threads.
    if threading.current_thread() not in threads:
        for thread in threads:
            if thread.is_alive():
                thread.join()


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is still inside Arrow when the interpreter ends aborts the process."""
    _stop([lane for lane in list(_alive) if any(thread.is_alive() for thread in lane.threads)])
