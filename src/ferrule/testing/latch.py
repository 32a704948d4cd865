"""Holding a stream still, so that a test decides what is pending."""

from __future__ import annotations

import atexit
import ctypes
import threading

from ferrule.runtime import Stream
from ferrule.runtime.array import address_of, allocation_of
from ferrule.runtime.stream import state_of


class Latch:
    """Work queued on `stream` after this does not start until `release()`, on any device.

    So that no test hangs, it opens by itself after `timeout` seconds, and leaving its `with` block
    then raises `TimeoutError`. CUDA may wait for all streams when it first loads a kernel, so
    launch each kernel once before holding a latch.
    """

    def __init__(self, stream: Stream, timeout: float = 10.0) -> None:
        self._timeout = timeout
        self._expired = False
        self._lock = threading.Lock()
        state = state_of(stream)
        flag = stream.device.pinned(1, "uint32")
        self._flag = allocation_of(flag)
        self._timer = threading.Timer(timeout, self._open, [True])
        self._timer.daemon = True
        self._held = True
        self._timer.start()
        atexit.register(self.release)
        try:
            wait = state.scheduler.driver.wait_flag
            state.scheduler.submit(state.timeline, [self._flag], (), (), wait, address_of(flag))
        except BaseException:
            self.release()
            raise

    @property
    def held(self) -> bool:
        return self._held

    def release(self) -> None:
        """Let the stream go on. Works from any thread, and more than once."""
        self._open(False)

    def __enter__(self) -> Latch:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.release()
        if self._expired and error is None:
            raise TimeoutError(
                f"The latch was not released within {self._timeout} s. "
                "Something in its block waited for the stream that it holds."
            )

    def _open(self, expired: bool) -> None:
        with self._lock:
            if not self._held:
                return
            self._held, self._expired = False, expired
            memory = self._flag.memory
            if not memory.scheduler.released:
                ctypes.c_uint32.from_address(memory.address).value = 1
            del self._flag
        self._timer.cancel()
        atexit.unregister(self.release)
