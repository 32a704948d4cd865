"""Vectors that were stored as bytes, or as base64 text."""

import binascii
import re
from typing import Any

import ml_dtypes
import numpy as np
import pyarrow as pa

from ferrule.tables.buffers import from_bytes, from_numpy, is_text, nulls, view
from ferrule.tables.wording import quoted

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{16,}+={0,2}|[A-Za-z0-9+/_-]{6,}+={1,2}").fullmatch
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+[_-]?|[0-9]++[_-]?)++").fullmatch
_URL_SAFE = str.maketrans("-_", "+/", " \r\n")


def looks_encoded(cell: str) -> bool:
    cell = cell.strip()
    return len(cell) % 4 == 0 and bool(_BASE64(cell)) and not _WORDS(cell)


def stored_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16) if name == "bfloat16" else np.dtype(name).newbyteorder("<")


def _unpacked(cell: str | None) -> bytes:
    """Empty if the cell is not base64."""
    try:
        return binascii.a2b_base64(cell or "", strict_mode=True)
    except ValueError:
        pass
    try:
        return binascii.a2b_base64((cell or "").translate(_URL_SAFE), strict_mode=True)
    except ValueError:
        return b""


def _as_bytes(cells: pa.Array) -> pa.Array:
    if is_text(cells.type):
        return from_bytes([_unpacked(cell) for cell in cells.to_pylist()])
    return cells.cast(pa.large_binary())


def decode_cells(cells: pa.Array, name: str) -> pa.Array:
    """Lists of the type `name`. A cell that does not hold whole values is null."""
    dtype, data = stored_dtype(name), _as_bytes(cells)
    sizes = np.diff(view(data, 1, np.int64, len(data) + 1))
    unusable = (sizes % dtype.itemsize > 0) | (sizes == 0) | nulls(data)
    if unusable.any():
        data = data.take(from_numpy(np.arange(len(data)), missing=unusable))
    offsets = view(data, 1, np.int64, len(data) + 1)
    raw = np.frombuffer(data.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    values = from_numpy(np.require(raw.view(dtype), requirements="A"))
    ends = from_numpy((offsets - offsets[0]) // dtype.itemsize)
    return pa.LargeListArray.from_arrays(ends, values, mask=from_numpy(unusable))


def encoded_fault(cell: pa.Array, name: str) -> str | None:
    """What keeps an array's one cell from being decoded, completing "row N ..."."""
    size = len(_as_bytes(cell)[0].as_py())
    if not size and is_text(cell.type) and cell[0].as_py().strip():
        return f"holds {quoted(cell[0].as_py())}, which is not base64"
    if size % stored_dtype(name).itemsize:
        return f"holds {size:,} bytes, which is not a whole number of {name} values"
    return None if size else "is null"
