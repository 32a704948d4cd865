"""The threads that CPU kernels run on. They are ferrule's own, so no other library is affected."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from types import GeneratorType
from typing import Any, Generic, TypeVar

import numpy as np

from ferrule.driver.host import usable_cores
from ferrule.errors import InputError

T = TypeVar("T")

_cores = functools.cache(usable_cores)


def thread_count() -> int:
    """As FERRULE_THREADS says, or else all usable cores.

    OMP_NUM_THREADS lowers the latter, because Dask and joblib set it for workers that share cores.
    """
    if given := os.environ.get("FERRULE_THREADS"):
        if not (given.isdecimal() and 0 < int(given) <= 4096):
            raise InputError(f"FERRULE_THREADS is {given!r}: use 1 to 4096, or unset it")
        return int(given)
    shared = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(shared) or 1, _cores()) if shared.isdecimal() else _cores()


class _Job(Generic[T]):
    """Blocks that threads take in turn. A thread that comes when all are taken does nothing."""

    def __init__(self, work: Callable[[T, int], object], blocks: Sequence[T]) -> None:
        self.work, self.remaining = work, list(reversed(blocks))
        self.errors: list[BaseException] = []
        self.stopped = False

    def work_on(self, thread: int) -> None:
        while not self.stopped:
            try:
                block = self.remaining.pop()
            except IndexError:
                return
            if isinstance(steps := self.work(block, thread), GeneratorType):
                with contextlib.closing(steps):
                    for _ in steps:
                        if self.stopped:
                            return

    def assist(self, thread: int, busy: Any) -> None:
        with busy:
            try:
                self.work_on(thread)
            except BaseException as error:
                self.errors.append(error)
                self.stopped = True


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.requests: SimpleQueue[tuple[_Job[Any], int, Any]] = SimpleQueue()
        self.size, self.growing = 0, threading.Lock()

    def grow_to(self, size: int) -> None:
        with self.growing:
            while self.size < size:
                threading.Thread(target=self._serve, name="ferrule-cpu", daemon=True).start()
                self.size += 1

    def _serve(self) -> None:
        np.seterr(all="ignore")  # for this thread alone
        while True:
            _Job.assist(*self.requests.get())


_pool = _Pool()


def _after_fork() -> None:
    """A child has none of its parent's threads, and may be given other cores."""
    _pool.reset()
    _cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _wait_for(helpers: list[Any]) -> None:
    for busy in helpers:
        with busy:
            pass


def _waited_for(helpers: list[Any]) -> bool:
    """They use memory that the caller is about to free, so even a second interrupt has to wait."""
    with contextlib.suppress(KeyboardInterrupt):
        _wait_for(helpers)
        return True
    return False


def share_out(work: Callable[[T, int], object], blocks: Sequence[T], threads: int) -> None:
    """Calls work(block, thread) for every block, where `thread` is below `threads`.

    Blocks start in order. No two run at once with the same `thread`, so it can pick scratch memory.
    The caller works too. After an error or an interrupt, only the running blocks are waited for,
    and a `work` that is a generator is left at its next `yield`.
    """
    job = _Job(work, blocks)
    if threads == 1 or len(blocks) == 1:
        job.work_on(0)
        return
    helpers = [threading.Lock() for _ in range(min(threads, len(blocks)) - 1)]
    if len(helpers) > _pool.size:
        _pool.grow_to(len(helpers))
    try:
        for thread, busy in enumerate(helpers, 1):
            _pool.requests.put((job, thread, busy))
        job.work_on(0)
        _wait_for(helpers)
        if job.errors:
            raise job.errors[0]
    except BaseException:
        job.stopped = True
        while not _waited_for(helpers):
            pass
        raise
    finally:
        del job.work  # a request that no thread has taken yet must not keep its arrays alive
        job.errors.clear()  # nor must a cycle through a traceback


@np.errstate(all="ignore")
def for_each_block(work: Callable[[T], object], blocks: Sequence[T]) -> None:
    """Calls `work` on every block, on all threads, with floating-point warnings off."""
    share_out(lambda block, _: work(block), blocks, thread_count())


def even_blocks(count: int, most: int, least: int = 1) -> list[slice]:
    """Slices of up to `most` items. Down to `least` items each, every thread gets as many."""
    threads = thread_count()
    blocks = -(-count // (max(most, 1) * threads)) * threads
    size = max(-(-count // max(blocks, 1)), min(least, most), 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
