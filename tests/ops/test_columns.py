"""The kernels that make a matrix of another library's columns, on sizes that fit no tile."""

import numpy as np
import pytest

import ferrule
from ferrule.ops.common.columns import TYPES, matrix_of
from ferrule.protocols.cudf import DeviceColumns, Numbers
from tests.runtime.interop.card import address_of

ROWS, SKIP = 301, 11


@pytest.fixture
def stream(gpu):
    return gpu.stream()


def numbers(stream, values, nulls=()):
    """A column that is a slice of a longer one, from row `SKIP`."""
    valid = ~np.isin(np.arange(-SKIP, len(values)), nulls)
    stored = stream.upload(np.concatenate([np.zeros(SKIP, values.dtype), values]))
    bitmap = stream.upload(np.packbits(valid, bitorder="little"))
    stream.synchronize()
    address, bits = address_of(stream, stored[SKIP:]), address_of(stream, bitmap) * bool(nulls)
    return Numbers(address, len(values), values.dtype, bits, SKIP, (stored, bitmap))


@pytest.mark.sanitize
@pytest.mark.parametrize(("flawed", "width"), [(False, 37), (False, 5), (True, 37)])
def test_lists_are_borrowed_if_they_are_a_matrix_and_else_packed(stream, flawed, width):
    lengths = np.full(ROWS, 37)
    lengths[[7, 300] if flawed else []] = 38 if flawed else 37
    starts = np.cumsum([3, *lengths], dtype="i4")
    flat = np.arange(starts[-1], dtype="f4")
    values = numbers(stream, flat, [starts[40] + 36] if flawed else [])
    offsets = numbers(stream, starts, [0, 299] if flawed else [])
    matrix, found = matrix_of(stream, DeviceColumns(ROWS, width, flat.dtype, [values], offsets, 37))
    expected = flat[starts[:-1, None] + np.arange(width)]
    expected[unreadable := [0, 7, 40, 299, 300] if flawed else []] = 0
    assert found.tolist() == unreadable and (stream.download(matrix) == expected).all()
    assert (address_of(stream, matrix) == values.address + 12) == (not flawed and width == 37)


@pytest.mark.sanitize
def test_columns_of_every_type_are_packed_and_rows_with_a_null_are_zeros(stream):
    rng, kinds = np.random.default_rng(0), (TYPES * 4)[:35]
    stored = [rng.integers(-100, 100, ROWS).astype(kind) for kind in kinds]
    stored = [values >> 11 if values.dtype == "u8" else values for values in stored]
    nulls = {0: [5], 34: [5, 300]}
    columns = [numbers(stream, values, nulls.get(i, [])) for i, values in enumerate(stored)]
    matrix, found = matrix_of(stream, DeviceColumns(ROWS, 35, np.dtype("f8"), columns))
    expected = np.column_stack([values.astype("f8") for values in stored])
    expected[[5, 300]] = 0
    assert found.tolist() == [5, 300] and (stream.download(matrix) == expected).all()


@pytest.mark.parametrize("value", [2**53 + 1, 2**53 + 2, -(2**53) - 1, -(2**63), 2**63 - 1])
def test_an_integer_is_refused_only_if_it_would_be_rounded(stream, value):
    vectors = DeviceColumns(1, 1, np.dtype("f8"), [numbers(stream, np.array([value]))])
    if int(float(value)) == value:
        assert stream.download(matrix_of(stream, vectors)[0]).item() == value
    else:
        with pytest.raises(ferrule.InputError, match="would be rounded"):
            matrix_of(stream, vectors)
