"""`pack`, and the matrix that search takes from a source on the device."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.runtime.interop import device_matrix
from tests.runtime.interop.card import address_of
from tests.runtime.interop.producers import (
    Column,
    DeviceStream,
    OnlyDLPack,
    as_list,
    bitmap,
    numbers,
)

VALUES = np.random.default_rng(0).normal(size=(70, 45)).astype("f4") * 100


def table(values, offset=0):
    columns = [
        numbers(np.concatenate([[np.nan] * (offset + i % 3), column], dtype="f4"), offset=i % 3)
        for i, column in enumerate(values.T)
    ]
    for i, column in enumerate(columns):
        column.name = f"x{i}"
    return Column("+s", len(values), [None], columns, offset)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("width", [1, 3, 45])
@pytest.mark.parametrize(
    "make", [lambda v: as_list("+l", v, skipped_rows=1), lambda v: table(v, 2)]
)
def test_lists_and_tables_pack_in_either_order(stream, lend, make, width, order):
    values = VALUES[:, :width]
    producer = lend(make(values))
    matrix = ferrule.pack(producer, stream=stream, order=order)
    assert matrix.strides == ((4 * width, 4) if order == "C" or width == 1 else (4, 4 * 70))
    assert not matrix.readonly
    np.testing.assert_array_equal(stream.download(matrix), values, strict=True)
    stream.device.synchronize()
    assert (producer.released, stream.device.pool.used) == (1, values.nbytes)


def test_the_chunks_of_a_device_stream_are_joined(stream, lend):
    chunks = [lend(as_list("+L", part, skipped_rows=1)) for part in np.split(VALUES, [9, 9, 50])]
    producer = DeviceStream(chunks)
    np.testing.assert_array_equal(stream.download(ferrule.pack(producer, stream=stream)), VALUES)
    assert [source.released for source in (producer, *chunks)] == [1] * 5
    with pytest.raises(ferrule.InputError, match="several chunks"):
        stream.borrow(producer)
    assert [source.released for source in (producer, *chunks)] == [2, 2, 2, 2, 1]


def test_the_result_is_private(stream):
    source = stream.upload(VALUES)
    matrix = ferrule.pack(source, stream=stream)
    stream.copy(source, 0 * VALUES)
    np.testing.assert_array_equal(stream.download(matrix), VALUES)


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("f8", "f2"),
        ("f4", ml_dtypes.bfloat16),
        ("f2", "f4"),
        (ml_dtypes.bfloat16, "f8"),
        ("i1", "f4"),
        ("i2", "i8"),
        (ml_dtypes.bfloat16, None),
    ],
)
def test_conversion_rounds_as_numpy_does(stream, stored, asked):
    values = (VALUES / 4).astype(stored)
    size = values.itemsize
    transposed = stream.borrow(stream.upload(values), shape=(45, 70), strides=(size, 45 * size))
    matrix = ferrule.pack(transposed, stream=stream, dtype=asked)
    expected = values.T.astype(asked or stored)
    assert (matrix.dtype, stream.download(matrix).tobytes()) == (expected.dtype, expected.tobytes())


def test_host_sources_are_uploaded(stream):
    columns = {f"x{i}": VALUES[:, i] for i in range(45)}
    chunks = [pa.array(list(part), pa.list_(pa.float32())) for part in np.split(VALUES, [9, 9, 50])]
    for source in (
        VALUES.astype(">f4"),
        OnlyDLPack(np.asfortranarray(VALUES)),
        columns,
        list(columns.values()),
        pa.chunked_array(chunks),
        pa.concat_tables([pa.table(columns)[:33], pa.table(columns)[33:]]),
    ):
        np.testing.assert_array_equal(stream.download(ferrule.pack(source, stream=stream)), VALUES)


def test_mixed_columns_get_a_common_type(stream):
    matrix = ferrule.pack(pa.table({"a": int32([2**24 + 1]), "b": VALUES[0, :1]}), stream=stream)
    assert stream.download(matrix).tolist() == [[2**24 + 1, float(VALUES[0, 0])]]


def int32(values):
    return np.array(values, "i4")


def test_a_list_view_is_gathered_and_only_its_own_values_count(stream, lend):
    child = numbers(np.array([9, 1, 2, np.nan, 3, 4], "f4"), offset=1, null_count=1)
    child.buffers[0] = bitmap(6, [3])
    column = Column("+vl", 3, [None, int32([3, 0, 3]), int32([2, 2, 2])], [child])
    matrix = ferrule.pack(lend(column), stream=stream)
    assert stream.download(matrix).tolist() == [[3, 4], [1, 2], [3, 4]]
    column.buffers[1] = int32([3, 0, 1])
    with pytest.raises(ferrule.InputError, match="a null in row 2"):
        ferrule.pack(lend(column), stream=stream)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (pa.table({"a": [1.0, 2], "b": [3, np.inf]}), {}, "infinity in row 1, column 'b'"),
        (np.array([[1, 2, 3], [np.nan, 5, 6]]), {"order": "F"}, "in row 1, column 0"),
        (np.array([[3e38, np.inf]], ml_dtypes.bfloat16), {}, "in row 0, column 1"),
        (np.array([[1, 1e6]]), {"dtype": "f2"}, "after converting to float16.*row 0, column 1"),
        (pa.table({"a": [1, 2], "b": [3, None]}), {}, "a null in row 1 of column 'b'"),
        (pa.chunked_array([[[1, 2]], [[3, 4], None]]), {}, "a null in row 2"),
        (pa.chunked_array([[[1, 2]], [[3]]]), {}, "1 values in row 1, expected a fixed width of 2"),
        (pa.table({"a": [1], "b": ["x"]}), {}, r"'b' \(string\), expected one list column"),
        ({"a": np.ones(2), "b": np.ones(3)}, {}, "column 'b', found 3 rows, expected 2"),
        ([], {}, "no columns"),
        (np.ones((2, 2, 2)), {}, "expected a matrix"),
        (np.ones((2, 2)), {"dtype": "i4"}, "found float64 values"),
        (np.ones((2, 2)), {"order": "K"}, "order='C' or order='F'"),
    ],
)
def test_a_failed_pack_leaves_nothing_behind(device, source, options, message):
    budget = ferrule.Budget("1MiB")
    with pytest.raises(ferrule.InputError, match=message) as caught:
        ferrule.pack(source, stream=device.stream(budget), **options)
    assert caught.value.__traceback__ is not None  # Its frames must not hold the memory.
    device.synchronize()
    assert (budget.used, device.pool.used) == (0, 0)


def test_running_out_of_budget_leaves_nothing_behind(device, lend):
    budget, producer = ferrule.Budget(VALUES.nbytes + 100), lend(table(VALUES))
    with pytest.raises(ferrule.BudgetError):
        ferrule.pack(producer, stream=device.stream(budget))
    assert (budget.used, producer.released) == (0, 1)


def test_a_failing_stream_is_reported(cpu):
    def batches():
        yield pa.record_batch({"a": [1.0]})
        raise OSError("the disk is gone")

    reader = pa.RecordBatchReader.from_batches(pa.schema({"a": pa.float64()}), batches())
    with pytest.raises(ferrule.InputError, match="the disk is gone"):
        ferrule.pack(reader, stream=cpu.stream())


def test_no_rows_pack_to_an_empty_matrix(stream):
    empty = pa.table({"a": [1.0], "b": [2.0]})[:0]
    assert ferrule.pack(empty, stream=stream, order="F").shape == (0, 2)


def test_negative_and_zero_strides_are_gathered(cpu):
    stream = cpu.stream()
    for view in (VALUES[::-2, ::-3], np.broadcast_to(VALUES[0], (4, 45))):
        np.testing.assert_array_equal(stream.download(device_matrix(view, stream=stream)), view)


def test_a_device_matrix_is_a_view_where_it_can_be_and_may_hold_nan(stream, lend):
    values = np.array([[1, np.nan, 3], [4, 5, np.inf]], "f4")
    column = as_list("+l", values)
    column.name = "embedding"
    producer = lend(Column("+s", 2, [None], [numbers(int32([7, 8]), name="id"), column]))
    matrix = device_matrix(producer, stream=stream)
    assert address_of(stream, matrix) == producer.address_of(column.children[0].buffers[1])
    np.testing.assert_array_equal(stream.download(matrix), values)
    chosen = device_matrix(lend(table(values)), stream=stream, column=["x2", "x1"])
    np.testing.assert_array_equal(stream.download(chosen), values[:, [2, 1]])


def test_a_vector_is_one_row_of_a_device_matrix(stream):
    vector = stream.upload(np.arange(6, dtype="f4"))
    assert device_matrix(vector, stream=stream).shape == (1, 6)
    every_other = stream.borrow(vector, shape=3, strides=(8,))
    assert stream.download(device_matrix(every_other, stream=stream)).tolist() == [[0, 2, 4]]


@pytest.mark.parametrize(
    ("column", "message"),
    [(None, "numbers without an id"), ("y", r"0 columns named 'y'.*'doc_id' \(int64\)")],
)
def test_the_columns_of_a_device_matrix_are_never_guessed_wrongly(cpu, column, message):
    with pytest.raises(ferrule.InputError, match=message):
        device_matrix(pa.table({"doc_id": [1], "x": [2.0]}), stream=cpu.stream(), column=column)
