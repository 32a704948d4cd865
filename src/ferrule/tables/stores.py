"""From a path or URL to its file system."""

import os
import re
from typing import Any

from ferrule.errors import InputError
from ferrule.tables.location import Location
from ferrule.tables.wording import printable


def locate(
    given: str | os.PathLike[str] | Location, verb: str = "read", filesystem: Any = None
) -> Location:
    """`verb` is what an error says could not be done."""
    if isinstance(given, Location):
        return given
    path = os.fspath(given)
    if not path or "\0" in path:
        raise InputError(f"{path!r} is not a path. Pass the path of a file or folder.")
    if re.match(r"[a-z][a-z0-9]+://", path) or filesystem is not None:
        raise InputError(
            f"Cannot {verb} {printable(path)}: only local files are read. Download it first."
        )
    return Location(path if os.path.exists(path) else os.path.expanduser(path))
