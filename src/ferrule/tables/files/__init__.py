"""Files as sources. Each format's module is imported only when a file needs it."""

import os
from collections.abc import Sequence

from ferrule.errors import InputError
from ferrule.tables.files.detect import Format, detect
from ferrule.tables.files.paths import expand, partitions
from ferrule.tables.location import Location
from ferrule.tables.parts import NoRowsError, Part, Spill
from ferrule.tables.source import Source
from ferrule.tables.spec import Vectors
from ferrule.tables.table import TableSource
from ferrule.tables.wording import printable, reading


def open_files(given: Sequence[str | os.PathLike[str]], spec: Vectors) -> Source:
    patterns = [os.fspath(item) for item in given]
    found = [file for pattern in patterns for file in expand(pattern)]
    name = printable(patterns[0]) + (f" and {len(patterns) - 1} more" if patterns[1:] else "")
    spill = Spill()
    try:
        parts, filled = [], []
        for file in found:
            try:
                parts.append(_open_part(file.location, spec, spill))
                filled.append(file)
            except NoRowsError:
                if file is found[-1] and not parts:
                    raise
        alone = len(found) == 1 and os.path.isfile(patterns[0])
        name = parts[0].name if len(parts) == 1 else name
        keys = None if alone else partitions(filled)
        paths = [file.location for file in found]
        with reading(name):
            return TableSource(parts, spec, name, files=paths, partitions=keys, spill=spill)
    except BaseException:
        spill.close()
        raise


def _open_part(file: Location, spec: Vectors, spill: Spill) -> Part:
    name = file.name
    with reading(name):
        kind = detect(file)
        if kind is Format.PARQUET:
            from ferrule.tables.files.parquet import ParquetPart

            return ParquetPart(file)
        if kind is Format.ARROW:
            from ferrule.tables.files.ipc import open_ipc

            return open_ipc(file, spill)
        if kind is Format.HDF5:
            from ferrule.tables.files.hdf5 import Hdf5Part

            return Hdf5Part(file, spec.column)
        if kind is Format.CSV:
            from ferrule.tables.files.delimited import DelimitedPart

            return DelimitedPart(file, spill)
        if kind is Format.JSON:
            from ferrule.tables.files.records import JsonPart

            return JsonPart(file, spill)
        if spec.column is not None:
            raise InputError(f"{name} is a bare matrix and has no columns. Leave out `column`.")
        from ferrule.tables.files.binary import open_bin, open_npy, open_vecs

        opener = {Format.NPY: open_npy, Format.VECS: open_vecs, Format.BIN: open_bin}[kind]
        return opener(file)
