"""How many rows fit. Algorithms say what they need; only this file asks what is available."""

import bisect
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from ferrule.core.context import CallContext
from ferrule.core.devices import default_device
from ferrule.errors import InputError, OutOfMemoryError
from ferrule.ops.common.kernels import ceil_div
from ferrule.ops.common.mainloop import TILE_ROWS
from ferrule.runtime import Device, parse_bytes
from ferrule.tables.limits import BATCH_BYTES

# An entry in a scan's candidate list has 24 bits to name a group of eight rows.
MOST_ROWS_AT_ONCE = 1 << 27
# With all rows in memory, larger groups of queries gain nothing and delay the output.
_MOST_QUERIES_AT_ONCE = 1 << 17
# Asking the driver what is free takes longer than a small search, which is simply tried.
_SMALL_BYTES = 128 << 20
_FRESH_SECONDS, _AMPLE = 0.1, 4
_last_asked: WeakKeyDictionary[Device, tuple[float, int]] = WeakKeyDictionary()
_FEW_BATCHES = 4 * BATCH_BYTES
_SLACK = 8 << 10  # for the small arrays of a step
_LENGTH_BYTES = 8  # the quantizer keeps every row's length, even where a filter drops the row


def _free_memory(device: Device, wanted: int) -> int:
    """Calls in quick succession share one answer of the driver, if it leaves ample room."""
    now, used = time.monotonic(), device.pool.used
    asked_at, capacity = _last_asked.get(device, (-math.inf, 0))
    if now - asked_at > _FRESH_SECONDS or capacity - used < _AMPLE * wanted:
        _last_asked[device] = now, (capacity := device.free_memory() + used)
    return capacity - used


