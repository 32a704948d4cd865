"""Delta, Iceberg, Hudi and Lance tables, opened from their folders by their own libraries."""

import os
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ferrule.errors import InputError, SkippedRowsWarning
from ferrule.tables.datasets import calling, dataset_parts, delta_dataset, parts_of
from ferrule.tables.files.manifests import ICEBERG_METADATA, Managed
from ferrule.tables.files.tree import Tree
from ferrule.tables.location import Location
from ferrule.tables.notices import warn
from ferrule.tables.parts import Part, Spill
from ferrule.tables.wording import listing

# The module, the package to install, and the call that opens a table.
_LIBRARIES = {
    "Delta": ("deltalake", "deltalake", "DeltaTable"),
    "Hudi": ("hudi", "hudi", "HudiTable"),
    "Iceberg": ("pyiceberg.table", "pyiceberg", "StaticTable.from_metadata"),
    "Lance": ("lance", "pylance", "dataset"),
}


def open_managed(table: Managed, spill: Spill) -> list[Part]:
    kind, root = table.kind, table.location
    module, package, call = _LIBRARIES[kind]
    what = f"the {kind} table {root.name}, whose files may hold deleted rows"
    subject = f"{table.chosen[0].name} is in {what}" if table.chosen else f"This is {what}"
    if table.chosen and kind != "Delta":
        raise _no_parts(table, subject)
    try:
        opener: Any = import_module(module)
    except ImportError:
        raise InputError(
            f"{subject}. To read its live rows, install its library (pip install {package}), or "
            "export them as Parquet."
        ) from None
    if root.address is None:
        raise InputError(
            f"{subject}. Its library cannot use this file system or these settings: open it with "
            f"{module}.{call}(...), and pass that."
        )
    for name in call.split("."):
        opener = getattr(opener, name)
    address = (_current_metadata(root) if kind == "Iceberg" else root).address
    with calling(root.name):
        opened = opener(address)
        if table.chosen:
            return _live_files(table, opened, lambda: _no_parts(table, subject))
        parts = parts_of(opened, root.name, spill)
    assert parts is not None
    return parts


def _no_parts(table: Managed, subject: str) -> InputError:
    return InputError(
        f"{subject}. Pass the whole table, {table.location.name}, and choose rows with `where` "
        "(--where)."
    )


def _live_files(table: Managed, opened: Any, refusal: Callable[[], InputError]) -> list[Part]:
    """Those of the chosen files that the current version of a Delta table has."""
    dataset, root = delta_dataset(opened), table.location
    if dataset is None:
        raise refusal()
    fragments = {_key(root / fragment.path): fragment for fragment in dataset.get_fragments()}
    chosen = table.chosen or ()
    live = [fragments[_key(file)] for file in chosen if _key(file) in fragments]
    dead = [
        file.name for file in chosen if _key(file) not in fragments and file.suffix == ".parquet"
    ]
    if not live:
        raise InputError(
            f"{chosen[0].name} is in the Delta table {root.name}, but not in its current version. "
            "Pass the table's folder, or copy the file out of it."
        )
    if dead:
        count = f"{len(dead):,} file{'s' * (len(dead) > 1)}"
        reason = "not in the current version of the Delta table"
        warn(f"left out {count} ({reason}): {listing(dead, 4)}", SkippedRowsWarning)
    some = type(dataset)(live, dataset.schema, dataset.format, dataset.filesystem)
    return dataset_parts(some, root.name)


def _key(file: Location) -> str:
    return os.path.realpath(file.path) if file.is_local else file.path


def _current_metadata(root: Location) -> Location:
    """An Iceberg table's catalog knows its current version. A folder can only suggest it."""
    if root.path.endswith(ICEBERG_METADATA):
        return root
    folder = root / "metadata"
    present = Tree().entries(folder).files
    if "version-hint.text" in present:
        return root
    numbered = [(re.match(r"v?(\d+)", n), n) for n in present if n.endswith(ICEBERG_METADATA)]
    versions = sorted((int(number[1]), name) for number, name in numbered if number)
    newest = [name for number, name in versions if number == versions[-1][0]]
    way_out = "Pass the table from its catalog, or the path of a metadata file."
    if len(newest) != 1:
        raise InputError(f"Cannot tell the current version of Iceberg table {root.name}. {way_out}")
    warn(f"read {root.name} as of its newest metadata file, {newest[0]}. {way_out}", UserWarning)
    return folder / newest[0]
