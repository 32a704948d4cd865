"""RMM's allocations, drawn from the pool and the budget of the stream whose block makes them.

RMM has one current resource for each card, which all threads and all of RAPIDS share, and cuVS
keeps a copy of it as its workspace. So each card has one router, which lives as long as the process
and decides at every allocation whose it is.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ferrule.rapids.loading import require
from ferrule.runtime import Stream
from ferrule.runtime.interop import Allocator
from ferrule.runtime.stream import state_of

_routers: dict[int, "_Router"] = {}
_lock = threading.Lock()  # Never taken in a callback: a finalizer may free while it is held.


class Tenant:
    """The memory of one open block. C++ passes on only an error's text, so `failure` keeps it."""

    def __init__(self, stream: Stream, allocator: Allocator, cleanups: ExitStack) -> None:
        self.address = stream.__cuda_stream__()[1]
        self.failure: BaseException | None = None
        self._stream, self._allocator, self._cleanups = stream, allocator, cleanups
        self._side: Stream | None = None

    def malloc(self, nbytes: int, stream: int) -> tuple[int, Allocator]:
        try:
            if stream == self.address:
                return self._allocator.malloc(nbytes), self._allocator
            # cuVS destroys its helper streams without a word, so nothing may be queued on them.
            # Their memory is ready at once, and being freed after its scope, waits for the card.
            if self._side is None:
                self._side = self._cleanups.enter_context(self._stream.sibling())
            with self._side.allocator() as allocator:
                address = allocator.malloc(nbytes)
            self._side.synchronize()
            return address, allocator
        except BaseException as error:
            self.failure = error
            raise


class _Router:
    def __init__(self, resources: Any, ordinal: int) -> None:
        self._resources, self._ordinal = resources, ordinal
        self._tenants: list[tuple[int, Tenant]] = []  # With their threads, oldest first.
        self._earlier: Any = None
        self._frees: dict[int, Callable[[int, Any], None]] = {}
        self._resource = resources.CallbackMemoryResource(self._allocate, self._free)
        # C++ calls the two functions without owning them, even while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def enter(self, tenant: Tenant) -> None:
        if (current := self._current()) is not self._resource and not self._tenants:
            self._earlier = current
        self._resources.set_per_device_resource(self._ordinal, self._resource)
        self._tenants = [*self._tenants, (threading.get_ident(), tenant)]

    def leave(self, tenant: Tenant) -> None:
        self._tenants = [entry for entry in self._tenants if entry[1] is not tenant]
        if not self._tenants:
            self._resources.set_per_device_resource(self._ordinal, self._for_others())
            self._earlier = None

    def _current(self) -> Any:
        return self._resources.get_per_device_resource(self._ordinal)

    def _for_others(self) -> Any:
        """The resource of those who are in no block."""
        for resource in (self._earlier, self._current()):
            if resource is not None and resource is not self._resource:
                return resource
        return self._resources.CudaMemoryResource()

    def _allocate(self, nbytes: int, stream: Any) -> int:
        if not nbytes:
            return 0
        on, thread, tenants = stream.__cuda_stream__()[1], threading.get_ident(), self._tenants
        # Any thread may use the default streams, so only the others tell whose the work is.
        claims = [t for owner, t in tenants if owner == thread]
        claims += [t for _, t in tenants if t.address == on and on > 2]
        if claims:
            address, allocator = claims[-1].malloc(nbytes, on)
            self._frees[address] = lambda _, stream: allocator.free(address, stream)
        else:
            other = self._for_others()
            address = other.allocate(nbytes, stream)
            self._frees[address] = lambda nbytes, stream: other.deallocate(address, nbytes, stream)
        return address

    def _free(self, address: int, nbytes: int, stream: Any) -> None:
        if (free := self._frees.pop(address, None)) is not None:
            free(nbytes, stream)
        elif address:  # From before the block, by code that frees through the current resource.
            self._for_others().deallocate(address, nbytes, stream)


@contextmanager
def charged_to(stream: Stream) -> Iterator[Tenant]:
    """A scope in which all that this thread allocates through RMM is the stream's."""
    resources, ordinal = require("rmm.mr"), state_of(stream).scheduler.driver.ordinal
    with stream.allocator() as allocator, ExitStack() as cleanups:
        tenant = Tenant(stream, allocator, cleanups)
        with _lock:
            if ordinal not in _routers:
                _routers[ordinal] = _Router(resources, ordinal)
            _routers[ordinal].enter(tenant)
        try:
            yield tenant
        finally:
            with _lock:
                _routers[ordinal].leave(tenant)
