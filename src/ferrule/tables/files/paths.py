"""Paths, globs and folders as a list of files, with their hive partitions."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.buffers import from_strings
from ferrule.tables.files.detect import EXTENSIONS, extension
from ferrule.tables.location import Location
from ferrule.tables.wording import listing, printable

_SIDECARS = (".json", ".txt")  # Notes that tools leave beside the data files.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class File(NamedTuple):
    location: Location
    folders: tuple[str, ...]  # Those that may name partitions.


def expand(pattern: str) -> list[File]:
    """The files that a path, folder or glob stands for, in order of their names."""
    shown = printable(pattern)
    if re.match(r"[a-z][a-z0-9]+://", pattern):
        raise InputError(f"Cannot read {shown}: only local files are read. Download it first.")
    if not pattern or "\0" in pattern:
        raise InputError(f"{pattern!r} is not a path. Pass the path of a file or folder.")
    path = pattern if os.path.exists(pattern) else os.path.expanduser(pattern)
    if os.path.isdir(path):
        return [
            File(Location(str(file)), file.relative_to(path).parts[:-1]) for file in _walk(path)
        ]
    if os.path.exists(path):
        return [File(Location(str(Path(path))), Path(path).parts[:-1])]
    if not re.search(r"[*?\[]", path):
        raise InputError(f"Cannot read {shown}: there is no such file or folder. Check the path.")
    files: set[Path] = set()
    for match in glob.glob(path, recursive=True):
        if os.path.isdir(match):
            files.update(_walk(match, required=False))
        elif not _is_marker(match):
            files.add(Path(match))
    if not files:
        raise InputError(f"No file matches {shown}. Check the pattern.")
    return [File(Location(str(file)), file.parts[:-1]) for file in sorted(files, key=str)]


def _is_marker(path: str) -> bool:
    """Such as the _SUCCESS and _metadata files that Spark writes."""
    return os.path.basename(path).startswith("_") and extension(Path(path)) not in EXTENSIONS


def _walk(folder: str, required: bool = True) -> list[Path]:
    shown = printable(folder)

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {printable(str(error.filename))}: {error.strerror}.")

    files: list[Path] = []
    visited = set()
    for parent, folders, entries in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        for log in {"_delta_log", ".hoodie"}.intersection(folders):
            raise InputError(
                f"{shown} is a table with a transaction log ({log}), so its files may hold "
                "deleted rows. Open it with its own library and pass the Arrow table."
            )
        folders[:] = sorted(f for f in folders if f[0] != "." and (f[0] != "_" or "=" in f))
        files += [Path(parent, entry) for entry in entries if entry[0] not in "._"]
    known = [file for file in files if extension(file) in EXTENSIONS]
    data = [file for file in known if extension(file) not in _SIDECARS]
    data = data or known or [file for file in files if not file.suffix]
    if required and not data:
        raise InputError(f"The folder {shown} holds no data files, such as Parquet, CSV or .npy.")
    if len({EXTENSIONS.get(extension(file)) for file in data}) > 1:
        kinds = sorted({extension(file) for file in data})
        raise InputError(
            f"The folder {shown} holds files of several formats ({listing(kinds)}). "
            f"Choose some with a glob, such as '{os.path.join(shown, '*' + kinds[0])}'."
        )
    return sorted(data, key=str)


def partitions(files: Sequence[File]) -> dict[str, pa.Array]:
    """For each key of folders named key=value, its value for every file."""
    splits = [[folder.partition("=") for folder in file.folders] for file in files]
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
