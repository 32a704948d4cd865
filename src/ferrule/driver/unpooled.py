"""Stream-ordered allocation for a card that has no memory pools, made of plain allocations."""

import threading
from typing import NamedTuple, Protocol

from ferrule.driver.protocol import KEEP_EVERYTHING, Handle
from ferrule.errors import OutOfMemoryError

_SLACK_BYTES = 2**30


class PlainMemory(Protocol):
    """The part of a driver that is needed. A plain allocation or free takes effect at once."""

    def allocate_plain(self, nbytes: int) -> int: ...
    def free_plain(self, address: int) -> None: ...
    def create_event(self, timed: bool) -> Handle: ...
    def record_event(self, stream: Handle, event: Handle) -> None: ...
    def query_event(self, event: Handle) -> bool: ...
    def synchronize_event(self, event: Handle) -> None: ...
    def destroy_event(self, event: Handle) -> None: ...


class _Idle(NamedTuple):
    """A freed block, which its stream may use until `event`."""

    address: int
    stream: Handle
    event: Handle


class PlainPool:
    """Does what CUDA's pool does. Freed blocks are kept, as a plain free waits for the whole card.

    A block is used again, for a request of over half its size, on the stream that freed it or once
    its work is done. So no stream ever waits for another because of an allocation.
    """

    def __init__(self, driver: PlainMemory) -> None:
        self._threshold = KEEP_EVERYTHING
        self._driver = driver
        self._sizes: dict[int, int] = {}
        self._idle: list[_Idle] = []
        self._lock = threading.RLock()

    @property
    def reserved(self) -> int:
        self.trim(self._threshold)
        return self._held()

    @property
    def idle(self) -> int:
        with self._lock:
            return sum(self._sizes[block.address] for block in self._idle)

    def allocate(self, stream: Handle, nbytes: int) -> int:
        driver, sizes = self._driver, self._sizes
        with self._lock:
            fitting = [b for b in self._idle if nbytes <= sizes[b.address] < 2 * nbytes]
            for block in sorted(fitting, key=lambda block: sizes[block.address]):
                if block.stream is stream or driver.query_event(block.event):
                    return self._take(block)
            try:
                address = driver.allocate_plain(nbytes)
            except OutOfMemoryError:
                self.trim(0)
                address = driver.allocate_plain(nbytes)
            sizes[address] = nbytes
            # Blocks of sizes that never come again must not pile up.
            self.trim(2 * (self._held() - self.idle) + _SLACK_BYTES)
            return address

    def free(self, stream: Handle | None, address: int) -> None:
        if stream is None:
            self._driver.free_plain(address)
            del self._sizes[address]
            return
        with self._lock:
            event = self._driver.create_event(False)
            try:
                self._driver.record_event(stream, event)
            except BaseException:
                self._driver.destroy_event(event)
                raise
            self._idle.append(_Idle(address, stream, event))
            if self._threshold != KEEP_EVERYTHING:
                self.trim(self._threshold)

    def set_release_threshold(self, nbytes: int) -> None:
        self._threshold = nbytes

    def trim(self, keep: int) -> None:
        """Give back idle blocks whose work is done, oldest first, until `keep` is reserved."""
        with self._lock:
            reserved = self._held()
            for block in list(self._idle):
                if reserved > keep and self._driver.query_event(block.event):
                    reserved -= self._sizes[block.address]
                    self.free(None, self._take(block))

    def close(self) -> None:
        for block in list(self._idle):
            self._driver.synchronize_event(block.event)
        self.trim(0)

    def _held(self) -> int:
        return sum(list(self._sizes.values()))

    def _take(self, block: _Idle) -> int:
        self._driver.destroy_event(block.event)
        self._idle.remove(block)
        return block.address
