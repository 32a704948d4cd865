"""Events that take a timestamp."""

from ferrule.driver.protocol import Handle
from ferrule.runtime.event import Event, Timeline, admit_events
from ferrule.runtime.retirement import Resource
from ferrule.runtime.scheduler import Scheduler


class Timestamp(Resource):
    """The driver's event behind a `TimedEvent`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.handle: Handle = None

    def record(self, stream: Handle) -> None:
        self.handle = self.scheduler.driver.create_event(True)
        self.scheduler.retirement.live.add(self)
        self.scheduler.driver.record_event(stream, self.handle)

    def release(self) -> None:
        self.scheduler.call(self.scheduler.driver.destroy_event, self.handle)


class TimedEvent(Event):
    __slots__ = ("_stamp",)

    def __init__(self, scheduler: Scheduler, timeline: Timeline) -> None:
        self._timeline, self._number, self._stamp = timeline, 0, Timestamp(scheduler)
        self._number = scheduler.submit(timeline, (), (), (), self._stamp.record)._number

    def elapsed_ms(self, later: Event) -> float:
        if not isinstance(later, TimedEvent):
            return Event.elapsed_ms(later, self)  # Raises the error that names `later`.
        scheduler = self._stamp.scheduler
        admit_events([later], scheduler, "elapsed_ms")
        self.wait()
        later.wait()
        with scheduler.lock:
            scheduler.check()
            handles = self._stamp.handle, later._stamp.handle
            return scheduler.call(scheduler.driver.elapsed_ms, *handles)

    def __del__(self) -> None:
        self._stamp.scheduler.retirement.drop(self._stamp)
