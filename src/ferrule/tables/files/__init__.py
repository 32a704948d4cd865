"""Files as sources. Each format's module is imported only when a file needs it."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ferrule.errors import InputError
from ferrule.tables.files.detect import Format, detect
from ferrule.tables.files.manifests import Managed
from ferrule.tables.files.paths import Expansion, File, partitions
from ferrule.tables.location import Location
from ferrule.tables.parts import NoRowsError, Part, Spill
from ferrule.tables.prefetch import each
from ferrule.tables.source import Source
from ferrule.tables.spec import Vectors
from ferrule.tables.stores import locate
from ferrule.tables.table import TableSource
from ferrule.tables.wording import reading


def open_files(given: Sequence[str | os.PathLike[str]], spec: Vectors) -> Source:
    stores: dict[str, Any] = {}
    patterns = [locate(item, "read", spec.filesystem, stores) for item in given]
    name = patterns[0].name + (f" and {len(patterns) - 1} more" if patterns[1:] else "")
    found = Expansion(patterns)
    spill = Spill()
    try:
        remote = any(not pattern.is_local for pattern in patterns)
        opened = each(partial(open_item, spec=spec, spill=spill), found.items, together=remote)
        parts: list[Part] = []
        owners = []
        for item, inside in zip(found.items, opened, strict=True):
            if isinstance(inside, list):
                parts += inside
                owners += [item] * len(inside)
                for part in inside:
                    part.owner = item.location
        if not parts:
            raise next((e for e in opened[::-1] if isinstance(e, NoRowsError)), _no_files(name))
        name = parts[0].name if len(parts) == 1 and isinstance(owners[0], File) else name
        keys = None if found.is_one_file else partitions(owners)
        files = [item.location for item in found.items]
        with reading(name):
            source = TableSource(parts, spec, name, files=files, partitions=keys, spill=spill)
        found.warn()
        return source
    except BaseException:
        spill.close()
        raise


def _no_files(name: str) -> NoRowsError:
    return NoRowsError(f"{name} has no rows: its manifest lists no files.")


def open_item(item: File | Managed, spec: Vectors, spill: Spill) -> list[Part] | NoRowsError:
    if isinstance(item, Managed):
        from ferrule.tables.files.managed import open_managed

        return open_managed(item, spill)
    try:
        return [_open_part(item.location, spec, spill)]
    except NoRowsError as error:
        return error


def _open_part(file: Location, spec: Vectors, spill: Spill) -> Part:
    name = file.name
    with reading(name):
        if not file.is_local and file.suffix == ".parquet":
            from ferrule.tables.files.parquet import ParquetPart

            with contextlib.suppress(pa.ArrowInvalid):  # A good guess spares the store a request.
                return ParquetPart(file)
        kind = detect(file, spec.encoding)
        if kind is Format.PARQUET:
            from ferrule.tables.files.parquet import ParquetPart

            return ParquetPart(file)
        if kind is Format.ARROW:
            from ferrule.tables.files.ipc import open_ipc

            return open_ipc(file, spill)
        if kind is Format.HDF5:
            from ferrule.tables.files.hdf5 import Hdf5Part

            return Hdf5Part(file, spec.column)
        if kind in (Format.NPZ, Format.SAFETENSORS):
            from ferrule.tables.files.arrays import open_npz, open_safetensors

            return (open_npz if kind is Format.NPZ else open_safetensors)(file, spec.column)
        if kind is Format.CSV:
            from ferrule.tables.files.delimited import DelimitedPart

            return DelimitedPart(file, spec, spill)
        if kind is Format.JSON:
            from ferrule.tables.files.records import JsonPart

            return JsonPart(file, spec, spill)
        if spec.column is not None:
            raise InputError(f"{name} is a bare matrix and has no columns. Leave out `column`.")
        from ferrule.tables.files.binary import open_bin, open_npy, open_vecs

        opener = {Format.NPY: open_npy, Format.VECS: open_vecs, Format.BIN: open_bin}[kind]
        return opener(file)
