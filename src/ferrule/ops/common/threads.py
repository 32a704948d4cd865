"""Shares NumPy work out between threads, where BLAS alone would leave all but one core idle."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_MOST_THREADS = 16  # beyond this they mostly wait for the interpreter


class _Blas:
    """BLAS's thread count belongs to the process, so callers share one loan of it."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._libraries = ThreadpoolController().select(user_api="blas")
        self._lock, self._borrowers, self._threads = threading.Lock(), 0, 1
        self._limit: Any = None

    @contextlib.contextmanager
    def borrow_threads(self) -> Iterator[int]:
        with self._lock:
            if not self._borrowers:
                counts = [library["num_threads"] for library in self._libraries.info()]
                self._threads = min(counts, default=1)
                self._limit = self._libraries.limit(limits=1)
            self._borrowers += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._borrowers -= 1
                if not self._borrowers:
                    self._limit.restore_original_limits()


_blas = functools.cache(_Blas)


def for_each_block(work: Callable[[slice], object], blocks: Sequence[slice]) -> None:
    """Calls `work` on every block, in any order, on as many threads as BLAS is allowed.

    Floating-point warnings are off, and BLAS runs on the thread that calls it.
    """
    remaining, lock = iter(blocks), threading.Lock()

    @np.errstate(all="ignore")
    def work_on() -> None:
        while True:
            with lock:
                block = next(remaining, None)
            if block is None:
                return
            work(block)

    if len(blocks) < 4:
        work_on()
        return
    with _blas().borrow_threads() as threads, ThreadPoolExecutor(_MOST_THREADS) as pool:
        others = [pool.submit(work_on) for _ in range(min(threads, len(blocks), _MOST_THREADS) - 1)]
        work_on()
        for other in others:
            other.result()
