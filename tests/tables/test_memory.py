"""Sources that are already in memory."""

import datetime
import decimal

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ferrule
from ferrule.errors import InputError
from ferrule.tables import open_source, parts, take, vectors
from tests.tables.support import ROWS, load, mask_of, same

F32 = pa.float32()
LISTS = [
    pa.list_(F32),
    pa.large_list(F32),
    pa.list_view(F32),
    pa.large_list_view(F32),
    pa.list_(F32, 5),
    pa.fixed_shape_tensor(F32, [5]),
]


def column(rows, kind):
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, pa.array(rows, kind.storage_type))
    return pa.array(rows, kind)


@pytest.mark.parametrize("kind", LISTS, ids=str)
def test_every_list_layout_gives_the_same_matrix(kind):
    array = column(ROWS.tolist(), kind)
    before = [buffer and buffer.to_pybytes() for buffer in array.buffers()]
    chunked = pa.chunked_array([array[:0], array[:3], array[3:3], array[3:]])
    for data in (array, chunked, pa.table({"e": chunked}), pa.record_batch({"e": array})):
        same(load(data, max_bytes=45).values, ROWS)
    same(load(array[2:6]).values, ROWS[2:6])
    same(load(chunked, start=2, stop=5).values, ROWS[2:5])
    same(open_source(array[2:6]).matrix, ROWS[2:6])
    assert before == [buffer and buffer.to_pybytes() for buffer in array.buffers()]


@pytest.mark.parametrize("kind", LISTS, ids=str)
@pytest.mark.parametrize("row", [0, 3, 6])
@pytest.mark.parametrize("cell, cause", [(None, "is null"), ([1, 2, None, 4, 5], "holds a null")])
def test_nulls_are_named_and_shift_no_row(kind, row, cell, cause):
    rows = ROWS.tolist()
    rows[row] = cell
    array = column([None, [None] * 5, *rows], kind)[2:]
    found = load(array)
    assert (found.unreadable, found.causes) == ([row], [cause])
    same(np.delete(found.values, row, 0), np.delete(ROWS, row, 0))
    assert open_source(array).matrix is None


@pytest.mark.parametrize("row", [0, 6])
def test_the_short_row_is_blamed_even_if_it_is_first(row):
    rows = ROWS.tolist()
    rows[row] = [1.0, 2.0]
    found = load(pa.array(rows))
    assert (found.unreadable, found.causes) == (
        [row],
        ["has length 2, where the other rows have 5"],
    )


def test_width_is_found_after_many_null_rows():
    found = load(pa.array([None] * 500 + [[1, 2]]), max_bytes=800)
    assert found.unreadable == list(range(500)) and found.values[-1].tolist() == [1, 2]


def test_list_views_may_overlap_and_run_backwards_in_a_sliced_child():
    child = pa.array([9.0, 0.0, 1.0, 2.0, 3.0])[1:]
    views = pa.ListViewArray.from_arrays([2, 1, 0], [2, 2, 2], child)
    same(load(views).values, [[2, 3], [1, 2], [0, 1]])


def test_a_list_column_above_two_to_the_31_values():
    width = 4096
    rows = 2**31 // width + 2
    values = np.zeros(rows * width, np.uint8)  # Untouched pages take no memory.
    values[-width:] = 7
    child = pa.Array.from_buffers(pa.uint8(), len(values), [None, pa.py_buffer(values)])
    offsets = pa.array(np.arange(rows + 1) * width)
    for array in (
        pa.FixedSizeListArray.from_arrays(child, width),
        pa.LargeListArray.from_arrays(offsets, child),
    ):
        assert load(array, start=rows - 2).values[:, 0].tolist() == [0, 7]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i4", "u8", ml_dtypes.bfloat16])
def test_a_plain_matrix_keeps_its_type_and_is_not_copied(dtype):
    matrix = np.arange(12).reshape(4, 3).astype(dtype)
    source = open_source(matrix)
    assert (source.rows, source.width, source.dtype, source.schema) == (4, 3, matrix.dtype, None)
    assert np.shares_memory(source.matrix, matrix) and not source.matrix.flags.writeable
    assert matrix.flags.writeable


@pytest.mark.parametrize(
    "matrix", [np.asfortranarray(ROWS), ROWS[::-2, ::2], ROWS.astype(">f4"), ROWS[:, 1:]]
)
def test_any_strides_and_byte_order(matrix):
    assert open_source(matrix).matrix is None
    same(load(matrix, max_bytes=50).values, matrix.astype(np.float32))


