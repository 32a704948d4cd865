"""The setting of one call: its device, stream, memory limit and progress, and their clean-up."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ferrule.core.devices import choose_device
from ferrule.core.progress import Bars, Progress, Report, silent
from ferrule.runtime import Array, Budget, Device, Stream, parse_bytes
from ferrule.tables import Source, open_source

DeviceSpec = str | Device
Memory = int | str | None


class CallContext:
    """Opens the `inputs` as `sources`. `home` is the device of an index that the call uses.

    `like` stands for that index's rows when the inputs are opened. `packed` inputs are bits.
    If the call fails, its work is finished before the error goes on.
    """

    def __init__(
        self,
        *inputs: object,
        device: DeviceSpec = "auto",
        memory: Memory = None,
        progress: Progress = False,
        stream: Stream | None = None,
        home: Device | None = None,
        like: Source | None = None,
        packed: bool = False,
    ) -> None:
        self.limit = None if memory is None else parse_bytes(memory)
        self.blocking = stream is None
        self.report: Report = progress if callable(progress) else silent
        self._closers: list[Callable[[], object]] = []
        self.sources: list[Source] = []
        try:
            for given in inputs:
                first = next(iter(self.sources), like)
                self.sources.append(open_source(given, like=first, packed=packed))
                self._closers.append(self.sources[-1].close)
            self.device = choose_device(device, stream, home, self.sources)
            if stream is None and self.limit is not None:
                stream = self.device.stream(budget=Budget(self.limit))
                self.on_close(stream.close)
            self.stream = self.device.streams[0] if stream is None else stream
            if progress is True:
                self.report = bars = Bars()
                self.on_close(bars.close)
        except BaseException:
            self._close()
            raise

    def on_close(self, close: Callable[[], object]) -> None:
        self._closers.append(close)

    def _close(self) -> None:
        """Calls every closer, the last first, even if one fails. An ExitStack would be slower."""
        while self._closers:
            try:
                self._closers.pop()()
            except BaseException:
                self._close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                self.stream.synchronize()
        except Exception as failure:
            if error is not None and failure is not error:
                error.add_note(f"Waiting for the stream failed too: {failure}")
        finally:
            self._close()

    def deliver(self, values: NDArray[Any]) -> Any:
        """A result in the form the caller asked for: as it is, or on the caller's stream."""
        return values if self.blocking else self.stream.upload(values)


def quietly(call: CallContext) -> CallContext:
    """The same stream and memory, for a step that blocks and reports no progress."""
    inner = CallContext(memory=call.limit, stream=call.stream)
    inner.blocking = True
    return inner


def on_host(values: Array | NDArray[Any]) -> NDArray[Any]:
    """A result's array in host memory."""
    if isinstance(values, np.ndarray):
        return values
    return values.device.streams[0].download(values)
