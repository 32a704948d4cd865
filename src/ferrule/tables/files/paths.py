"""Paths, globs and folders as a list of files and managed tables, with their hive partitions."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError, SkippedRowsWarning
from ferrule.tables.buffers import from_strings
from ferrule.tables.files.detect import EXTENSIONS, Format, detect, extension
from ferrule.tables.files.manifests import Managed, Manifests
from ferrule.tables.files.tree import Tree, has_wildcard
from ferrule.tables.location import Location
from ferrule.tables.notices import warn
from ferrule.tables.prefetch import each
from ferrule.tables.wording import listing, reading

_SIDECARS = (".json", ".txt")  # Notes that tools leave beside the data files.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# What Spark, Hadoop, Git and desktops leave in a folder. None of it holds rows.
_BOOKKEEPING = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|.*\.crc|.*_\$folder\$|\._.*|\.git.*"
    r"|\.cache|\.DS_Store|Thumbs\.db|desktop\.ini|(README|LICENSE)(\.md|\.txt)?"
).fullmatch
_SPLIT = re.compile(r"(train|test|validation)-\d{5}-of-\d{5}").match


class File(NamedTuple):
    location: Location
    folders: tuple[str, ...]  # Those that may name partitions.


class Expansion:
    """What some paths, folders and globs stand for, each in order of its files' names."""

    def __init__(self, patterns: Sequence[Location]) -> None:
        self._tree = Tree()
        self._left_out: dict[str, dict[str, int]] = {}  # By reason, then name: how many files.
        self._manifests = Manifests(self._tree, self._leave_out)
        self._remarks: list[str] = []
        self._tree.existing([place for place in patterns[1:] if not place.is_local])  # All at once.
        found = [item for pattern in patterns for item in self._expand(pattern)]
        files = [item.location for item in found if isinstance(item, File)]
        verdicts = self._manifests.judge(files)
        self.items: list[File | Managed] = []
        for item in found:
            verdict = verdicts.get(item.location, item) if isinstance(item, File) else item
            if verdict is not None:
                self.items.append(verdict)
        self.is_one_file = len(patterns) == 1 and files == list(patterns)

    def _leave_out(self, place: Location, reason: str, count: int = 1) -> None:
        if count and not _BOOKKEEPING(place.basename):
            self._left_out.setdefault(reason, {})[place.name] = count

    def warn(self) -> None:
        used = {item.location.name for item in self.items}
        for reason, places in self._left_out.items():
            if names := sorted(places.keys() - used):
                count = sum(places[name] for name in names)
                files = f"{count:,} file{'s' * (count > 1)}"
                warn(f"left out {files} ({reason}): {listing(names, 4)}", SkippedRowsWarning)
        for remark in self._remarks:
            warn(remark, UserWarning)

    def _expand(self, pattern: Location) -> list[File | Managed]:
        wild = has_wildcard(pattern.given) is not None
        matches = self._tree.matches(pattern) if wild and not pattern.is_local else []
        kind = None if matches else self._tree.kind(pattern)
        if kind == "folder":
            return self._folder(pattern, required=True)
        if kind == "file":
            return [self._manifests.named_by(pattern) or File(pattern, _folders(pattern))]
        if not wild:
            raise InputError(
                f"Cannot read {pattern.name}: there is no such file or folder. Check the path."
            )
        found: dict[Location, File | Managed] = {}
        for match in self._tree.matches(pattern) if pattern.is_local else matches:
            name = match.basename
            if self._tree.kind(match) == "folder":
                for item in self._folder(match, required=False):
                    plain = isinstance(item, File)
                    found[item.location] = (
                        File(item.location, _folders(item.location)) if plain else item
                    )
            elif (name.startswith("_") and extension(match) not in EXTENSIONS) or _BOOKKEEPING(
                name
            ):
                self._leave_out(match, "named with a leading _")
            else:
                found[match] = File(match, _folders(match))
        tables = [item.location for item in found.values() if isinstance(item, Managed)]
        outside = [place for place in found if not any(map(place.is_below, tables))]
        if not outside:
            raise InputError(f"No file matches {pattern.name}. Check the pattern.")
        return [found[place] for place in sorted(outside, key=lambda place: place.path)]

    def _folder(self, top: Location, required: bool) -> list[File | Managed]:
        files: list[File] = []
        listed: list[File | Managed] = []  # By a manifest.
        if (table := self._manifests.table_at(top)) is not None:
            return [table]
        for folder, below, entries in self._tree.walk(top):
            if (table := self._manifests.table_at(folder)) is not None:
                listed.append(table)
                entries.folders.clear()
                continue
            if (saved := self._manifests.saved_in(folder, required)) is not None:
                listed += [File(file, below) for file in saved]
                entries.folders.clear()
                continue
            for name in sorted(entries.folders):
                if name[0] == "." or (name[0] == "_" and "=" not in name):
                    entries.folders.remove(name)
                    count = 0 if _BOOKKEEPING(name) else self._tree.count_files(folder / name)
                    self._leave_out(folder / name, "in a folder named with a leading . or _", count)
            for name in entries.files:
                if name[0] in "._" or _BOOKKEEPING(name):
                    self._leave_out(folder / name, "named with a leading . or _")
                else:
                    files.append(File(folder / name, below))
        data = self._data_files(files, top, beside_tables=bool(listed))
        if required and not data and not listed:
            # They may be in a format that only the library of a table around them reads.
            if table := next(
                filter(None, self._manifests.judge([f.location for f in files]).values()), None
            ):
                return [table]
            raise InputError(
                f"The folder {top.name} holds no data files, such as Parquet, CSV or .npy."
            )
        splits = sorted({found[1] for file in data if (found := _SPLIT(file.location.basename))})
        if len(splits) > 1:
            self._remarks.append(
                f"{top.name} holds the splits {listing(splits)}, and all are read. Choose one "
                f"with a glob, such as '{posixpath.join(top.name, '**', splits[-1])}-*'."
            )
        if not data:
            return listed
        return sorted([*listed, *data], key=lambda item: item.location.path)

    def _data_files(self, files: list[File], top: Location, beside_tables: bool) -> list[File]:
        suffixes = {file: extension(file.location) for file in files}
        known = [file for file in files if suffixes[file] in EXTENSIONS]
        bare = [file for file in files if not suffixes[file]]
        data = [file for file in known if suffixes[file] not in _SIDECARS]
        if known and bare:
            sniffed = each(_format_of, [file.location for file in bare], not top.is_local)
            formats = dict(zip(bare, sniffed, strict=True))
            binary = [f for f in bare if formats[f] not in (None, Format.CSV, Format.JSON)]
            lead = (data or binary or known)[0]
            usual = formats[lead] if lead in formats else EXTENSIONS[suffixes[lead]]
            bare = [file for file in bare if formats[file] is usual]
            data = data or ([] if binary else known)
        elif not beside_tables:
            data = data or known
        if len({EXTENSIONS[suffixes[file]] for file in data}) > 1:
            kinds = sorted({suffixes[file] for file in data})
            raise InputError(
                f"The folder {top.name} holds files of several formats ({listing(kinds)}). "
                f"Choose some with a glob, such as '{posixpath.join(top.name, '*' + kinds[0])}'."
            )
        for file in set(files).difference(data, bare):
            self._leave_out(file.location, "not in the format of the folder's data")
        return data + bare