def test_other_shapes_of_numpy_and_python_input(tmp_path):
    np.save(tmp_path / "m.npy", ROWS)
    same(load(np.load(tmp_path / "m.npy", mmap_mode="r")).values, ROWS)
    same(load(ROWS[0]).values, ROWS[:1])
    same(load(pa.array(ROWS[0])).values, ROWS[:1])
    same(load(list(ROWS)).values, ROWS)
    same(load({"id": list("abcdefg"), "e": ROWS}).values, ROWS)
    assert load([[1, 2], [3], [4, 5]]).unreadable == [1]
    assert load(np.ma.masked_equal([[1, 2], [3, 4]], 4)).unreadable == [1]


@pytest.mark.parametrize(
    "data, message",
    [
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((2, 2), complex), "complex128"),
        (np.zeros((2, 0)), "empty"),
        (np.zeros((1, 65_537)), "limit is 65,536"),
        (pa.array([[0] * 65_537]), "limit is 65,536"),
        (None, "NoneType"),
        ([], "empty"),
        (vectors(ROWS, id="id"), "bare matrix"),
        (pa.table({"a": [[1]], "b": [[2]]}), "several columns of vectors: 'a', 'b'"),
        (pa.table({"a": ["x"]}), "no column of vectors.*'a' .string"),
        (pa.table({"x": [0.5], "name": ["x"]}), "Numeric: 'x'. Other: 'name'"),
        (vectors(pa.table({"e": [[1]]}), column="f"), "no column 'f'. Its columns are 'e'"),
        (vectors(pa.table({"e": [[1]]}), id="key"), "no column 'key'"),
        (vectors(pa.table({"e": [["a"]]}), column="e"), "lists of numbers"),
        (vectors(pa.table({"e": [[1]], "x": [1]}), column=["e", "x"]), "where numbers"),
        (pa.table({"doc_id": [7, 3], "x": [0.5, 1]}), "'doc_id' looks like an id"),
        (pa.table({"x": [5, 1, 7], "n": [4, 5, 6]}), "'n' looks like an id"),
        (pa.table({"sku": [71, 13, 5], "x": [0.5, 1, 2]}), "'sku' looks like an id"),
    ],
)
def test_refusals_name_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        open_source(data)


def test_bad_options_are_refused():
    with pytest.raises(InputError, match="'error' or 'skip'"):
        vectors(ROWS, invalid="drop")


def test_wide_tables():
    table = pa.table({"id": [1, 2], "x1": pa.array([1, 2], pa.int8()), "x2": [0.5, None]})
    found = load(table, id="ID")
    assert (found.columns, found.ids) == (("x1", "x2"), [1, 2])
    assert (found.unreadable, found.causes) == ([1], ["holds a null in column 'x2'"])
    for wanted in ("x*", "X1,x2", ["x1", "x2"]):
        same(load(table, column=wanted).values[0], [1, 0.5])
    same(load(table, column=["x2", "x1"]).values[0], [0.5, 1])


def test_the_common_type_is_never_lossy_unnoticed():
    same(load(pa.table({"a": [2**60], "b": [0.5]})).values, [[2.0**60, 0.5]])
    with pytest.raises(InputError, match=f"{2**60 + 1} would be rounded"):
        load(pa.table({"a": [2**60 + 1], "b": [0.5]}))
    same(load(pa.array([[decimal.Decimal("0.1"), decimal.Decimal("2.7")]])).values, [[0.1, 2.7]])


def test_queries_take_the_column_order_and_width_of_the_data():
    data = open_source(pa.table({"x": [1.5], "y": [2.5]}))
    queries = open_source(pa.table({"Y": [4.5], "X": [3.5]}), like=data)
    same(next(queries.batches(100)).values, [[3.5, 4.5]])
    none = open_source(pa.array([], pa.list_(F32)), like=data)
    assert (none.rows, none.width) == (0, 2)


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([7, -1, 2**62]),
        pa.array(["007", "é", None]),
        pa.array(["007", "a string too long to be inlined", ""], pa.string_view()),
        pa.array(["b", "a", "b"]).dictionary_encode(),
    ],
)
def test_ids_are_returned_as_given(ids):
    found = open_source(vectors(pa.table({"k": ids, "e": [[1], [2], [3]]}), id="k")).ids()
    assert found.type == ids.type and found.to_pylist() == ids.to_pylist()
    taken = take(found, np.array([2, 0]))
    assert taken.type == ids.type and taken.to_pylist() == ids.to_pylist()[::-2]


def test_masks():
    lang = pa.array(["de", None, "en"], pa.string_view())
    source = open_source(pa.table({"lang": lang, "year": [1, 2, 3], "e": [[1], [2], [3]]}))
    assert mask_of(source, pc.field("lang") == "de").tolist() == [True, False, False]
    assert mask_of(source, pc.field("year") >= 2).tolist() == [False, True, True]
    assert mask_of(source, pc.scalar(True)).tolist() == [True] * 3
    assert mask_of(source, pa.array([True, None, False])).tolist() == [True, False, False]
    assert mask_of(source, [False, True, False]).tolist() == [False, True, False]
    for where, message in [
        ([True], "1 entries.*3 rows"),
        ([0, 1, 2], "boolean"),
        (pc.field("year"), "boolean"),
        (pc.field("month") == 1, "columns are 'lang', 'year', 'e'"),
        (pc.field("year") == "x", "own type"),
    ]:
        with pytest.raises(InputError, match=message):
            mask_of(source, where)