class Allowance:
    """The device memory that a call may plan with now, if it could use `wanted` bytes."""

    def __init__(self, call: CallContext, wanted: int) -> None:
        limits = [] if call.limit is None else [call.limit]
        if (budget := call.stream.budget) is not None:
            call.stream.synchronize()  # so that pending frees count as free
            limits.append(budget.limit - budget.used)
        if min([wanted, *limits]) > _SMALL_BYTES:
            limits.append(_free_memory(call.device, wanted) * 7 // 8)
        self._call, self.size = call, min(limits, default=wanted)

    def require(self, least: int, action: str, advised: int | None = None) -> None:
        """Refuses an `action` that needs more. The error asks for `advised` bytes, or `least`."""
        if self.size >= least:
            return
        has, needs = _size_text(max(self.size, 0)), _size_text(advised or least)
        if self.size == self._call.limit:
            given = has if parse_bytes(has) == self.size else self.size
            raise InputError(
                f"memory={given} is too little to {action}. The least that works is {needs}."
            )
        raise OutOfMemoryError(
            f"{has} is free on {self._call.device.name}, too little to {action}. "
            f"Free some or raise the stream's budget: {needs} is needed."
        )

    def rows(self, fixed: int, per_row: int, most: int) -> int:
        """How many rows fit beside `fixed` bytes: at least 1, and up to `most`."""
        return max(1, min(most, (self.size - fixed) // per_row))


def fits(call: CallContext, size: int) -> bool:
    return Allowance(call, size).size >= size


def fits_in_half(device: str, limit: int | None, size: int, held: int) -> bool:
    """Whether `size` bytes can be held between calls, beside `held`, and leave half for them."""
    room = held + default_device(device).free_memory()
    return 2 * (held + size) <= min(room, limit or room)


def require_memory(call: CallContext, size: int, action: str) -> None:
    Allowance(call, size).require(size, action)


def rows_that_fit(
    call: CallContext, fixed: int, per_row: int, most: int, action: str, fewest: int = 1
) -> int:
    """Up to `most` rows at a time beside `fixed` bytes, or a refusal if `fewest` do not fit."""
    allowance = Allowance(call, fixed + max(most, fewest) * per_row)
    allowance.require(fixed + fewest * per_row, action)
    return allowance.rows(fixed, per_row, most)


def rows_at_a_time(call: CallContext, rows: int, needs: Callable[[int], int], action: str) -> int:
    """The most rows, up to `rows`, for a step whose `needs(rows)` bytes are not linear in them."""
    rows = max(rows, 1)
    wanted = needs(rows) + _SLACK
    allowance = Allowance(call, wanted)
    if wanted <= allowance.size:
        return rows
    allowance.require(min(wanted, needs(1) + _SLACK), action)
    return bisect.bisect_right(range(1, rows), allowance.size - _SLACK, key=needs)


class Needs(NamedTuple):
    """What an exact search needs: sizes in bytes, and the counts they are multiplied by."""

    rows: int
    chosen: int  # rows that pass the filter
    stored_row: int  # 0 if the rows are on the device already
    quantized_row: int  # 0 if they are quantized already
    fixed: int
    queries: int
    stored_query: int
    answer: int  # per query
    least_work: int
    most_work: int
    queries_are_rows: bool = False
    in_place: bool = False  # whether chunks and groups take no buffers: see `reads_in_place`


class Division(NamedTuple):
    rows: int  # at a time
    queries: int  # at a time
    work: int  # bytes
    rows_stay: bool  # whether all rows and their codes are held throughout


def reads_in_place(call: CallContext) -> bool:
    """Whether the CPU searches a source's batches as they are, for lack of room for larger ones."""
    limits = [call.limit, call.stream.budget and call.stream.budget.limit]
    return call.device.kind == "cpu" and any(0 < (own or 0) <= _FEW_BATCHES for own in limits)


def divide(call: CallContext, needs: Needs, action: str) -> Division:
    """Shares out memory between rows, queries and candidate lists. Rows stay if they can."""
    all_rows = needs.rows * needs.stored_row + needs.chosen * needs.quantized_row
    all_rows += _LENGTH_BYTES * (needs.rows - needs.chosen) if needs.quantized_row else 0
    # What is read in chunks counts twice: one buffer fills while the other is used.
    buffers = 0 if needs.in_place else 2
    per_row = buffers * needs.stored_row + needs.quantized_row
    streaming_query = needs.answer + buffers * needs.stored_query
    resident_query = needs.answer if needs.queries_are_rows else streaming_query
    base, may_stay = needs.fixed + needs.least_work, needs.rows <= MOST_ROWS_AT_ONCE
    least_streaming = base + min(needs.rows, TILE_ROWS) * per_row + streaming_query
    least_resident = base + all_rows + resident_query

    all_queries = needs.queries * (needs.stored_query + needs.answer)
    allowance = Allowance(call, needs.fixed + all_rows + needs.most_work + all_queries)
    allowance.require(min(least_streaming, least_resident) if may_stay else least_streaming, action)
    rows, limit = needs.rows, allowance.size
    spare = limit - least_resident
    # Holding all rows is not worth it if that leaves next to nothing to search them with.
    roomy = spare >= min(needs.most_work, limit // 8) or limit < least_streaming
    if may_stay and (roomy or not needs.quantized_row):
        most = min(needs.queries, _MOST_QUERIES_AT_ONCE)
        queries, work = _queries_and_work(needs, spare, spare // 4, resident_query, most)
        return Division(max(rows, 1), queries, work, rows > 0)
    streaming = _stream_on_cpu if call.device.kind == "cpu" else _stream_on_gpu
    more, queries, work = streaming(needs, limit - least_streaming, per_row, streaming_query)
    rows = min(rows, TILE_ROWS + more, MOST_ROWS_AT_ONCE)
    stay = 0 < rows == needs.rows and not (needs.in_place and needs.stored_row)
    return Division(max(rows, 1), queries, work, stay)


def _queries_and_work(
    needs: Needs, spare: int, share: int, per_query: int, most: int
) -> tuple[int, int]:
    """Queries get `share` of the `spare` bytes, or all that the lists cannot use."""
    room = max(share, spare - needs.most_work)
    queries = max(1, min(most, 1 + room // max(per_query, 1)))
    work = needs.least_work + spare - (queries - 1) * per_query
    return queries, min(work, max(needs.most_work, needs.least_work))


def _stream_on_gpu(needs: Needs, spare: int, per_row: int, per_query: int) -> tuple[int, int, int]:
    """The rows beyond the fewest, the queries and the working bytes that `spare` bytes allow."""
    others = needs.most_work + needs.queries * per_query
    more = min(max(spare // 2, spare - others) // per_row, MOST_ROWS_AT_ONCE - TILE_ROWS)
    spare -= more * per_row
    # The rows are read again for every group of queries, so large groups matter more.
    most = min(needs.queries, MOST_ROWS_AT_ONCE)
    return more, *_queries_and_work(needs, spare, spare // 2, per_query, most)


def _stream_on_cpu(needs: Needs, spare: int, per_row: int, per_query: int) -> tuple[int, int, int]:
    """The same. Small batches cost the CPU little, so the lists get less.

    Rows are quantized again for each group, and queries for each chunk. So the groups are as few
    as half of the memory allows, and no larger than their number requires. Rows get the rest.
    """
    most = min(1 + spare // 2 // max(per_query, 1), MOST_ROWS_AT_ONCE)
    queries = max(1, ceil_div(needs.queries, max(1, ceil_div(needs.queries, most))))
    work = min(needs.least_work + spare // 4, max(needs.most_work, needs.least_work))
    spare -= (queries - 1) * per_query + work - needs.least_work
    return spare // per_row, queries, work


def free_host_memory() -> int:
    return default_device("cpu").free_memory()


def check_result_fits(size: int, what: str, way_out: str) -> None:
    """Refuses a result of `size` bytes that host memory cannot hold."""
    if size > _SMALL_BYTES and size > (free := free_host_memory()):
        raise OutOfMemoryError(
            f"{what} would take {_size_text(size)}, but {_size_text(free)} of host memory is free. "
            f"{way_out}"
        )


def new_results(
    call: CallContext, shape: tuple[int, ...], dtypes: list[DTypeLike], what: str, way_out: str
) -> list[Any]:
    """Empty results on the host or on the caller's stream, refused at once if they cannot fit."""
    size = math.prod(shape) * sum(np.dtype(dtype).itemsize for dtype in dtypes)
    if call.blocking:
        check_result_fits(size, what, way_out)
        return [np.empty(shape, dtype) for dtype in dtypes]
    if size > _SMALL_BYTES and size > (free := call.device.free_memory()):
        raise OutOfMemoryError(
            f"{what} would take {_size_text(size)}, but {_size_text(free)} is free on "
            f"{call.device.name}. {way_out}"
        )
    return [call.stream.empty(shape, dtype) for dtype in dtypes]


def _size_text(size: int) -> str:
    """A size that `memory=` accepts, rounded up so that it is enough."""
    for unit, shift in (("GiB", 30), ("MiB", 20)):
        if size >= 10 << shift:
            return f"{-(-size >> shift)}{unit}"
    return f"{-(-size >> 10)}KiB"
