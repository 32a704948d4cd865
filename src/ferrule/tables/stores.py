"""From a path or URL to its file system, which brings its own credentials and retries."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ferrule.driver.host import locks_open_files
from ferrule.errors import FerruleError, InputError, UnavailableError
from ferrule.tables.location import Location
from ferrule.tables.prefetch import each
from ferrule.tables.wording import printable, reading, redacted

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://(.*)", re.DOTALL)
# A secret key may hold a slash. A question mark without a setting after it is part of a glob.
_PIECES = re.compile(r"([^/:@]+(?::[^@]*)?@)?(.*?)(\?\w+=.*)?", re.DOTALL)
_PIECE_BYTES = 8 << 20
_ARROW_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def locate(
    given: str | os.PathLike[str] | Location,
    verb: str = "read",
    filesystem: Any = None,
    opened: dict[str, Any] | None = None,
) -> Location:
    """`verb` is what an error says could not be done. Calls share file systems through `opened`."""
    opened = {} if opened is None else opened
    if isinstance(given, Location):
        return given
    path = os.fspath(given)
    if not path or "\0" in path:
        raise InputError(f"{path!r} is not a path. Pass the path of a file or folder.")
    if filesystem is not None:
        return on_filesystem(path, filesystem, opened)
    if (url := _URL.match(path)) is None:
        return Location(path if os.path.exists(path) else os.path.expanduser(path))
    scheme = url[1].lower()
    if scheme == "file":
        from urllib.request import url2pathname

        return Location(url2pathname(url[2].removeprefix("localhost")))
    if scheme == "hf":
        if scheme not in opened:
            opened[scheme] = _hub(path)
        return Location(url[2].rstrip("/"), path, opened[scheme], by_name=True)
    if scheme not in _ARROW_SCHEMES:
        other = ", or pass a pyarrow or fsspec file system as `filesystem`" * (verb == "read")
        raise InputError(
            f"Cannot {verb} {printable(redacted(path))}: a URL must begin with s3://, gs:// or "
            f"hf://. Use a local file{other}."
        )
    return _in_bucket(scheme, url[2], verb, opened)


@contextlib.contextmanager
def local_copy(location: Location) -> Iterator[int]:
    """The descriptor of the file itself, or of a nameless temporary one if it is in a store.

    Windows gets the copy too, or else the file could not be replaced while it is mapped.
    """
    if location.is_local and not locks_open_files():
        descriptor = os.open(location.path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
        try:
            yield descriptor
        finally:
            os.close(descriptor)
        return
    import tempfile

    turn = threading.Lock()
    with tempfile.TemporaryFile(prefix="ferrule-") as file:

        def fetch(offset: int) -> None:
            piece = location.read(_PIECE_BYTES, offset)
            try:
                with turn:
                    file.seek(offset)
                    file.write(piece)
                    file.flush()
            except OSError as error:
                raise FerruleError(
                    f"Cannot keep {location.name} in a temporary file: {error.strerror}. "
                    "Set TMPDIR to a folder with more room."
                ) from error

        with reading(location.name, "load"):
            each(fetch, range(0, location.size, _PIECE_BYTES), together=True)
            location.verify()
        yield file.fileno()


def _pieces(rest: str) -> tuple[str, str, str]:
    """What follows a URL's scheme, as credentials, path and settings."""
    found = _PIECES.fullmatch(rest)
    assert found is not None
    return found[1] or "", found[2], found[3] or ""


def _in_bucket(scheme: str, rest: str, verb: str, opened: dict[str, Any]) -> Location:
    import pyarrow.fs

    credentials, path, settings = _pieces(rest)
    name, bucket = f"{scheme}://{path}", path.partition("/")[0]
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise InputError(
            f"Cannot {verb} this {scheme}:// URL: it must begin with a bucket's whole name, as in "
            f"{scheme}://bucket/docs.parquet."
        )
    # Only the bucket is parsed as a URL: a key is taken as it is written, as the stores' tools do.
    root = f"{_ARROW_SCHEMES[scheme]}://{credentials.replace('/', '%2F')}{bucket}{settings}"
    with reading(printable(name), verb):
        try:
            if root not in opened:
                opened[root], _ = pyarrow.fs.FileSystem.from_uri(root)
        except pa.ArrowInvalid:  # Its message may quote the credentials.
            raise InputError(
                f"Cannot {verb} {printable(name)}: pyarrow does not accept the credentials or "
                "settings in this URL, or was built without this store. Give them in the "
                "store's environment variables."
            ) from None
    return Location(path.rstrip("/"), name, opened[root], by_name=not credentials and not settings)


def _hub(url: str) -> Any:
    try:
        from huggingface_hub import HfFileSystem

        from ferrule.tables.fsspec_store import as_arrow
    except ImportError as error:
        raise UnavailableError(
            f"{printable(url)} needs huggingface_hub. Install it: pip install 'ferrule[hub]'"
        ) from error
    return as_arrow(HfFileSystem(skip_instance_cache=True))  # A shared one remembers listings.


def on_filesystem(given: str, filesystem: Any, opened: dict[str, Any]) -> Location:
    """A path, with or without a scheme, on a pyarrow or fsspec file system."""
    from pyarrow import fs

    name = redacted(given)
    if isinstance(filesystem, fs.PyFileSystem) and type(filesystem.handler) is fs.FSSpecHandler:
        filesystem = filesystem.handler.fs
    if isinstance(filesystem, fs.FileSystem):
        url = _URL.match(given)
        path = given if url is None else _pieces(url[2])[1]
        while isinstance(filesystem, fs.SubTreeFileSystem):
            path, filesystem = filesystem.base_path + path.lstrip("/"), filesystem.base_fs
        local = isinstance(filesystem, fs.LocalFileSystem)
    elif hasattr(filesystem, "_strip_protocol"):
        from ferrule.tables.fsspec_store import as_arrow

        path, local = filesystem._strip_protocol(given), "local" in filesystem.protocol
        filesystem = as_arrow(filesystem)
    else:
        raise InputError(
            f"vectors: `filesystem` must be a pyarrow or fsspec file system, not "
            f"{type(filesystem).__name__}."
        )
    return (
        Location(path, name)
        if local
        else Location(path.rstrip("/"), name, opened.setdefault("given", filesystem))
    )