@pytest.mark.parametrize("room", [0, 1 << 20])
def test_a_one_pass_stream_can_be_read_again(room, monkeypatch):
    monkeypatch.setattr(parts, "SPILL_AFTER", room)
    table = pa.table({"id": list("abcdefg"), "e": list(ROWS)})
    reader = pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(2)))
    for _ in range(2):
        found = load(reader, id="id")
        same(found.values, ROWS)
        assert found.ids == list("abcdefg")


def test_a_stream_that_failed_does_not_pass_for_a_shorter_one():
    batch = pa.record_batch({"e": list(ROWS)})

    def batches():
        yield batch
        raise OSError("connection lost")

    reader = pa.RecordBatchReader.from_batches(batch.schema, batches())
    for _ in range(2):
        with pytest.raises(InputError, match="connection lost"):
            load(reader)


def test_pandas():
    pd = pytest.importorskip("pandas")
    mixed = [1, "a", datetime.date.min, 2.5, None, b"", object()]
    frame = pd.DataFrame({"e": list(ROWS), "unused": mixed}, pd.Index(list("abcdefg"), name="k"))
    found = load(frame, id="k")
    same(found.values, ROWS)
    assert found.ids == list("abcdefg")
    same(load(frame["e"]).values, ROWS)
    wide = pd.DataFrame(ROWS).iloc[::-1]
    same(load(wide).values, ROWS[::-1])
    same(load(wide, column=[3, 1]).values, ROWS[::-1, [3, 1]])
    same(load(wide.iloc[0]).values, ROWS[-1:])
    assert load(pd.Series([ROWS[0], np.nan, ROWS[1]])).unreadable == [1]
    same(load(pd.DataFrame({"e": ["[1, 2]", "[3, 4]"]})).values, [[1, 2], [3, 4]])


def test_polars():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"id": list("abcdefg"), "e": ROWS})
    frame = frame.with_columns(kind=pl.col("id").cast(pl.Categorical))
    for data in (frame, frame.lazy(), frame["e"], pl.DataFrame(ROWS)):
        same(load(data).values, ROWS)
    assert load(frame[2:4], id="id").ids == load(frame[2:4], id="kind").ids == ["c", "d"]
    assert mask_of(open_source(frame), frame["id"] == "b").nonzero()[0].tolist() == [1]
    assert mask_of(open_source(frame), pc.field("kind") == "b").nonzero()[0].tolist() == [1]


def test_two_duckdb_relations_of_one_connection():
    connection = pytest.importorskip("duckdb").connect()
    data = open_source(connection.sql("select [i, 0.5] as e from range(5000) t(i)"))
    queries = open_source(connection.sql("select [1, 2]::float[2] as e"))
    assert (data.rows, queries.rows) == (5000, 1)
    same(next(data.batches(100, 4999)).values, [[4999, 0.5]])


def test_host_tensors():
    torch = pytest.importorskip("torch")
    same(load(torch.tensor(ROWS, requires_grad=True).T).values, ROWS.T)
    same(load(torch.tensor(ROWS).bfloat16()).values, ROWS.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    "members",
    [
        {"__dlpack_device__": lambda self: (2, 0)},
        {"__cuda_array_interface__": {}},
        {"__arrow_c_device_array__": None},
        {"__arrow_c_device_stream__": None},
    ],
)
def test_device_memory_is_left_where_it_is(members):
    tensor = type("Tensor", (), members)()
    assert open_source(tensor).resident is tensor


def test_an_array_of_the_runtime_is_resident(device):
    with device.stream() as stream:
        array = stream.upload(ROWS)
        source = open_source(array)
        assert source.resident is array and source.rows == 7


def test_a_column_of_a_device_table_can_be_chosen():
    batch = pa.record_batch({"a": [[0.0], [1.0], [9.0]], "b": [[0.0], [9.0], [1.0]]})

    class DeviceTable:
        __arrow_c_device_array__ = batch.__arrow_c_device_array__

    for name, nearest in (("a", 1), ("b", 2)):
        found = ferrule.knn(vectors(DeviceTable(), column=name), k=1, device="cpu")
        assert found.indices[0, 0] == nearest
    with pytest.raises(InputError, match="Leave out `id`"):
        open_source(vectors(DeviceTable(), column="a", id="b"))