def _format_of(file: Location) -> Format | None:
    """Of a file without an extension. Text may be a note, unless it is named as a part."""
    with reading(file.name):
        file.verify()
        with contextlib.suppress(InputError):
            kind = detect(file)
            textual = kind in (Format.CSV, Format.JSON)
            return None if textual and not re.match(r"part|\d", file.basename) else kind
    return None


def _folders(file: Location) -> tuple[str, ...]:
    return PurePath(file.given).parts[:-1]


def partitions(items: Sequence[File | Managed]) -> dict[str, pa.Array]:
    """For each key of folders named key=value, its value for every file."""
    splits = [[folder.partition("=") for folder in item.folders] for item in items]
    found = [{unquote(k): unquote(v) for k, sign, v in split if k and sign} for split in splits]
    columns = {}
    for key in dict.fromkeys(key for pairs in found for key in pairs):
        values = [pairs.get(key) for pairs in found]
        values = [None if value == "__HIVE_DEFAULT_PARTITION__" else value for value in values]
        texts = from_strings([value or "" for value in values]).cast(pa.string())
        present = np.packbits([value is not None for value in values], bitorder="little")
        buffers = [pa.py_buffer(present), *texts.buffers()[1:]]
        texts = pa.Array.from_buffers(pa.string(), len(values), buffers)
        whole = all(value is None or _INTEGER.fullmatch(value) for value in values)
        columns[key] = texts.cast(pa.int64()) if whole else texts
    return columns
