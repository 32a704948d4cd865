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
    lock = filelock.FileLock(real.with_name(f".{real.name[:48]}.lock"))
    try:
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            waiting()
            lock.acquire()
    except OSError as error:
        raise InputError(
            f"Cannot change {file.name}: {error.strerror}. Its folder must be writable."
        ) from None
    try:
        yield
    finally:
        # Whoever gets the lock of a deleted file tries again. Windows deletes it on release.
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()
