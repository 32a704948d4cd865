"""How many rows an operation without a plan of its own takes at a time, and where results go."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule.core.arguments import size_text
from ferrule.core.context import CallContext, check_result_fits
from ferrule.errors import OutOfMemoryError

_SLACK = 8 << 10  # for the small arrays of a step
_SMALL_RESULT = 128 << 20


def rows_at_a_time(call: CallContext, rows: int, needs: Callable[[int], int], action: str) -> int:
    """The most rows, up to `rows`, for which `needs(rows)` bytes of device memory are available."""
    rows = max(rows, 1)
    wanted = needs(rows) + _SLACK
    available = call.available(wanted)
    if wanted <= available:
        return rows
    size = bisect.bisect_right(range(1, rows), available - _SLACK, key=needs)
    if not size:
        raise call.too_little_memory(action, available, min(wanted, needs(1) + _SLACK))
    return size


def new_results(
    call: CallContext, shape: tuple[int, ...], dtypes: list[DTypeLike], what: str, way_out: str
) -> list[Any]:
    """Empty results on the host or on the caller's stream, refused at once if they cannot fit."""
    size = math.prod(shape) * sum(np.dtype(dtype).itemsize for dtype in dtypes)
    if call.blocking:
        check_result_fits(size, what, way_out)
        return [np.empty(shape, dtype) for dtype in dtypes]
    if size > _SMALL_RESULT and size > (free := call.device.free_memory()):
        raise OutOfMemoryError(
            f"{what} would take {size_text(size)}, but {size_text(free)} is free on "
            f"{call.device.name}. {way_out}"
        )
    return [call.stream.empty(shape, dtype) for dtype in dtypes]
