"""Folders whose rows are what a manifest says, and not all that their files hold."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrule.errors import InputError
from ferrule.tables.files.detect import EXTENSIONS, Format, extension
from ferrule.tables.files.tree import Tree
from ferrule.tables.location import Location
from ferrule.tables.wording import listing, names, reading

_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_CACHED = re.compile(r"cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow").fullmatch
ICEBERG_METADATA = ".metadata.json"


class Managed(NamedTuple):
    """A table that only its own library can read. `chosen` are the files asked for, if not all."""

    kind: str
    location: Location
    chosen: tuple[Location, ...] | None = None
    folders: tuple[str, ...] = ()  # Its partitions are its own columns.


class Manifests:
    def __init__(self, tree: Tree, leave_out: Callable[[Location, str], None]) -> None:
        self._tree, self._leave_out = tree, leave_out
        self._approved: set[Location] = set()

    def table_at(self, folder: Location) -> Managed | None:
        inner = self._tree.entries(folder).folders
        for log in inner.intersection(_LOGS):
            return Managed(_LOGS[log], folder)
        if "_versions" in inner and self._holds(folder / "_versions", ".manifest"):
            return Managed("Lance", folder)
        if "metadata" in inner and self._holds(folder / "metadata", ICEBERG_METADATA):
            return Managed("Iceberg", folder)
        return None

    def _holds(self, folder: Location, ending: str) -> bool:
        files = self._tree.entries(folder).files
        return any(name.removesuffix(".gz").endswith(ending) for name in files)

    def named_by(self, file: Location) -> Managed | None:
        """The version of an Iceberg table that one of its metadata files describes."""
        named = file.path.endswith(ICEBERG_METADATA) and file.parent.basename == "metadata"
        return Managed("Iceberg", file) if named else None

    def saved_in(self, folder: Location, one_split: bool) -> list[Location] | None:
        """The files of a dataset that Hugging Face saved or cached here; None if there is none."""
        present = self._tree.entries(folder).files
        files: list[Location] | None
        if _SPLITS in present and (splits := self._splits(folder)) is not None:
            if len(splits) > 1 and one_split:
                raise _several_splits(folder, splits, (folder / splits[0]).name)
            files = [file for split in splits for file in self.saved_in(folder / split, True) or ()]
        elif (files := self._listed(folder)) is None:
            return None
        elif _STATE not in present and one_split:
            splits = list(self._json(folder / _INFO).get("splits") or ())
            if len(splits) > 1:
                raise _several_splits(folder, splits, f"'{folder.name}/*-{splits[0]}*.arrow'")
        self._approved.update(files)
        for inner, _, entries in self._tree.walk(folder):
            for name in entries.files - {_STATE, _INFO, _SPLITS}:
                if inner / name not in self._approved and not _CACHED(name):
                    self._leave_out(inner / name, "not listed by the Hugging Face dataset")
        return files

    def _json(self, file: Location) -> dict[str, Any]:
        with reading(file.name):
            try:
                content = json.loads(file.read(64 << 20))
            except (ValueError, RecursionError):
                raise InputError(
                    f"{file.name} is not valid JSON, so the files of its dataset are unknown. "
                    "Save the dataset again, or copy its data files to another folder."
                ) from None
        return content if isinstance(content, dict) else {}

    def _splits(self, folder: Location) -> list[str] | None:
        splits = self._json(folder / _SPLITS).get("splits")
        return [str(split) for split in splits] if isinstance(splits, list) else None

    def _listed(self, folder: Location) -> list[Location] | None:
        present = self._tree.entries(folder).files
        arrows = sorted(name for name in present if name.endswith(".arrow"))
        state = self._json(folder / _STATE) if arrows and _STATE in present else {}
        if not isinstance(entries := state.get("_data_files"), list):
            originals = [folder / name for name in arrows if not _CACHED(name)]
            return originals if originals and _INFO in present else None
        if state.get("_indices_data_files"):
            raise InputError(
                f"{folder.name} is a Hugging Face dataset with a saved selection of rows. Pass "
                "datasets.load_from_disk(path) instead."
            )
        listed = [entry.get("filename") if isinstance(entry, dict) else None for entry in entries]
        if missing := [str(name) for name in listed if str(name) not in present]:
            raise InputError(
                f"{(folder / _STATE).name} lists {names(missing)}, which the folder lacks. "
                "Copy or save the dataset again."
            )
        return [folder / str(name) for name in listed]

    def judge(self, files: Sequence[Location]) -> dict[Location, Managed | None]:
        """What stands in the place of those files that lie within a manifest's folder."""
        folders: dict[Location, list[Location]] = {}
        for file in files:
            if file not in self._approved:
                folders.setdefault(file.parent, []).append(file)
        verdicts: dict[Location, Managed | None] = {}
        tables: dict[Managed, list[Location]] = {}
        owners = self._owners([f for f, inside in folders.items() if any(map(_may_belong, inside))])
        for folder, inside in folders.items():
            if folder in owners:
                tables.setdefault(owners[folder], []).extend(inside)
            else:
                verdicts |= dict.fromkeys(self._unlisted(folder, inside))
        for table, inside in tables.items():
            chosen = tuple(filter(_may_belong, inside))
            verdicts |= dict.fromkeys(chosen)
            verdicts[chosen[0]] = table._replace(chosen=chosen)
        if files and all(verdicts.get(file, file) is None for file in files):
            raise InputError(
                f"{files[0].name} is not one of the files that its Hugging Face dataset lists. "
                f"Pass the folder {files[0].parent.name}, or copy the file out of it."
            )
        return verdicts

    def _unlisted(self, folder: Location, chosen: list[Location]) -> list[Location]:
        """Of these files in one folder, those that a Hugging Face dataset there does not list."""
        suffixes = {file.suffix for file in chosen}
        if ".arrow" not in suffixes:
            return [file for file in chosen if file.basename == _SPLITS]
        if not self._tree.existing([folder / _STATE, folder / _INFO]):
            return []
        if (listed := self._listed(folder)) is None:
            return []
        kept = {file.basename for file in listed}
        unlisted = [file for file in chosen if file.basename not in kept]
        unlisted = [f for f in unlisted if f.suffix == ".arrow" or f.basename in (_STATE, _INFO)]
        for file in unlisted:
            if file.suffix == ".arrow":
                self._leave_out(file, "not listed by the Hugging Face dataset")
        return unlisted

    def _owners(self, folders: Sequence[Location]) -> dict[Location, Managed]:
        """The table that each folder lies in, if any."""
        signs: dict[Location, list[Location]] = {}
        for folder in folders:
            signs[folder] = []
            for outer in folder.outwards():
                signs[folder] += [outer / log for log in _LOGS]
                if outer.basename == "data":
                    signs[folder] += [outer.parent / "metadata", outer.parent / "_versions"]
        found = set(self._tree.existing(list({sign for own in signs.values() for sign in own})))
        owners = {}
        for folder, own in signs.items():
            near = (sign for sign in own if sign in found and self._tree.kind(sign) == "folder")
            if table := next(filter(None, (self.table_at(sign.parent) for sign in near)), None):
                owners[folder] = table
        return owners


def _may_belong(file: Location) -> bool:
    """A table's files are Parquet, or logs and data in formats of its own."""
    in_log = file.parent.basename in _LOGS
    return in_log or EXTENSIONS.get(extension(file), Format.PARQUET) is Format.PARQUET


def _several_splits(folder: Location, splits: list[str], example: str) -> InputError:
    return InputError(
        f"{folder.name} is a Hugging Face dataset with the splits {listing(map(repr, splits))}. "
        f"Choose one, as in {example}."
    )
