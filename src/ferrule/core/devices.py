"""Which device a call runs on, and the devices that calls share."""

import os
import re
import threading

from ferrule.errors import InputError, OwnershipError
from ferrule.runtime import Array, Device, Stream
from ferrule.runtime.device import ordinal_of
from ferrule.runtime.interop import card_of
from ferrule.tables import Source

_devices: dict[str, Device] = {}
_opening = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_devices.clear)


def default_device(spec: str | Device = "auto") -> Device:
    """The Device that all calls in this process share for a spec such as "auto" or "cuda:1"."""
    if isinstance(spec, Device):
        return spec
    if not isinstance(spec, str):
        raise _unknown(spec)
    name = os.environ.get("FERRULE_DEVICE") or spec if spec == "auto" else spec
    name = "cuda:0" if name == "cuda" else name
    with _opening:
        # One Device to a card: a second pool could not use what the first keeps in reserve.
        for known in (name, "cuda:0") if name == "auto" else (name,):
            if known in _devices and _devices[known].usable:
                return _devices[known]
        device = _devices[name] = Device(name)
        if name == "auto" and device.kind == "cuda":
            _devices["cuda:0"] = device
        return device


def choose_device(
    spec: str | Device, stream: Stream | None, home: Device | None, sources: list[Source]
) -> Device:
    if stream is not None and not isinstance(stream, Stream):
        raise InputError(
            f"stream is a {type(stream).__name__}, but must be a ferrule.Stream. "
            "Device.wrap_stream wraps another library's stream."
        )
    if home is not None and stream is not None and stream.device is not home:
        raise OwnershipError(
            f"the stream belongs to {stream.device!r}, but the index to {home!r}. "
            "Build or load the index on the stream's Device."
        )
    if (given := home if stream is None else stream.device) is not None:
        if spec is not given and spec != "auto" and not _names(spec, given):
            owner = "index" if stream is None else "stream"
            raise OwnershipError(f"device is {spec!r}, but the {owner} belongs to {given!r}")
        return given
    if spec == "auto":
        for source in sources:
            if isinstance(source.resident, Array):
                return source.resident.device
            if source.resident is not None and not os.environ.get("FERRULE_DEVICE"):
                return default_device(f"cuda:{card_of(source.resident) or 0}")
            chosen = not source.on_card or os.environ.get("FERRULE_DEVICE")
            vectors = None if chosen else source.device_columns()
            if vectors is not None and (card := card_of(vectors.columns[0])):
                return default_device(f"cuda:{card}")
    return default_device(spec)


def _names(spec: object, device: Device) -> bool:
    """Whether a spec's text means this device. A bare "cuda" is any card."""
    if isinstance(spec, Device):
        return False
    if not isinstance(spec, str) or not re.fullmatch(r"cpu|cuda(:[0-9]+)?", spec):
        raise _unknown(spec)
    kind, _, card = spec.partition(":")
    return kind == device.kind and (not card or int(card) == ordinal_of(device))


def _unknown(spec: object) -> InputError:
    return InputError(f'device is {spec!r}: use "auto", "cpu", "cuda", "cuda:1" or a Device')
