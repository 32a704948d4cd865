"""A GPU or the CPU, opened once and owning all that is made on it."""

from __future__ import annotations

import _thread
import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Literal

from numpy.typing import DTypeLike

from ferrule.driver.cpu import CpuDriver
from ferrule.driver.discovery import open_cuda
from ferrule.driver.library import NoGpuError
from ferrule.driver.protocol import Driver, Limits
from ferrule.errors import CompileError, DeviceError, InputError, OwnershipError, UnavailableError
from ferrule.runtime.array import Array
from ferrule.runtime.budget import Budget
from ferrule.runtime.failures import close_on_exit, warn
from ferrule.runtime.kernel import Kernel, program_of
from ferrule.runtime.layout import ShapeLike, dense
from ferrule.runtime.lifecycle import DeviceState
from ferrule.runtime.pool import Pool
from ferrule.runtime.stream import Stream, state_of


class Device:
    """`spec` is "cpu", "cuda", "cuda:1", a `ferrule.testing.Simulator`, or "auto".

    "auto" is what FERRULE_DEVICE names, or else the first GPU, or else the CPU. It is decided here
    and never changes.
    """

    def __init__(self, spec: str | Driver = "auto", *, streams: int = 1) -> None:
        if not isinstance(streams, int) or isinstance(streams, bool) or streams < 1:
            raise InputError(
                f"A device keeps at least one stream; streams={streams!r} is not valid."
            )
        driver, self._fallback_reason = _open_driver(spec)
        self._state = DeviceState(driver)
        self._scheduler = self._state.scheduler
        self._pool = Pool(self._state.heap)
        try:
            self._streams = [Stream(self, None) for _ in range(streams)]
        except BaseException as error:
            close_on_exit(self.close, error)
            raise

    @property
    def kind(self) -> Literal["cuda", "cpu"]:
        return self._scheduler.driver.kind

    @property
    def name(self) -> str:
        return self._scheduler.driver.name

    @property
    def limits(self) -> Limits:
        return self._scheduler.driver.limits

    @property
    def fallback_reason(self) -> str | None:
        """Why "auto" chose the CPU, or None."""
        return self._fallback_reason

    @property
    def usable(self) -> bool:
        """False once it is closed or broken, and in a forked child."""
        return not self._scheduler.refusal

    @property
    def pool(self) -> Pool:
        self._scheduler.check()
        return self._pool

    @property
    def streams(self) -> tuple[Stream, ...]:
        """The streams that the device keeps. One that was closed is replaced."""
        self._scheduler.check()
        self._streams = [self.stream() if state_of(s).timeline.closed else s for s in self._streams]
        return tuple(self._streams)

    def stream(self, budget: Budget | None = None) -> Stream:
        """A new stream, whose allocations count against `budget`."""
        return Stream(self, budget)

    def wrap_stream(self, foreign: object, budget: Budget | None = None) -> Stream:
        """Queue work on another library's stream. Closing the wrapper does not destroy it."""
        if isinstance(foreign, Stream):
            raise OwnershipError(
                f"{self._scheduler.label} cannot wrap {foreign!r}, which has an owner already. "
                "Use that stream as it is, with its own device's arrays."
            )
        if foreign is None:
            raise InputError("wrap_stream needs a stream, not None. CUDA's default stream is 0.")
        return Stream(self, budget, foreign)

    def pinned(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        """Zeroed page-locked host memory, for copies that overlap with other work."""
        return _pinned(self, shape, dtype, zeroed=True)

    def free_memory(self) -> int:
        """Bytes that can still be allocated, the pool's idle reserve included."""
        return self._state.heap.available()

    def synchronize(self) -> None:
        """Wait for every stream, even if one fails. One exception carries all failures."""
        self._state.synchronize()

    def close(self) -> None:
        """Wait for every stream, then release everything."""
        self._state.close()

    def __enter__(self) -> Device:
        self._scheduler.check()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        close_on_exit(self.close, error)

    def __repr__(self) -> str:
        state = "broken" if self._scheduler.fault else "open" if self.usable else "closed"
        return f"<Device {self._scheduler.label}, {self.name}, {state}>"

    def __del__(self) -> None:
        state = vars(self).get("_state")
        if state is not None and not state.scheduler.refusal:
            warn(f"{self!r} was dropped without being closed.", ResourceWarning)
            # A finalizer must not block, so a thread closes it. If none starts, exit drains it.
            with contextlib.suppress(RuntimeError):
                _thread.start_new_thread(state.close_quietly, ())


def device_state_of(device: Device) -> DeviceState:
    """The way into a `Device` for `interop`."""
    return device._state  # noqa: SLF001


def unwritten_pinned(device: Device, shape: ShapeLike, dtype: DTypeLike) -> Array:
    """As `Device.pinned`, with arbitrary contents."""
    return _pinned(device, shape, dtype, zeroed=False)


def _pinned(device: Device, shape: ShapeLike, dtype: DTypeLike, zeroed: bool) -> Array:
    layout = dense(shape, dtype)
    allocation = device_state_of(device).pinned.allocate(layout.nbytes, zeroed)
    return Array(device, allocation, allocation.memory.address, layout)


def ordinal_of(device: Device) -> int:
    """The number of the device's card."""
    return device_state_of(device).scheduler.driver.ordinal


def _open_driver(spec: str | Driver) -> tuple[Driver, str | None]:
    if not isinstance(spec, str) and hasattr(spec, "synchronize_context"):
        return spec, None
    origin = "The device"
    if spec == "auto" and (chosen := os.environ.get("FERRULE_DEVICE", "").strip()):
        spec, origin = chosen, "FERRULE_DEVICE"
    if spec == "cpu":
        return CpuDriver(), "FERRULE_DEVICE is set to cpu." if origin == "FERRULE_DEVICE" else None
    if spec == "auto":
        try:
            return _open_gpu(0), None
        except UnavailableError as error:
            if not isinstance(error, NoGpuError):
                message = f"The GPU cannot be used, so ferrule runs on the CPU. {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            return CpuDriver(), str(error)
    if isinstance(spec, str) and (match := re.fullmatch(r"cuda(?::([0-9]+))?", spec)):
        return _open_gpu(int(match[1] or 0)), None
    raise InputError(f"{origin} is {spec!r}, and must be 'auto', 'cpu', 'cuda' or 'cuda:N'.")


def _open_gpu(ordinal: int) -> Driver:
    driver = open_cuda(ordinal)
    probe = Kernel(Path(__file__).with_name("probe.cu").read_text("utf-8"), "probe")
    previous = None
    try:
        previous = driver.select()
        # Unloading would wait for all work on the card, so the probe stays for the process's life.
        if ordinal not in _probed:
            driver.load(program_of(probe, driver)[0])
            _probed.add(ordinal)
    except (CompileError, DeviceError) as error:
        with contextlib.suppress(DeviceError):
            driver.close()
        raise UnavailableError(
            f"A probe kernel could not be built for {driver.name}: {error}\nUpdate the driver, or "
            "install the extra that matches it: ferrule[cu13] or ferrule[cu12]."
        ) from error
    finally:
        driver.restore(previous)
    return driver


_probed: set[int] = set()
