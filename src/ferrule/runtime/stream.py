"""An ordered queue of work on one device."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ferrule.errors import InputError
from ferrule.runtime import transfer
from ferrule.runtime.array import Array, address_of, allocation_of, operand
from ferrule.runtime.budget import Account, Budget
from ferrule.runtime.event import Event, admit_events
from ferrule.runtime.failures import close_on_exit
from ferrule.runtime.kernel import Kernel
from ferrule.runtime.layout import Layout, ShapeLike, dense
from ferrule.runtime.lifecycle import StreamState
from ferrule.runtime.timing import TimedEvent

if TYPE_CHECKING:
    from ferrule.runtime.device import Device

T = TypeVar("T")


class Stream:
    """Made by `device.stream()`. Its work runs in order, and waits for other streams by itself."""

    def __init__(self, device: Device, budget: Budget | None, foreign: object = None) -> None:
        if budget is not None and not isinstance(budget, Budget):
            raise InputError(f"budget= takes a Budget, such as Budget('2GiB'), not {budget!r}.")
        self._device = device
        self._device_state = device._state  # noqa: SLF001
        self._state = state = StreamState(self._device_state, foreign)
        # Copied here because every launch reads them.
        self._scheduler, self._timeline = state.scheduler, state.timeline
        self._launchers = self._device_state.launchers
        if budget is not None:
            state.account = Account(budget, self, state.timeline, state.scheduler.retirement)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def budget(self) -> Budget | None:
        return None if self._state.account is None else self._state.account.budget

    def sibling(self) -> Stream:
        """Another stream on the same device, under the same budget."""
        self._scheduler.check(self._timeline)
        return Stream(self._device, self.budget)

    def empty(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        """An array whose values are not set."""
        return self._new_array(dense(shape, dtype))

    def zeros(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        array = self._new_array(dense(shape, dtype))
        if array.size:
            work = self._scheduler.driver.zero, address_of(array), array.nbytes
            self._scheduler.submit(self._timeline, (), [allocation_of(array)], (), *work)
        return array

    def upload(self, values: ArrayLike | Array) -> Array:
        """A new array with these values. The caller may overwrite them as soon as this returns."""
        if isinstance(values, Array):
            operand(self._scheduler, values, "upload")
        source = values if isinstance(values, Array) else transfer.host_values(values, "upload")
        array = self._new_array(dense(source.shape, source.dtype))
        transfer.copy(self._state, array, source, [])
        return array

    def download(self, array: Array) -> NDArray[Any]:
        """The array's values, after all earlier writes to it. Blocks."""
        operand(self._scheduler, array, "download")
        values = np.empty(array.shape, array.dtype)
        transfer.download(self._state, values, array, [])
        return values

    def copy(
        self,
        target: Array | NDArray[Any],
        source: Array | NDArray[Any],
        *,
        after: Event | Iterable[Event] = (),
    ) -> Event:
        """Copy between arrays of one type and length. A NumPy side is done with on return."""
        events = admit_events(after, self._scheduler, "copy")
        return transfer.copy(self._state, target, source, events)

    def launch(
        self,
        kernel: Kernel,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *args: Any,
        shared: int = 0,
        after: Event | Iterable[Event] = (),
    ) -> Event:
        """Queue a kernel. Its `const T*` arguments count as reads and its `T*` as writes."""
        scheduler = self._scheduler
        events = admit_events(after, scheduler, "launch") if after != () else ()
        try:
            launcher = self._launchers[kernel]
            geometry = launcher.geometries[grid, block, shared]
        except (KeyError, TypeError):
            scheduler.check(self._timeline)
            launcher = self._device_state.load(kernel)
            geometry = launcher.geometry(grid, block, shared)

        # The usual case reads the arrays' fields directly, for speed. `launcher.bind` handles every
        # other case and words the errors. `submit` checks who owns the arrays.
        if launcher.fast:
            reads, writes, values = [], [], [*args]
            try:
                for index, dtype in launcher.inputs:
                    array = args[index]
                    if array is None:
                        values[index] = 0
                    elif (found := array._readable) is dtype or (found and dtype is None):  # noqa: SLF001
                        values[index] = array._address  # noqa: SLF001
                        reads.append(array._allocation)  # noqa: SLF001
                for index, dtype in launcher.outputs:
                    array = args[index]
                    if array is None:
                        values[index] = 0
                    elif (found := array._writable) is dtype or (found and dtype is None):  # noqa: SLF001
                        values[index] = array._address  # noqa: SLF001
                        writes.append(array._allocation)  # noqa: SLF001
                packed = launcher.pack(*values)  # Fails on whatever was not replaced above.
            except (AttributeError, IndexError, OverflowError, TypeError, struct.error):
                reads, writes, packed = launcher.bind(args)
        else:
            reads, writes, packed = launcher.bind(args)
        launch = scheduler.driver.launch
        return scheduler.submit(
            self._timeline, reads, writes, events, launch, launcher.handle, geometry, packed
        )

    def record(self, timed: bool = False) -> Event:
        """An event after all that is on this stream so far."""
        if timed:
            return TimedEvent(self._scheduler, self._timeline)
        return self._scheduler.submit(self._timeline, (), (), (), None)

    def wait(self, event: Event) -> None:
        """Make this stream's later work wait for `event`. The host does not block."""
        events = admit_events([event], self._scheduler, "wait")
        self._scheduler.submit(self._timeline, (), (), events, None)

    def external(
        self,
        *,
        reads: Array | Iterable[Array] = (),
        writes: Array | Iterable[Array] = (),
        after: Event | Iterable[Event] = (),
    ) -> AbstractContextManager[ExternalScope]:
        """A block in which another library queues work on this stream, ordered like a launch."""
        return external(self, reads, writes, after)

    def borrow(
        self,
        obj: object,
        *,
        dtype: DTypeLike | None = None,
        shape: ShapeLike | None = None,
        strides: Sequence[int] | None = None,
    ) -> Array:
        """A lease: a view of DLPack, CUDA-array-interface or Arrow memory. It never copies.

        `dtype` says what to expect. `shape`, and `strides` in bytes, say how to see the elements.
        """
        return borrow(self, obj, dtype, shape, strides)

    def bind(
        self, factory: Callable[[Stream], T], *, close: Callable[[T], object] | None = None
    ) -> Binding[T]:
        """A library's handle: `factory(stream)` at its first use, `close` when the stream ends."""
        return bind(self, factory, close)

    def allocator(self, helpers: Iterable[object] = ()) -> AbstractContextManager[Allocator]:
        """A scope in which a library allocates under this stream's budget, on `helpers` too."""
        return allocator(self, helpers)

    def synchronize(self) -> None:
        """Block until all work on this stream is done."""
        self._scheduler.synchronize(self._timeline)

    def close(self) -> None:
        """Wait for the stream's work, and take no more. Its arrays stay usable on other streams."""
        self._state.close()

    def __enter__(self) -> Stream:
        self._scheduler.check(self._timeline)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        close_on_exit(self.close, error)

    def __cuda_stream__(self) -> tuple[int, int]:
        self._scheduler.check(self._timeline)
        return 0, self._scheduler.driver.stream_address(self._timeline.handle)

    def __repr__(self) -> str:
        scheduler, timeline = self._scheduler, self._timeline
        closed = timeline.closed or scheduler.refusal
        state = "broken" if scheduler.fault else "closed" if closed else "open"
        return f"<Stream {timeline.name.removeprefix('stream ')} on {scheduler.label}, {state}>"

    def __del__(self) -> None:
        if state := vars(self).get("_state"):
            state.scheduler.retirement.drop(state)

    def _new_array(self, layout: Layout) -> Array:
        allocation = self._state.heap.allocate(self._timeline, layout.nbytes, self._state.account)
        return Array(self._device, allocation, allocation.memory.address, layout)


def state_of(stream: Stream) -> StreamState:
    """The way into a `Stream` for the layers above: `interop`, `Device` and `ferrule.testing`."""
    return stream._state  # noqa: SLF001


# Last, because `interop` is built on all of the above. Four methods hand over to it.
from ferrule.runtime.interop.allocator import Allocator, allocator  # noqa: E402
from ferrule.runtime.interop.binding import Binding, bind  # noqa: E402
from ferrule.runtime.interop.borrowing import borrow  # noqa: E402
from ferrule.runtime.interop.external import ExternalScope, external  # noqa: E402
