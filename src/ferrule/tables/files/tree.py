"""What is in folders, on this machine or in a store. Nothing is asked for twice."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ferrule.errors import FerruleError, InputError
from ferrule.tables.location import Location
from ferrule.tables.prefetch import each
from ferrule.tables.wording import printable, reading

has_wildcard = re.compile(r"[*?\[]").search


class Entries(NamedTuple):
    folders: set[str]
    files: set[str]


class Tree:
    def __init__(self) -> None:
        self._entries: dict[Location, Entries] = {}
        self._kinds: dict[Location, str | None] = {}

    def kind(self, place: Location) -> str | None:
        """Either "folder" or "file", or None if there is nothing."""
        if place.is_local:
            exists = os.path.exists(place.path)
            return "folder" if os.path.isdir(place.path) else "file" if exists else None
        if (beside := self._entries.get(place.parent)) is not None and place.parent != place:
            name = place.basename
            return "file" if name in beside.files else "folder" if name in beside.folders else None
        if place not in self._kinds:
            with reading(place.name):
                found = place.filesystem.get_file_info(place.path).type.name
            self._kinds[place] = {"Directory": "folder", "File": "file"}.get(found)
        return self._kinds[place]

    def existing(self, places: Sequence[Location]) -> list[Location]:
        """Of places that the user did not name, and may have no right to see."""

        def exists(place: Location) -> bool:
            try:
                return self.kind(place) is not None
            except InputError as error:
                if re.search(
                    r"(?i)denied|forbidden|permission|NotImplemented|\b40[13]\b", str(error)
                ):
                    return False
                raise

        found = each(exists, places, together=any(not place.is_local for place in places))
        return [place for place, there in zip(places, found, strict=True) if there]

    def entries(self, folder: Location) -> Entries:
        if folder not in self._entries:
            if folder.is_local:
                self._entries[folder] = _local_entries(folder)
            else:
                self._list(folder, recursive=False)
        return self._entries[folder]

    def _list(self, folder: Location, recursive: bool) -> None:
        from pyarrow.fs import FileSelector, FileType

        with reading(folder.name, "list"):
            selector = FileSelector(folder.path, allow_not_found=True, recursive=recursive)
            found = folder.filesystem.get_file_info(selector)
        base = f"{folder.path}/".lstrip("/")
        if recursive and not all(info.path.lstrip("/").startswith(base) for info in found):
            return  # The store spells the folder in another way, so each is listed by itself.
        inner: dict[tuple[str, ...], Entries] = {(): Entries(set(), set())}
        for info in found:
            relative = info.path.lstrip("/").removeprefix(base) if recursive else info.base_name
            names = tuple(filter(None, relative.split("/")))
            for depth, name in enumerate(names):
                if info.type == FileType.Directory or depth + 1 < len(names):
                    inner[names[:depth]].folders.add(name)
                    inner.setdefault(names[: depth + 1], Entries(set(), set()))
                else:
                    inner[names[:depth]].files.add(name)
        for names, entries in inner.items() if recursive else [((), inner[()])]:
            self._entries[folder / "/".join(names) if names else folder] = entries

    def walk(self, top: Location) -> Iterator[tuple[Location, tuple[str, ...], Entries]]:
        """Each folder with its path below `top`. Those taken out of its entries are not entered."""
        if not top.is_local and any(
            top / n not in self._entries for n in self.entries(top).folders
        ):
            self._list(top, recursive=True)  # One listing, and not one for each partition.
        pending: list[tuple[Location, tuple[str, ...]]] = [(top, ())]
        visited = set()
        while pending:
            folder, below = pending.pop()
            real = os.path.realpath(folder.path) if folder.is_local else folder.path
            if real not in visited:
                visited.add(real)
                known = self.entries(folder)
                entries = Entries(set(known.folders), known.files)
                yield folder, below, entries
                inner = sorted(entries.folders, reverse=True)
                pending += [(folder / name, (*below, name)) for name in inner]

    def count_files(self, folder: Location) -> int:
        try:
            return sum(len(entries.files) for _, _, entries in self.walk(folder))
        except FerruleError:
            return 1

    def matches(self, pattern: Location) -> list[Location]:
        """As `glob.glob` with `recursive`: a wildcard does not match a leading dot."""
        if pattern.is_local:
            # The working folder is no part of the pattern, whatever its name holds.
            relative = os.path.join(os.getcwd(), pattern.given) == pattern.path
            text = pattern.given if relative else pattern.path
            return [Location(path) for path in glob.glob(text, recursive=True)]
        base, rest = pattern, list[str]()
        while has_wildcard(base.path):
            base, rest = base.parent, [base.basename, *rest]
        return list(self._matches(base, rest))

    def _matches(self, folder: Location, pattern: list[str]) -> Iterable[Location]:
        first, *rest = pattern
        if first == "**":
            for inner, _, entries in self.walk(folder):
                entries.folders.difference_update([f for f in entries.folders if f[0] == "."])
                yield from self._matches(inner, rest or ["*"])
            return
        entries = self.entries(folder)
        for name in entries.folders if rest else entries.folders | entries.files:
            if fnmatch.fnmatchcase(name, first) and (name[0] != "." or first[0] == "."):
                yield from self._matches(folder / name, rest) if rest else [folder / name]


def _local_entries(folder: Location) -> Entries:
    entries = Entries(set(), set())
    try:
        with os.scandir(folder.path) as listed:
            for entry in listed:
                (entries.folders if entry.is_dir() else entries.files).add(entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder.name}: {printable(str(error.strerror))}.") from error
    return entries
