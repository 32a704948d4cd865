"""The container of a saved index: a header, checksummed sections and a JSON table of contents.

docs/index-format.md describes it.
"""

import json
import math
import mmap
import os
import stat
import struct
import zlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.driver.host import usable_cores
from ferrule.errors import InputError
from ferrule.runtime.layout import element_type
from ferrule.tables.location import Location
from ferrule.tables.stores import local_copy, locate
from ferrule.tables.wording import printable
from ferrule.tables.writers.target import Inputs, open_target, publish, writing

MAGIC = b"\x89FERRULE"
VERSION = 2
BLOCK_BYTES = 1 << 24  # each has its own checksum, so that threads can verify a file together

_ALIGNMENT = 256
# Magic, version, the table's checksum, offset and length. The header's own checksum follows.
_HEADER = struct.Struct("<8sIIQQ")
_CHECKSUM = struct.Struct("<I")
_HEADER_BYTES = _HEADER.size + _CHECKSUM.size
_TYPES = {"float16", "bfloat16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class Section(NamedTuple):
    """An array to write, as consecutive pieces."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    pieces: Iterable[NDArray[Any]]


class _Body:
    """Writes all that lies between the header and the table, and checksums it by block."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.end = file, _HEADER_BYTES
        self.checksums: list[int] = []

    def write(self, data: NDArray[np.uint8]) -> None:
        while len(data):
            filled = (self.end - _HEADER_BYTES) % BLOCK_BYTES
            piece, data = data[: BLOCK_BYTES - filled].data, data[BLOCK_BYTES - filled :]
            self.checksums.append(zlib.crc32(piece, self.checksums.pop() if filled else 0))
            self.end += self.file.write(piece)

    def add(self, section: Section) -> dict[str, Any]:
        self.write(np.zeros(-self.end % _ALIGNMENT, np.uint8))
        entry = {"type": section.dtype.name, "shape": section.shape, "offset": self.end}
        for piece in section.pieces:
            self.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8))
        return entry


def write_file(
    path: str | os.PathLike[str],
    description: Mapping[str, Any],
    sections: Mapping[str, Section],
    inputs: Inputs = (),
) -> None:
    location = locate(path, "write")
    if location.is_local and Path(location.path).exists() and not Path(location.path).is_file():
        raise InputError(f"Cannot write {location.name}: an index needs a regular file.")
    with open_target(location, inputs) as target, writing(target.name):
        file, body = target.file, _Body(target.file)
        file.write(bytes(_HEADER_BYTES))
        entries = {name: body.add(section) for name, section in sections.items()}
        table = json.dumps({**description, "sections": entries, "checksums": body.checksums})
        file.write(text := table.encode())
        header = _HEADER.pack(MAGIC, VERSION, zlib.crc32(text), body.end, len(text))
        file.seek(0)
        file.write(header + _CHECKSUM.pack(zlib.crc32(header)))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could keep the new name but not the new bytes
        publish([target])


class IndexFile:
    """A file whose checksums hold. `sections` are read-only views of its memory map."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"load takes the path of a saved index, not a {type(path).__name__}.")
        location = locate(path, "load")
        self.name = location.name
        data = self._map(location)
        self.size = len(data)
        end = self._read_table(data)
        self._verify(data[_HEADER_BYTES:end])
        entries = self.table.get("sections")
        if not isinstance(entries, dict):
            raise self.damaged("it lists no sections")
        self.sections = {name: self._view(data[:end], name, at) for name, at in entries.items()}

    def damaged(self, finding: str) -> InputError:
        return InputError(
            f"Cannot load {self.name}: it is damaged ({finding}). "
            "Copy it again, or build the index again."
        )

    def _map(self, location: Location) -> NDArray[np.uint8]:
        try:
            with local_copy(location) as file:
                found = os.fstat(file)
                if stat.S_ISREG(found.st_mode) and found.st_size:
                    mapped = mmap.mmap(file, 0, access=mmap.ACCESS_READ)
                    if MAGIC.startswith(mapped[: len(MAGIC)]):
                        return np.frombuffer(mapped, np.uint8)
        except OSError as error:
            raise InputError(
                f"Cannot load {self.name}: {error.strerror}. Check the path."
            ) from None
        raise InputError(
            f"Cannot load {self.name}: it is not a ferrule index, or its start is damaged. "
            "Make one with index.save or `ferrule index build`."
        )

    def _read_table(self, data: NDArray[np.uint8]) -> int:
        if len(data) < _HEADER_BYTES:
            raise self.damaged(f"it is cut off after {len(data)} bytes")
        header = data[:_HEADER_BYTES].tobytes()
        _, self.version, checksum, offset, length = _HEADER.unpack_from(header)
        if self.version > VERSION:
            raise InputError(
                f"Cannot load {self.name}: its format version is {self.version}, newer than this "
                f"ferrule reads ({VERSION}). Upgrade ferrule, or build the index again."
            )
        if header[_HEADER.size :] != _CHECKSUM.pack(zlib.crc32(header[: _HEADER.size])):
            raise self.damaged("its header fails its checksum")
        if len(data) != offset + length:
            how = "cut off" if len(data) < offset + length else "too long"
            raise self.damaged(f"it is {how}: {len(data):,} bytes, not {offset + length:,}")
        text = data[offset:].tobytes()
        if zlib.crc32(text) != checksum:
            raise self.damaged("its table of contents fails its checksum")
        try:
            self.table: dict[str, Any] = json.loads(text)
        except (ValueError, RecursionError):
            raise self.damaged("its table of contents is not JSON") from None
        if not isinstance(self.table, dict):
            raise self.damaged("its table of contents is not a JSON object")
        return int(offset)

    def _verify(self, body: NDArray[np.uint8]) -> None:
        starts, expected = range(0, len(body), BLOCK_BYTES), self.table.get("checksums")
        if not isinstance(expected, list) or len(expected) != len(starts):
            raise self.damaged("it has the wrong number of checksums")
        with ThreadPoolExecutor(min(16, usable_cores()), "ferrule-verify") as threads:
            found = threads.map(lambda at: zlib.crc32(body[at : at + BLOCK_BYTES].data), starts)
            for start, checksum, wanted in zip(starts, found, expected, strict=True):
                if checksum != wanted:
                    at = _HEADER_BYTES + start
                    raise self.damaged(f"the block at byte {at:,} fails its checksum")

    def _view(self, data: NDArray[np.uint8], name: str, entry: Any) -> NDArray[Any]:
        match entry:
            case {"type": str(kind), "shape": list(shape), "offset": int(offset)} if (
                kind in _TYPES
                and len(shape) in (1, 2, 3)
                and all(type(length) is int and 0 <= length < 2**48 for length in shape)
                and math.prod(filter(None, shape)) < 2**56
                and offset >= _HEADER_BYTES
                and offset % _ALIGNMENT == 0
            ):
                dtype = element_type(kind)
                end = offset + math.prod(shape) * dtype.itemsize
                if end <= len(data):
                    return data[offset:end].view(dtype).reshape(shape)
        raise self.damaged(f"section {printable(name)} is not an array within the file")
