"""A text file's characters, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Generator
from typing import Any

from ferrule.errors import InputError
from ferrule.tables.location import Location

_COMPRESSIONS: dict[bytes, Callable[[Any, str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
COMMENTS = r"(?:\s++|(?://|#|```)[^\r\n]*+)*+"
_JSON_START = re.compile(
    COMMENTS + r'(?:\[\s*)?(?:\{\s*"|\[\s*(?:-?[0-9][0-9.eE+-]*|null|NaN)\s*[,\]](?![^\n]*\],\w))'
)
_FIRST_PIECE, _LARGEST_PIECE = 1 << 16, 8 << 20


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 are Windows-1252, even if the first of them comes late."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("ferrule.windows", _as_windows)


def _decoder(head: bytes) -> codecs.IncrementalDecoder:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return codecs.getincrementaldecoder(encoding)()
    even, odd = head[0:512:2], head[1:512:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if 2 * zeros.count(0) > len(zeros) and 50 * letters.count(0) < len(letters):
            return codecs.getincrementaldecoder(encoding)()
    return codecs.getincrementaldecoder("utf-8-sig")("ferrule.windows")


def pieces(location: Location) -> Generator[str, None, None]:
    """The text in pieces that start small, so that a look at the beginning is quick."""
    head, name = location.read(16), location.name
    opener = next((how for mark, how in _COMPRESSIONS.items() if head.startswith(mark)), None)
    try:
        with location.open() as raw, opener(raw, "rb") if opener else raw as file:
            size = _FIRST_PIECE
            data = file.read(size)
            decoder = _decoder(data)
            while data:
                yield decoder.decode(data)
                size = min(4 * size, _LARGEST_PIECE)
                data = file.read(size)
            location.verify()
            yield decoder.decode(b"", final=True)
    except (zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot unpack {name}: {error}. Copy or write it again.") from error


def peek(file: Location) -> str | None:
    """The beginning of a text file; None if the file is not text."""
    try:
        text = next(pieces(file))[:4096]
    except UnicodeError:
        return None
    return None if len(_CONTROL.findall(text)) > len(text) // 50 + 1 else text


def looks_like_json(text: str, named_json: bool) -> bool:
    if named_json and re.match(COMMENTS + r"(?:[\[{]|null\b)", text):
        return True
    return _JSON_START.match(text) is not None
