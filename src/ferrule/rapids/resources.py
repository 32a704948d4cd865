"""`cuvs`: a block in which cuVS works on one of our streams."""

import ctypes
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ferrule.errors import ClosedError, DeviceError, InputError, UnavailableError
from ferrule.rapids.loading import require
from ferrule.rapids.memory import charged_to
from ferrule.runtime import Array, Stream
from ferrule.runtime.stream import state_of

_OLDEST, _TOO_NEW = (26, 10), (27, 0)
_CUVS_SUCCESS = 1


@contextmanager
def cuvs(
    stream: Stream, *, reads: Array | Iterable[Array] = (), writes: Array | Iterable[Array] = ()
) -> Iterator[Any]:
    """Yields cuVS resources whose work runs on `stream`, and whose memory counts in its budget.

    The block's work is ordered like a launch that reads `reads` and writes `writes`. Going over
    the budget is a `BudgetError` when the block ends. An index may outlive the block.
    """
    if not isinstance(stream, Stream):
        raise InputError(
            f"cuvs needs a ferrule.Stream, not {stream!r}. Device.wrap_stream wraps another "
            "library's stream."
        )
    _check_version(require("cuvs").__version__)
    if stream.device.kind != "cuda":
        raise InputError(f"cuVS runs on a GPU, but was given {stream!r}. Use Device('cuda').")
    with (
        stream.bind(_create, close=_destroy).use(stream) as resources,
        charged_to(stream) as tenant,
    ):
        try:
            with stream.external(reads=reads, writes=writes):
                yield resources
        except Exception as error:
            failure, tenant.failure = tenant.failure, None
            if failure is None or not _may_stem_from(error, failure):
                raise
            # cuVS stopped midway, so it may not have joined its helper streams to ours.
            if stream.device.usable:
                state_of(stream).scheduler.driver.synchronize_context()
            raise failure from error


def _may_stem_from(error: Exception, failure: BaseException) -> bool:
    """cuVS gets over some refused allocations, so a later error of the caller's is left alone."""
    translated = type(error).__name__ == "CuvsException" or str(failure) in str(error)
    return translated and error is not failure


def _check_version(version: str) -> None:
    found = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not _OLDEST <= found < _TOO_NEW:
        raise UnavailableError(
            f"cuVS is version {version}, and ferrule works with {_OLDEST[0]}.{_OLDEST[1]} and the "
            f"later releases of {_OLDEST[0]}. Install one of those."
        )


def _create(stream: Stream) -> Any:
    base = require("cuvs.common").Resources
    handle = base()
    if not handle.get_c_obj():
        raise DeviceError("cuVS made a null handle for its resources. Check its installation.")
    # `Resources(stream=...)` takes the address of the Python object for the stream's, and crashes.
    set_stream = ctypes.CDLL("libcuvs_c.so").cuvsStreamSet
    address = ctypes.c_void_p(stream.__cuda_stream__()[1])
    if set_stream(ctypes.c_size_t(handle.get_c_obj()), address) != _CUVS_SUCCESS:
        cause = require("cuvs.common.exceptions").get_last_error_text()
        raise DeviceError(f"cuVS could not be given {stream!r}: {cause}")

    class BoundResources(base):  # type: ignore[misc,valid-type]
        """Stands for the handle, which must go before its stream does, whoever still holds this."""

        handle: Any = None

        def get_c_obj(self) -> int:
            return int(self._open().get_c_obj())

        def sync(self) -> None:
            self._open().sync()

        def _open(self) -> Any:
            if self.handle is None:
                raise ClosedError("The stream of these cuVS resources is closed. Use another.")
            return self.handle

    resources = BoundResources()
    resources.handle = handle
    return resources


def _destroy(resources: Any) -> None:
    resources.handle = None
