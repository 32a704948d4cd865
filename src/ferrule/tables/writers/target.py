"""Where output goes: a hidden draft beside the target, renamed when it is complete."""

import contextlib
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Self

import pyarrow as pa

from ferrule.errors import FerruleError, InputError
from ferrule.tables.location import Location
from ferrule.tables.stores import locate
from ferrule.tables.wording import printable, store_fault

Inputs = Iterable[str | os.PathLike[str] | Location]


class WriteError(FerruleError, OSError):
    """An output could not be written."""


@contextlib.contextmanager
def writing(name: str) -> Iterator[None]:
    """Turn what a library says about a failed write into an error that names the output."""
    try:
        yield
    except (BrokenPipeError, FerruleError):
        raise
    except (OSError, pa.ArrowException) as error:
        if fault := store_fault(error):
            raise WriteError(f"Cannot write {name}: {fault}.") from None  # It may quote a secret.
        detail = getattr(error, "strerror", None) or printable(str(error))
        failure = WriteError(f"Cannot write {name}: {detail.rstrip('.')}.")
        failure.errno = getattr(error, "errno", None)
        raise failure from error


def hidden_name(name: str) -> str:
    return f".{name[:48]}.{os.urandom(4).hex()}.tmp"


class Target(ABC):
    """Write to `file`, `publish` it, and in any case `discard` what is left."""

    name: str
    file: IO[bytes]

    @abstractmethod
    def complete(self) -> None:
        """All that takes time or room. A second call does nothing."""

    @abstractmethod
    def hold_earlier(self) -> None:
        """Keeps a file that has the name now, for `undo`."""

    @abstractmethod
    def rename(self) -> None: ...

    @abstractmethod
    def undo(self) -> None: ...

    @abstractmethod
    def discard(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()


def publish(targets: Sequence[Target]) -> None:
    """Give every draft its name, or leave all names as they were."""
    for target in targets:
        with writing(target.name):
            target.complete()
            if target is not targets[-1]:
                target.hold_earlier()
    renamed: list[Target] = []
    try:
        for target in targets:
            with writing(target.name):
                target.rename()
            renamed.append(target)
    except BaseException:
        for target in renamed if len(renamed) < len(targets) else ():
            with contextlib.suppress(OSError):
                target.undo()
        raise


def open_target(location: Location, inputs: Inputs = ()) -> Target:
    if location.is_local:
        return _LocalTarget(location, [locate(item) for item in inputs])
    from ferrule.tables.writers.remote import RemoteTarget

    return RemoteTarget(location, [locate(item) for item in inputs])


class _LocalTarget(Target):
    def __init__(self, location: Location, inputs: Sequence[Location]) -> None:
        path, self.name = Path(location.path), location.name
        self._path = Path(os.path.realpath(path))  # Write through a link, not over it.
        self._draft: Path | None = None
        self._earlier = self._path.parent / hidden_name(self._path.name)
        try:
            existing = path.stat() if path.exists() else None
            if existing is not None:
                self._check_replaceable(existing, inputs)
            if existing is not None and not stat.S_ISREG(existing.st_mode):
                self.file = path.open("wb")  # A pipe or device cannot be renamed over.
                return
            self._draft = self._path.with_name(hidden_name(self._path.name))
            self.file = self._draft.open("xb")
        except FileNotFoundError:
            raise InputError(
                f"Cannot write {self.name}: the folder {Path(self.name).parent} does not exist. "
                "Create it first."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write {self.name}: {error.strerror}. Choose another path."
            ) from error
        if existing is not None:
            with contextlib.suppress(OSError):
                self._draft.chmod(stat.S_IMODE(existing.st_mode))

    def _check_replaceable(self, existing: os.stat_result, inputs: Sequence[Location]) -> None:
        if stat.S_ISDIR(existing.st_mode):
            raise InputError(f"Cannot write {self.name}: it is a folder. Name a file.")
        real = Location(str(self._path))
        if any(i.is_local and real.is_below(Location(os.path.realpath(i.path))) for i in inputs):
            raise InputError(f"Cannot write {self.name}: it is in an input. Choose another name.")
        paths = (item.path for item in inputs if item.is_local and os.path.exists(item.path))
        if any(os.path.samestat(existing, os.stat(path)) for path in paths):
            raise InputError(f"Cannot write {self.name}: it is also an input. Choose another name.")
        if stat.S_ISREG(existing.st_mode) and not os.access(self._path, os.W_OK):
            raise InputError(f"Cannot write {self.name}: it is read-only. Choose another name.")

    def complete(self) -> None:
        self.file.close()

    def hold_earlier(self) -> None:
        if self._draft is not None and self._path.is_file():
            try:
                os.link(self._path, self._earlier)
            except OSError:  # Some file systems have no links.
                import shutil

                shutil.copy2(self._path, self._earlier)

    def rename(self) -> None:
        if self._draft is not None:
            self._draft.replace(self._path)

    def undo(self) -> None:
        if self._earlier.exists():
            self._earlier.replace(self._path)
        elif self._draft is not None:
            self._path.unlink()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
        if self._draft is not None:
            self._draft.unlink(missing_ok=True)
            self._earlier.unlink(missing_ok=True)
