"""Read a source as the algorithms do."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ferrule.core.filters import Filter
from ferrule.tables import open_source, vectors

ROWS = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)


class Loaded(NamedTuple):
    values: np.ndarray
    unreadable: list
    causes: list
    ids: list | None
    columns: tuple


def mask_of(source, where):
    return Filter.of(where).passing(source, source.count_rows())


def load(data, max_bytes=1 << 20, start=0, stop=None, **options):
    with open_source(vectors(data, **options)) as source:
        batches = list(source.batches(max_bytes, start, stop))
        row = start
        for batch in batches:
            values = batch.values
            assert batch.start == row
            assert values.dtype == source.dtype and values.dtype.isnative
            assert values.flags.c_contiguous and values.shape[1] == source.width
            assert values.nbytes <= max_bytes or len(values) == 1
            assert not values[batch.unreadable].any()
            assert (batch.cause is None) == (len(batch.unreadable) == 0)
            row += len(values)
        assert row == (source.count_rows() if stop is None else stop)
        ids = source.ids()
        empty = np.empty((0, source.width), source.dtype)
        return Loaded(
            np.concatenate([empty, *(batch.values for batch in batches)]),
            [batch.start + int(offset) for batch in batches for offset in batch.unreadable],
            [batch.cause for batch in batches if batch.cause],
            None if ids is None else ids.to_pylist(),
            source.columns_used,
        )


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=isinstance(expected, np.ndarray))


def numbered(numbers):
    """A row for each number, which is its `n` and the first value of its vector."""
    values = pa.array([[float(n), 1.0] for n in numbers], pa.list_(pa.float32()))
    return pa.table({"n": pa.array(numbers, pa.int64()), "e": values})


def numbers_in(data, **options):
    """The rows that were read of a `numbered` table. Their ids and vectors must agree."""
    found = load(data, id="n", **options)
    assert found.values.tolist() == [[n, 1] for n in found.ids]
    return found.ids


def safetensors(**arrays):
    """The bytes of such a file, as its specification lays them out."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        kind = "BF" if array.dtype.name == "bfloat16" else array.dtype.kind.upper()
        span = [len(data), len(data) + array.nbytes]
        dtype = f"{kind}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data
