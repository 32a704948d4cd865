"""Ordering another library's work on one of our streams."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ferrule.runtime.array import (
    Array,
    address_of,
    operand,
)
from ferrule.runtime.event import Event, admit_events
from ferrule.runtime.failures import close_on_exit
from ferrule.runtime.stream import Stream, state_of


class ExternalScope:
    """What `stream.external` yields. After the block, `event` marks the end of the foreign work."""

    event: Event

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def address(self, array: Array) -> int:
        """Where an array's first element is, for a library that takes raw pointers."""
        operand(state_of(self.stream).scheduler, array, "address")
        return address_of(array)

    def __cuda_stream__(self) -> tuple[int, int]:
        return self.stream.__cuda_stream__()


@contextmanager
def external(
    stream: Stream,
    reads: Array | Iterable[Array],
    writes: Array | Iterable[Array],
    after: Event | Iterable[Event],
) -> Iterator[ExternalScope]:
    state = state_of(stream)
    scheduler, timeline = state.scheduler, state.timeline
    driver = scheduler.driver
    events = admit_events(after, scheduler, "external")
    # Holding the allocations keeps the memory, even if the block closes the arrays.
    read = [operand(scheduler, array, "external") for array in _listed(reads)]
    written = [operand(scheduler, array, "external", write=True) for array in _listed(writes)]
    start = scheduler.submit(timeline, read, written, events, None)
    if driver.kind == "cpu":  # Here foreign work is host code, which runs at once.
        start.wait()
    scope = ExternalScope(stream)
    previous = driver.select()
    with scheduler.lock:
        timeline.users += 1
        for allocation in read + written:
            allocation.memory.external_uses += 1
    leaving = None
    try:
        yield scope
        scope.event = scheduler.submit(timeline, read, written, (), None)
    except BaseException as error:
        leaving = error
        scheduler.drain_after(error, timeline)
        raise
    finally:
        with scheduler.lock:
            timeline.users -= 1
            for allocation in read + written:
                allocation.memory.external_uses -= 1
        if previous is not None:
            close_on_exit(lambda: driver.restore(previous), leaving)


def _listed(arrays: Array | Iterable[Array]) -> list[object]:
    single = hasattr(arrays, "shape") or not isinstance(arrays, Iterable)
    return [arrays] if single else list(arrays)  # type: ignore[arg-type]
