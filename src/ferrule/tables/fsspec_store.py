"""An fsspec file system as one of pyarrow's."""

import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.fs

# What the stores call a file's version, the most telling first.
_VERSIONS = ("ETag", "etag", "generation", "blob_id", "mtime", "created")


class _Guarded:
    """Raises OSError for an object's failures, which each store's client has its own types for."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __reduce__(self) -> tuple[Any, ...]:
        return _Guarded, (self._inner,)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._inner, name)
        return functools.partial(self._call, member) if callable(member) else member

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            result = method(*arguments, **options)
        except Exception as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            if isinstance(error, FileNotFoundError | FileExistsError | NotADirectoryError):
                raise
            raise ConnectionError(f"{type(error).__name__}: {error}") from error
        return _Guarded(result) if hasattr(result, "seek") else result


class _Handler(pyarrow.fs.FSSpecHandler):  # type: ignore[misc]
    def open_input_file(self, path: str) -> pa.NativeFile:
        # fsspec would otherwise read megabytes ahead, into columns that nobody asked for.
        return pa.PythonFile(self.fs.open(path, mode="rb", cache_type="none"), mode="r")

    def version(self, path: str) -> Any:
        found = self.fs.info(path)
        return next((found[key] for key in _VERSIONS if found.get(key)), None)


def as_arrow(filesystem: Any) -> pyarrow.fs.FileSystem:
    return pyarrow.fs.PyFileSystem(_Handler(_Guarded(filesystem)))
