"""Another library's handle, tied to one stream."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from ferrule.errors import InputError, OwnershipError
from ferrule.runtime.failures import close_on_exit, raise_all
from ferrule.runtime.interop.external import ExternalScope
from ferrule.runtime.stream import Stream, state_of

T = TypeVar("T")


class Binding(Generic[T]):
    """Made by `stream.bind`. The handle is made at its first use and destroyed with the stream."""

    def __init__(
        self, stream: Stream, factory: Callable[[Stream], T], close: Callable[[T], object] | None
    ) -> None:
        if not callable(factory) or not (close is None or callable(close)):
            raise InputError(
                f"bind takes a function that makes a handle from a stream, and as close= one that "
                f"destroys it, not {factory!r} and {close!r}."
            )
        state = state_of(stream)  # Keeping the stream itself would stop it from being dropped.
        self._scheduler, self._timeline = state.scheduler, state.timeline
        self._factory, self._close = factory, close
        self._handle: list[T] = []  # Empty until made.
        self._lock = threading.RLock()
        self._uses = 0
        self._ended = False

    @contextmanager
    def use(self, on: Stream | ExternalScope) -> Iterator[T]:
        """The handle, for one thread at a time and with the device selected.

        `on` is the stream that the work is meant for, or an `external` block on it.
        """
        stream = on.stream if isinstance(on, ExternalScope) else on
        timeline = self._timeline
        scheduler, driver = self._scheduler, self._scheduler.driver
        if not isinstance(stream, Stream) or state_of(stream).timeline is not timeline:
            raise OwnershipError(
                f"A handle that is bound to {timeline.name} of {scheduler.label} was used on "
                f"{stream!r}. Call bind on that stream, which makes a handle of its own."
            )
        with self._lock:
            scheduler.check(timeline)
            previous = driver.select()
            self._uses += 1
            leaving = None
            try:
                if not self._handle:
                    self._handle.append(self._make(stream))
                yield self._handle[0]
            except BaseException as error:
                leaving = error
                raise
            finally:
                self._uses -= 1
                try:
                    if self._ended:  # The block closed its own stream.
                        close_on_exit(self._destroy, leaving)
                finally:
                    close_on_exit(lambda: driver.restore(previous), leaving)

    def __repr__(self) -> str:
        state = "closed" if self._timeline.closed else "made" if self._handle else "not made yet"
        return f"<Binding on {self._timeline.name} of {self._scheduler.label}, {state}>"

    def _make(self, stream: Stream) -> T:
        if (handle := self._factory(stream)) is None:
            raise InputError(
                f"The factory given to bind, {self._factory!r}, returned None. "
                "It must return the handle that it made."
            )
        return handle

    def _destroy(self) -> None:
        scheduler = self._scheduler
        with self._lock:
            self._ended = True
            if self._uses or not self._handle:
                return
            # Another thread may have queued more while the stream was being closed.
            errors = scheduler.drain(self._timeline)
            if not scheduler.fault:
                handle = self._handle.pop()
                if self._close is not None:
                    self._close(handle)
            raise_all(errors)


def bind(
    stream: Stream, factory: Callable[[Stream], T], close: Callable[[T], object] | None
) -> Binding[T]:
    state, fresh = state_of(stream), Binding(stream, factory, close)
    with state.scheduler.lock:
        state.scheduler.check(state.timeline)
        binding: Binding[T] = state.bindings.setdefault(factory, fresh)
        if binding is fresh:
            state.cleanups.append(fresh._destroy)  # noqa: SLF001
    return binding
