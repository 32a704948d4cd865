"""Several outputs that appear together, or not at all."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any, Self

from ferrule.errors import InputError
from ferrule.tables.location import Location
from ferrule.tables.stores import locate
from ferrule.tables.writers.target import Target, open_target, publish
from ferrule.tables.writers.writer import Writer, encoder_for

Destination = str | os.PathLike[str] | Location


class Outputs:
    """Files that take their names when the `with` block ends without an error.

    None may replace one of the `inputs`, which may still grow until it is opened.
    """

    def __init__(self, inputs: Iterable[Destination] = ()) -> None:
        self._inputs = inputs
        self._targets: dict[str, Target] = {}
        self._writers: list[Writer] = []
        self._folders: list[str] = []

    def table(self, path: Destination, **options: Any) -> Writer:
        """As `open_writer`, but closing the writer only completes its draft."""
        location = locate(path, "write")
        encoder = encoder_for(location)
        writer = Writer(encoder, self.target(location), deferred=True, **options)
        self._writers.append(writer)
        return writer

    def folder(self, path: Destination) -> Location:
        """A folder for outputs. If it has to be made, it goes again unless they appear."""
        location = locate(path, "write")
        if location.is_local and not os.path.isdir(location.path):
            try:
                os.mkdir(location.path)
            except OSError as error:
                raise InputError(
                    f"Cannot create {location.name}: {error.strerror}. Choose another path."
                ) from error
            self._folders.append(location.path)
        return location

    def target(self, path: Destination) -> Target:
        """For any other content. Write to its seekable `file` within `writing(target.name)`."""
        location = locate(path, "write")
        key = os.path.realpath(location.path) if location.is_local else location.name
        if key in self._targets:
            raise InputError(f"Two outputs are both named {location.name}. Give each its own name.")
        self._targets[key] = open_target(location, self._inputs)
        return self._targets[key]

    def commit(self) -> None:
        """Complete all that are open, and only then give them their names."""
        try:
            for writer in self._writers:
                writer.close()
            publish(list(self._targets.values()))
            self._folders = []
        finally:
            self.discard()

    def discard(self) -> None:
        with contextlib.ExitStack() as steps:
            for folder in self._folders:
                steps.callback(_remove_if_empty, folder)
            for target in self._targets.values():
                steps.callback(target.discard)
            for writer in self._writers:
                steps.callback(writer.abort)
            self._targets, self._writers, self._folders = {}, [], []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.commit()
        else:
            self.discard()


def _remove_if_empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)
