"""A text file's characters."""

import bz2
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Generator
from typing import Any

from ferrule.errors import InputError
from ferrule.tables.location import Location
from ferrule.tables.notices import warn

_PACKED: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_UNDECODED = re.compile("[\udc80-\udcff]+")  # What "surrogateescape" makes of bytes.
_WINDOWS = {0xDC00 + b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(128, 256)}
_FIRST_PIECE, _LARGEST_PIECE = 1 << 16, 8 << 20


class Text:
    """Without an `encoding` it is Unicode, in which a byte that is not UTF-8 is Windows-1252."""

    def __init__(self, location: Location, encoding: str | None, quiet: bool = False) -> None:
        self.location, self.name = location, location.name
        self._encoding, self._quiet = encoding, quiet

    def pieces(self) -> Generator[str, None, None]:
        """They start small, so that a look at the beginning is quick."""
        try:
            with self.location.stream() as raw, self._decoded(io.BufferedReader(raw)) as file:
                size = _FIRST_PIECE
                piece = file.read(size).removeprefix("\ufeff")
                while piece:
                    yield piece if piece.isascii() else _UNDECODED.sub(self._as_windows, piece)
                    size = min(4 * size, _LARGEST_PIECE)
                    piece = file.read(size)
            self.location.verify()
        except (zlib.error, lzma.LZMAError) as error:
            message = f"Cannot unpack {self.name}: {error}. Copy or write it again."
            raise InputError(message) from error
        except UnicodeError as error:
            if self._encoding is None:
                raise
            raise InputError(
                f"{self.name} is not in the encoding {self._encoding}: {error}. "
                "Name the right one with `encoding` (--encoding)."
            ) from error

    def _decoded(self, file: Any) -> io.TextIOWrapper:
        file = next((how(file) for m, how in _PACKED.items() if file.peek().startswith(m)), file)
        encoding = self._encoding or _unicode_form(file.peek(512)[:512])
        lenient = self._encoding is None and encoding.startswith("utf-8")
        return io.TextIOWrapper(file, encoding, "surrogateescape" if lenient else "strict", "")

    def _as_windows(self, found: re.Match[str]) -> str:
        text = found[0].translate(_WINDOWS)
        if not self._quiet:
            self._quiet = True
            warn(
                f"{self.name} is not UTF-8, and was read as Windows-1252, which gives {text[:20]!r}"
                ". Say what it is with `encoding` (--encoding), such as cp1252 or cp1251.",
                UserWarning,
            )
        return text


def _unicode_form(head: bytes) -> str:
    """By a byte-order mark, or else by the zeros that UTF-16 has in an ASCII letter."""
    form = json.detect_encoding(head)
    if form == "utf-8" and 4 * head.count(0) > len(head):  # The first letter is not ASCII.
        return json.detect_encoding(head[head.index(0) // 2 * 2 :])
    return form
