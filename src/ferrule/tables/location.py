"""Where a file is: on this machine, or in one of pyarrow's file systems."""

import contextlib
import os
import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.wording import printable


class ChangedError(InputError):
    """A file is no longer the one that was first read."""


class Location:
    """A file or folder. `path` is what its `filesystem` calls it, and `name` what messages do.

    A local one has no `filesystem`. A file is held to what it was when it was first opened.
    """

    def __init__(self, path: str, name: str | None = None, filesystem: Any = None) -> None:
        self.name = printable(path if name is None else name)
        self.filesystem = filesystem
        self.path = path if filesystem is not None else os.path.join(os.getcwd(), path)
        self._stamp: tuple[Any, ...] | None = None  # It begins with the size.

    def __repr__(self) -> str:
        return f"<Location: {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine may hold its own copy of a local file, with another time and inode."""
        known = {} if self.is_local else {"_stamp": self._stamp}
        return Location, (self.path, self.name, self.filesystem), known

    def __truediv__(self, inner: str) -> "Location":
        path, name = (posixpath.join(outer, inner) for outer in (self.path, self.name))
        return Location(path, name, self.filesystem)

    @property
    def is_local(self) -> bool:
        return self.filesystem is None

    @property
    def basename(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def suffix(self) -> str:
        """In lower case."""
        return PurePosixPath(self.path).suffix.lower()

    @property
    def size(self) -> int:
        if self._stamp is None:
            self.verify()
        assert self._stamp is not None
        return int(self._stamp[0])

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """A seekable binary file. It is never mapped: a file cut short would kill the process."""
        with self._handle() as file:
            self._compare(file)
            try:
                yield file
            except ChangedError:
                raise
            except Exception:
                with contextlib.suppress(OSError):
                    self.verify()  # That would be the real cause.
                raise

    def read(self, count: int, offset: int = 0) -> bytes:
        """Fewer bytes than `count` at the end of the file."""
        with self.open() as file:
            count = min(count, file.size() - offset)
            return bytes(file.read_at(count, offset)) if count > 0 else b""

    def verify(self) -> None:
        """Raises an error if the file was replaced, or changed, since it was first opened."""
        with self._handle() as file:
            self._compare(file)

    def _handle(self) -> pa.NativeFile:
        try:
            if self.filesystem is None:
                return pa.OSFile(os.fsencode(self.path))
            return self.filesystem.open_input_file(self.path)
        except FileNotFoundError:
            if self._stamp is None:
                raise
            raise self._changed("removed") from None

    def _compare(self, file: pa.NativeFile) -> None:
        stamp: tuple[Any, ...]
        if self.filesystem is None:
            found = os.fstat(file.fileno())
            stamp = (found.st_size, found.st_mtime_ns, found.st_ino)
        else:
            tags = {key.lower(): value for key, value in file.metadata().items()}
            stamp = (
                file.size(),
                tags.get("etag") or self.filesystem.get_file_info(self.path).mtime,
            )
        if self._stamp is None:
            self._stamp = stamp
        elif stamp != self._stamp:
            raise self._changed("cut short" if stamp[0] < self._stamp[0] else "changed or replaced")

    def _changed(self, how: str) -> ChangedError:
        return ChangedError(
            f"{self.name} was {how} while it was read. Is another program writing to it? "
            "Try again when that has finished."
        )
