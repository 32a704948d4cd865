"""How a result finds its rows again, without keeping much memory from being freed."""

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ferrule.core.context import CallContext, DeviceSpec, Memory
from ferrule.core.progress import Progress
from ferrule.errors import InputError
from ferrule.runtime.device import ordinal_of
from ferrule.tables import Source, Vectors, open_source
from ferrule.tables.location import ChangedError

_MOST_HELD_BYTES = 256 << 20


class Origin:
    """Files and small data are held. Other data is reached only while its owner holds it.

    `computing` has the arguments of the call that clustered the rows, for those that draw them.
    """

    def __init__(
        self, data: Any, source: Source, call: CallContext, memory: Memory, progress: Progress
    ) -> None:
        # By its name, because the caller may close a Device of their own.
        device: DeviceSpec = "cpu"
        if call.device.kind != "cpu":
            device = f"cuda:{ordinal_of(call.device)}"
        self.computing = {"device": device, "memory": memory, "progress": progress}
        self._source: Source | None = None
        self._data: weakref.ref[Any] | None = None
        on_host = source.resident is None and not source.on_card
        small = on_host and (
            source.count_rows() * source.width * source.dtype.itemsize <= _MOST_HELD_BYTES
        )
        if not source.files and not small:
            spec = data if isinstance(data, Vectors) else Vectors(data)
            self._spec = replace(spec, source=None)
            with contextlib.suppress(TypeError):  # A list or a dict cannot be referred to weakly.
                self._data = weakref.ref(spec.source)
        if on_host and self._data is None:
            self._source = source.hold()
            weakref.finalize(self, source.close)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Source]:
        data: Any = self._source
        if data is None:
            if self._data is None or (alive := self._data()) is None:
                raise InputError(
                    "plot: the rows are gone. A result does not hold on to data that is on a "
                    f"device or takes over {_MOST_HELD_BYTES >> 20} MiB. Keep the data in a "
                    "variable until it is plotted."
                )
            data = replace(self._spec, source=alive)
        try:
            with open_source(data) as source:
                yield source
        except ChangedError:
            raise changed(data.name if isinstance(data, Source) else "the data") from None


def changed(name: str) -> InputError:
    return InputError(
        f"plot: {name} has changed or gone since it was clustered. Run kmeans on it again."
    )
