"""Finds a column's first invalid row, on the column's device. Each check waits for its answer."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ferrule.runtime.array import Array
from ferrule.runtime.kernel import Kernel
from ferrule.runtime.layout import Values
from ferrule.runtime.stream import Stream

_NOTHING = np.iinfo(np.int64).max
_BLOCK = 256
_CPU_STEP = 1 << 20  # Bounds the temporaries of the CPU versions.
_UNSIGNED = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


class Survey(NamedTuple):
    """The first row of a list that has each defect, and where and how long row 0 is."""

    uneven: int | None  # Its length is not that of row 0.
    outside: int | None  # It reaches outside the child array.
    displaced: int | None  # It does not start where the row before it ends.
    start: int
    width: int


def first_null(
    stream: Stream,
    bitmap: Array,
    first_bit: int,
    count: int,
    starts: Array | None,
    width: int,
) -> int | None:
    """Among `count` slots from `first_bit`, or in rows of `width` that begin at `starts`."""
    kernel = _kernel("first_null", _offset_type(starts))
    return _row(_run(stream, kernel, count, bitmap, first_bit, count, starts, width)[0])


def first_not_finite(stream: Stream, values: Array) -> int | None:
    """The position of the first NaN or infinity of a contiguous array."""
    if values.dtype.kind in "iu" or not values.size:
        return None
    # Infinity has all the bits of the exponent set, and no others.
    mask = int(np.array(np.inf, values.dtype).view(f"u{values.dtype.itemsize}"))
    kernel = _kernel("first_not_finite", _UNSIGNED[values.dtype.itemsize])
    return _row(_run(stream, kernel, values.size, values, values.size, mask)[0])


def survey_rows(
    stream: Stream, offsets: Array, sizes: Array | None, rows: int, values: int
) -> Survey:
    kernel = _kernel("survey_rows", _offset_type(offsets))
    uneven, outside, displaced, start, width = _run(
        stream, kernel, rows, offsets, sizes, rows, values
    )
    return Survey(_row(uneven), _row(outside), _row(displaced), start, width)


def _offset_type(offsets: Array | None) -> str:
    return "long long" if offsets is not None and offsets.dtype.itemsize == 8 else "int"


def _run(stream: Stream, kernel: Kernel, count: int, *arguments: object) -> list[int]:
    with stream.upload(np.full(len(Survey._fields), _NOTHING)) as found:
        blocks = min(-(-count // _BLOCK), 8 * stream.device.limits.multiprocessors)
        stream.launch(kernel, blocks, _BLOCK, *arguments, found)
        return [int(number) for number in stream.download(found)]


def _row(number: int) -> int | None:
    return None if number == _NOTHING else number


def _first(count: int, is_invalid: Callable[[int, int], Values]) -> int:
    for start in range(0, count, _CPU_STEP):
        flags = is_invalid(start, min(count, start + _CPU_STEP))
        if flags.any():
            return start + int(flags.argmax())
    return _NOTHING


def _first_null(
    bitmap: Values, first_bit: int, count: int, starts: Values | None, width: int, found: Values
) -> None:
    def is_null(start: int, stop: int) -> Values:
        slots = np.arange(start, stop)
        bits = first_bit + (slots if starts is None else starts[slots // width] + slots % width)
        return np.asarray(bitmap[bits >> 3] >> (bits & 7) & 1 == 0)

    found[0] = _first(count, is_null)


def _first_not_finite(values: Values, count: int, mask: int, found: Values) -> None:
    words = values.reshape(-1).view(f"u{values.itemsize}")
    found[0] = _first(count, lambda start, stop: words[start:stop] & mask == mask)


def _survey_rows(
    offsets: Values, sizes: Values | None, rows: int, values: int, found: Values
) -> None:
    starts = offsets[:rows].astype(np.int64)
    lengths = offsets[1:] - starts if sizes is None else sizes.astype(np.int64)
    defects = (
        lengths != lengths[0],
        (starts < 0) | (lengths < 0) | (lengths > values - starts),
        np.concatenate([[False], np.diff(starts) != lengths[0]]),
    )
    found[:] = [*(f.argmax() if f.any() else _NOTHING for f in defects), starts[0], lengths[0]]


_KERNELS: dict[str, tuple[str, Callable[..., None]]] = {
    "first_null": (
        "const unsigned char*, long long, long long, const void*, long long, long long*",
        _first_null,
    ),
    "first_not_finite": ("const void*, long long, long long, long long*", _first_not_finite),
    "survey_rows": ("const void*, const void*, long long, long long, long long*", _survey_rows),
}


@cache
def _kernel(name: str, word: str) -> Kernel:
    signature, cpu = _KERNELS[name]
    source = Path(__file__).with_suffix(".cu").read_text("utf-8")
    return Kernel(source, name, signature=signature, cpu=cpu, options=[f"-DWORD={word}"])
