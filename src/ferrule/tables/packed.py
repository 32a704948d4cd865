"""Vectors of packed bits: eight to a value, and each value one byte."""

import string
from typing import Any

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.source import Batch


def is_byte(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1


def require_bytes(dtype: np.dtype[Any], name: str) -> None:
    if is_byte(dtype):
        return
    advice = "Make them with numpy.packbits(vectors > 0, axis=1)."
    if dtype.kind in "iu":
        advice = 'Use .astype("uint8") if each value is one byte, or .view("uint8") if it is wider.'
    raise InputError(
        f"{name} holds {dtype} values, but the hamming metric needs packed bits, as uint8 or "
        f"int8. {advice}"
    )


def refuse_hexadecimal(cells: pa.Array, place: str) -> None:
    """Hashes are often kept so, and would pass for base64 of other bits."""
    text = "".join(filter(None, cells.to_pylist()))
    if len(text) >= 16 and set(text) <= set(string.hexdigits) and set(text) != {"A"}:  # zeros
        raise InputError(
            f"{place} holds digits, where packed bits are needed. If they are hexadecimal, make "
            "a binary column of them with bytes.fromhex."
        )


def as_bytes(batch: Batch) -> Batch:
    """Numbers from -128 to 255 as uint8. A row that holds any other is unreadable."""
    with np.errstate(invalid="ignore"):
        whole = batch.values.astype(np.int16)
    wrong = (whole != batch.values) | (whole < -128) | (whole > 255)
    rows, values, cause = np.flatnonzero(wrong.any(axis=1)), whole.astype(np.uint8), batch.cause
    values[rows], unreadable = 0, np.union1d(batch.unreadable, rows)
    if len(rows) and rows[0] < batch.unreadable.min(initial=len(values)):
        value = str(batch.values[rows[0]][wrong[rows[0]]][0]).removesuffix(".0")
        cause = (
            f"holds {value}, but the hamming metric needs packed bits: whole numbers from "
            "-128 to 255, each for eight bits"
        )
    return Batch(batch.start, values, unreadable, cause)
