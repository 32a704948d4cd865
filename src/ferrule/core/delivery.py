"""Brings a large result to the host while the device is still working on it."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ferrule.core.context import CallContext
from ferrule.driver.host import usable_cores
from ferrule.errors import FerruleError
from ferrule.ops.common.arrays import HostArray
from ferrule.ops.common.dispatch import for_device
from ferrule.ops.common.kernels import ceil_div
from ferrule.runtime import Array
from ferrule.runtime.stream import state_of
from ferrule.runtime.transfer import start_download

# Below this a thread costs more than it saves. Above it the first copy would wait too long.
_LEAST_BYTES, _MOST_BYTES = 1 << 20, 256 << 20
_MOST_QUEUED_BYTES = 32 << 20  # the runtime's own threads fetch more as quickly
_LEAST_PART_BYTES = 2 << 20  # waking a thread for less takes longer than copying it
_MOST_THREADS = 8

Task = Callable[[], object]


@functools.cache
def _threads() -> tuple[ThreadPoolExecutor, int]:
    """Shared by all calls: starting a thread takes as long as copying a megabyte."""
    count = min(_MOST_THREADS, usable_cores())
    return ThreadPoolExecutor(count, "ferrule-results"), count


class HostResults:
    """A fresh array takes a page fault for every 4 KiB, which costs more than the copy into it.

    So a thread touches the pages while the caller waits for a GPU. Then the downloads are queued
    in parts behind the last kernel, and several threads each copy one out as soon as it arrives.
    """

    def __init__(self, call: CallContext, *arrays: HostArray) -> None:
        self._stream, self._arrays = call.stream, list(arrays)
        self._tasks: deque[Task] = deque()
        self._helpers: list[Future[None]] = []
        worthwhile = _LEAST_BYTES <= sum(array.nbytes for array in self._arrays) <= _MOST_BYTES
        self._helped = worthwhile and for_device(call.stream, cpu=False, gpu=True)
        if self._helped:
            call.on_close(functools.partial(_stop, self._tasks, self._helpers))
            self._tasks.append(self._touch)
            self._call_helpers()

    def _touch(self) -> None:
        for array in self._arrays:
            array.fill(0)

    def fetch(self, sources: Sequence[Array], rows: slice = slice(None)) -> None:
        """Starts to download one source into these rows of each array. `ready` waits for that."""
        pairs = list(zip((array[rows] for array in self.ready()), sources, strict=True))
        total = sum(source.nbytes for source in sources)
        if not self._helped or total > _MOST_QUEUED_BYTES:
            for pair in pairs:
                self._stream.copy(*pair)
            return
        size = max(_LEAST_PART_BYTES, ceil_div(total, _MOST_THREADS))
        for pair in pairs:
            self._tasks += start_download(state_of(self._stream), *pair, size)
        if total > _LEAST_PART_BYTES:
            self._call_helpers()

    def ready(self) -> list[HostArray]:
        """The caller works too, because other calls may keep every thread waiting."""
        _work(self._tasks)
        while self._helpers:
            if not self._helpers[-1].cancel():
                self._helpers[-1].result()
            self._helpers.pop()
        return self._arrays

    def _call_helpers(self) -> None:
        threads, count = _threads()
        with contextlib.suppress(RuntimeError):  # No more threads, or the interpreter exits.
            for _ in range(min(count, len(self._tasks))):
                # Noted first, because work may be queued although `submit` raises.
                self._helpers.append(helper := Future[None]())
                threads.submit(_help, helper, self._tasks)


def _stop(tasks: deque[Task], helpers: list[Future[None]]) -> None:
    """After a failure, the parts that were queued still have to give their buffers back."""
    while tasks:
        with contextlib.suppress(FerruleError):
            _work(tasks)
    wait([helper for helper in helpers if not helper.cancel()])


def _help(helper: Future[None], tasks: deque[Task]) -> None:
    if helper.set_running_or_notify_cancel():
        try:
            _work(tasks)
        except BaseException as error:
            helper.set_exception(error)
        else:
            helper.set_result(None)


def _work(tasks: deque[Task]) -> None:
    """Threads get only the queue, so that one that has finished keeps no array alive."""
    while True:
        try:
            task = tasks.popleft()
        except IndexError:
            return
        task()
