"""Where a file is: on this machine, or in one of pyarrow's file systems."""

import contextlib
import errno
import functools
import os
import pickle
import posixpath
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.wording import printable


class ChangedError(InputError):
    """A file is no longer the one that was first read."""


class Location:
    """A file or folder. `path` is what its `filesystem` calls it, and `name` what messages do.

    A local one has no `filesystem`. A file is held to what it was when it was first opened.
    `by_name` says that the name alone, as a URL, leads another library to the same place.
    """

    def __init__(
        self, path: str, name: str | None = None, filesystem: Any = None, by_name: bool = False
    ) -> None:
        self.given = path if name is None else name
        if filesystem is None:  # Windows takes either slash, so everything else may assume one.
            self.given = self.given.replace(os.sep, "/")
            path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            path = path.replace(os.sep, "/")
        self.name = printable(self.given)
        self.filesystem, self._by_name = filesystem, by_name
        self.path = path
        self._stamp: tuple[Any, ...] | None = None  # It begins with the size.
        self._shared: pa.NativeFile | None = None

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, Location) and self.path == other.path
        return same and self.filesystem is other.filesystem  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"<Location: {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine may hold its own copy of a local file, with another time and inode."""
        known = {} if self.is_local else {"_stamp": self._stamp}
        if self.is_local or hasattr(self.filesystem, "handler"):
            return Location, (self.path, self.given, self.filesystem, self._by_name), known
        store = pickle.dumps(self.filesystem)
        return _in_known_store, (self.path, self.given, store, self._by_name), known

    def __truediv__(self, inner: str) -> "Location":
        path, name = (posixpath.join(outer, inner) for outer in (self.path, self.given))
        return Location(path, name.removeprefix("./"), self.filesystem, self._by_name)

    @property
    def parent(self) -> "Location":
        """The outermost folder is its own parent."""
        path = os.path.dirname(os.path.normpath(self.path)) if self.is_local else self.path
        path = path if self.is_local else posixpath.dirname(path)
        outer, own = posixpath.split(self.given.rstrip("/"))
        name = path if own in ("", ".", "..") else outer or ("." if self.is_local else path)
        return Location(path, name, self.filesystem, self._by_name)

    def outwards(self) -> Iterator["Location"]:
        """This folder, and those that it lies in. Links on the way are followed."""
        folder = self
        if self.is_local and (real := os.path.realpath(self.path)) != os.path.abspath(self.path):
            folder = Location(real)
        above = 0
        if self.given.startswith("hf://"):  # An owner and a kind of repository are no folders.
            above = 2 if self.path.startswith(("datasets/", "spaces/", "buckets/")) else 1
        while (inner := folder.path.strip("/")) and inner.count("/") >= above:
            yield folder
            if folder.parent == folder:  # A drive.
                break
            folder = folder.parent

    def is_below(self, folder: "Location") -> bool:
        return self != folder and self.path.startswith(folder.path.rstrip("/") + "/")

    @property
    def address(self) -> str | None:
        """The path or URL by which another library finds it, if there is one."""
        return self.path if self.is_local else self.given if self._by_name else None

    @property
    def is_local(self) -> bool:
        return self.filesystem is None

    @property
    def basename(self) -> str:
        return posixpath.basename(posixpath.normpath(self.path) if self.is_local else self.path)

    @property
    def suffix(self) -> str:
        """In lower case."""
        return posixpath.splitext(self.basename)[1].lower()

    @property
    def size(self) -> int:
        if self._stamp is None:
            self.verify()
        assert self._stamp is not None
        return int(self._stamp[0])

    @contextlib.contextmanager
    def open(self, shared: bool = False) -> Iterator[pa.NativeFile]:
        """A seekable binary file. It is never mapped: a file cut short would kill the process.

        A caller that only uses `read_at` may take a `shared` one, which spares a store a request.
        """
        with contextlib.ExitStack() as closing:
            file = self._shared if shared else None
            if file is None:
                self._compare(file := self._handle())
                if shared and self._in_s3:
                    self._shared = file  # It holds no connection, as one of GCS would.
                else:
                    closing.enter_context(file)
            try:
                yield file
            except ChangedError:
                raise
            except Exception:
                with contextlib.suppress(OSError):
                    self.verify()  # That would be the real cause.
                raise

    @contextlib.contextmanager
    def stream(self) -> Iterator[pa.NativeFile]:
        """For reading from start to end, where small reads must not each become a request."""
        with self.open() as file:
            yield file if self.is_local else pa.BufferedInputStream(file, 1 << 20)

    def read(self, count: int, offset: int = 0) -> bytes:
        """Fewer bytes than `count` at the end of the file."""
        with self.open(shared=True) as file:
            count = min(count, file.size() - offset)
            return bytes(file.read_at(count, offset)) if count > 0 else b""

    def verify(self) -> None:
        """Raises an error if the file was replaced, or changed, since it was first opened."""
        if self.is_local or self._in_s3:
            with self._handle() as file:
                self._compare(file)
        else:
            self._compare(None)

    @property
    def _in_s3(self) -> bool:
        return getattr(self.filesystem, "type_name", None) == "s3"

    def _handle(self) -> pa.NativeFile:
        try:
            if self.filesystem is None:
                return pa.OSFile(os.fsencode(self.path))
            return self.filesystem.open_input_file(self.path)
        except FileNotFoundError:
            raise self._missing() from None

    def _missing(self) -> Exception:
        if self._stamp is None:
            return FileNotFoundError(errno.ENOENT, "there is no such file")
        return self._changed("removed")

    def _compare(self, file: pa.NativeFile | None) -> None:
        stamp: tuple[Any, ...]
        if file is not None and self.is_local:
            try:
                found = os.stat(self.path)  # pyarrow 21 does not give a file's descriptor
            except FileNotFoundError:
                raise self._missing() from None
            stamp = (found.st_size, file.size(), found.st_mtime_ns, found.st_ino)
        elif file is not None and self._in_s3:
            stamp = (file.size(), file.metadata().get("ETag"))
        elif (info := self.filesystem.get_file_info(self.path)).is_file:
            version = getattr(getattr(self.filesystem, "handler", None), "version", None)
            stamp = (info.size, version(self.path) if version else info.mtime_ns)
        else:
            raise self._missing()
        if self._stamp is None:
            self._stamp = stamp
        elif stamp != self._stamp:
            raise self._changed("cut short" if stamp[0] < self._stamp[0] else "changed or replaced")

    def _changed(self, how: str) -> ChangedError:
        return ChangedError(
            f"{self.name} was {how} while it was read. Is another program writing to it? "
            "Try again when that has finished."
        )


_unpickled = functools.lru_cache(8)(pickle.loads)
_unpickling = threading.Lock()


def _in_known_store(path: str, name: str, store: bytes, by_name: bool) -> Location:
    """A worker's tasks share a client: a new one looks for credentials and connects again."""
    with _unpickling:
        return Location(path, name, _unpickled(store), by_name)
