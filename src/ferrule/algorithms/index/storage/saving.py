"""Writes a snapshot as the sections and keys of docs/index-format.md."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from ferrule.algorithms.index.catalog import packed
from ferrule.algorithms.index.snapshot import Snapshot
from ferrule.algorithms.index.storage import calibrations
from ferrule.algorithms.index.storage.file_format import Section, write_file
from ferrule.errors import InputError
from ferrule.ops.common.arrays import HostArray, to_host
from ferrule.runtime import Array, Stream
from ferrule.tables.writers.target import Inputs

Sections = dict[str, Array | HostArray]

_PIECE_BYTES = 64 << 20


def write_index(
    path: str | os.PathLike[str],
    stream: Stream,
    kind: str,
    held: Snapshot[Any],
    settings: Mapping[str, int],
    structure: Sections,
    inputs: Inputs,
) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"save takes a path, not a {type(path).__name__}.")
    rows, catalog, tunings = held.main.rows, held.catalog, held.main.tunings
    arrays: Sections = {"rows": rows.values, **structure}
    skipped = [
        span.start + np.flatnonzero(~segment.rows.valid)
        for span, segment in held.spans()
        if segment.rows.valid is not None
    ]
    if skipped:
        arrays["skipped"] = np.concatenate(skipped).astype(np.int64)
    if held.removed:
        arrays["removed"] = np.flatnonzero(held.removed_places()).astype(np.int64)
    if catalog.shift:
        arrays["numbers"] = catalog.numbers
    if tunings.queries is not None:
        arrays["queries"] = tunings.queries
    ids = {} if catalog.ids is None else {"id": catalog.ids}
    for name, columns in (("ids", ids), ("kept", catalog.kept), ("written", catalog.written)):
        if columns:
            arrays[name] = np.frombuffer(packed(columns), np.uint8)
    sections = {
        name: Section(array.dtype, array.shape, _pieces(stream, array))
        for name, array in arrays.items()
    }
    if tails := [tail.rows.values for tail in held.tails]:
        dtype = np.result_type(*(values.dtype for values in tails))
        pieces = chain.from_iterable(_pieces(stream, values) for values in tails)
        shape = catalog.count - rows.count, rows.width
        sections["added"] = Section(dtype, shape, (p.astype(dtype, copy=False) for p in pieces))
    settings = {**settings, **held.settings, "built": held.built, "dropped": catalog.shift}
    description = {
        "kind": kind,
        "metric": rows.metric.label,
        "columns": rows.columns,
        "id_column": catalog.id_name,
        "settings": dict(sorted(settings.items())),
        "calibrations": calibrations.described(tunings, stream.device.kind),
    }
    write_file(path, description, sections, inputs)


def _pieces(stream: Stream, array: Array | HostArray) -> Iterator[HostArray]:
    step = max(1, _PIECE_BYTES * len(array) // max(array.nbytes, 1))
    for start in range(0, len(array), step):
        yield to_host(stream, array[start : start + step])
