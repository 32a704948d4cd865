"""How many rows an operation without a plan of its own takes at a time, and where results go."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule.core.arguments import size_text
from ferrule.core.context import Work, check_result_fits
from ferrule.errors import OutOfMemoryError

_SLACK = 8 << 10  # for the small arrays of a step
_SMALL_RESULT = 128 << 20


def rows_at_a_time(work: Work, rows: int, needs: Callable[[int], int], action: str) -> int:
    """The most rows, up to `rows`, for which `needs(rows)` bytes of device memory are available."""
    rows = max(rows, 1)
    wanted = needs(rows) + _SLACK
    available = work.available(wanted)
    if wanted <= available:
        return rows
    size = bisect.bisect_right(range(1, rows), available - _SLACK, key=needs)
    if not size:
        raise work.too_little_memory(action, available, min(wanted, needs(1) + _SLACK))
    return size


def new_results(
    work: Work, shape: tuple[int, ...], dtypes: list[DTypeLike], what: str, way_out: str
) -> list[Any]:
    """Empty results on the host or on the caller's stream, refused at once if they cannot fit."""
    size = math.prod(shape) * sum(np.dtype(dtype).itemsize for dtype in dtypes)
    if work.blocking:
        check_result_fits(size, what, way_out)
        return [np.empty(shape, dtype) for dtype in dtypes]
    if size > _SMALL_RESULT and size > (free := work.device.free_memory()):
        raise OutOfMemoryError(
            f"{what} would take {size_text(size)}, but {size_text(free)} is free on "
            f"{work.device.name}. {way_out}"
        )
    return [work.stream.empty(shape, dtype) for dtype in dtypes]
