"""A folder that workers fill, and that appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ferrule.errors import InputError
from ferrule.tables.files.tree import Tree
from ferrule.tables.location import Location
from ferrule.tables.prefetch import each
from ferrule.tables.writers.target import hidden_name, writing


def drafted(folder: Location) -> contextlib.AbstractContextManager[Location]:
    """A hidden folder beside `folder`, which takes its name when the block ends without error."""
    tree = Tree()
    if (kind := tree.kind(folder)) == "file" or (kind and any(tree.entries(folder))):
        raise InputError(f"Cannot write {folder.name}: it exists. Name a new or an empty folder.")
    return _local(folder) if folder.is_local else _in_store(folder)


@contextlib.contextmanager
def _local(folder: Location) -> Iterator[Location]:
    target = Path(os.path.realpath(folder.path))
    draft = target.with_name(hidden_name(target.name))
    try:
        draft.mkdir()
    except OSError as error:
        raise InputError(
            f"Cannot write {folder.name}: {error.strerror}. Choose another path."
        ) from error
    try:
        yield Location(str(draft), folder.given)
        with writing(folder.name):
            for unfinished in draft.glob(".*"):  # left by a worker that died while writing
                unfinished.unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                target.rmdir()  # Windows renames nothing over a folder, even an empty one.
            draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def _in_store(folder: Location) -> Iterator[Location]:
    """A store cannot rename: the files are copied at the end, and removed if one copy fails."""
    store = folder.filesystem
    draft = Location((folder / hidden_name("draft")).path, folder.given, store)
    names: list[str] = []
    try:
        yield draft
        names = [name for name in Tree().entries(draft).files if not name.startswith(".")]
        with writing(folder.name):
            each(lambda n: store.copy_file((draft / n).path, (folder / n).path), names, True)
        names = []
    finally:
        for name in names:
            with contextlib.suppress(OSError):
                store.delete_file((folder / name).path)
        with contextlib.suppress(OSError):
            store.delete_dir(draft.path)
