"""Makes the commands that change one index file take turns."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from ferrule.errors import InputError
from ferrule.tables import Location


@contextlib.contextmanager
def exclusively(file: Location, waiting: Callable[[], object]) -> Iterator[None]:
    """Calls `waiting` if it must. The system drops the lock of a process that is killed."""
    if not file.is_local:
        raise InputError(
            f"Cannot change {file.name} in place: such a store has no locks, so a change made at "
            "the same time would be lost. Change a local copy, and upload it."
        )
    real = Path(os.path.realpath(file.path))
    # The index itself cannot carry the lock, because each change puts another file in its place.
    path = real.with_name(f".{real.name[:48]}.lock")
    with contextlib.ExitStack() as held:
        try:
            while not _lock(held, path, waiting):
                held.close()
        except OSError as error:
            raise InputError(
                f"Cannot change {file.name}: {error.strerror}. "
                "Its folder must be writable, and on a file system with locks."
            ) from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows deletes no file that is open
                path.unlink()


def _lock(held: contextlib.ExitStack, path: Path, waiting: Callable[[], object]) -> bool:
    """False if the one before deleted the file meanwhile, so that its lock keeps nobody out."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    held.callback(os.close, descriptor)
    if not filelock.lock_descriptor(descriptor, blocking=False):
        waiting()
        filelock.lock_descriptor(descriptor)
    held.callback(filelock.unlock_descriptor, descriptor)
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
