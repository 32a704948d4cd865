"""Borrowing Arrow columns, from pyarrow and from a producer that shares no code with ferrule."""

import gc
import mmap

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.runtime.interop import card_of
from tests.runtime.interop.card import address_of, latched
from tests.runtime.interop.producers import Column, DeviceColumn, as_list, bitmap, numbers

LISTS = ["+w", "+l", "+L", "+vl", "+vL"]
MATRIX = np.arange(15, dtype="f4").reshape(5, 3)


@pytest.mark.parametrize("kind", LISTS)
def test_a_list_is_a_matrix_at_the_offsets_of_parent_and_child(stream, lend, kind):
    column = as_list(kind, MATRIX, skipped_rows=2, skipped_values=7)
    producer = lend(column)
    lease = stream.borrow(producer)
    assert lease.readonly
    assert address_of(stream, lease) == producer.address_of(column.children[0].buffers[1]) + 13 * 4
    np.testing.assert_array_equal(stream.download(lease), MATRIX, strict=True)
    assert (producer.released, producer.schemas_released) == (0, 1)
    lease.close().wait()
    assert producer.released == 1


@pytest.mark.parametrize("kind", [*LISTS, "plain"])
def test_the_first_read_waits_for_the_sync_event(gpu, card, kind):
    stream, other, theirs = gpu.stream(), gpu.stream(), card.stream()
    if kind == "plain":
        column = numbers(np.arange(-4, 15, dtype="f4"), offset=4)
    else:
        column = as_list(kind, MATRIX, skipped_rows=2, skipped_values=7)
    stream.borrow(DeviceColumn(column, (2, 0), card.put)).close()  # Loads the kernels.
    late = []

    def place_later(buffer):
        late.append((card.put(np.zeros_like(buffer)), card.put(buffer), buffer.nbytes))
        return late[-1][0]

    producer, seen = DeviceColumn(column, (2, 0), place_later), other.empty(15, "f4")
    # Checking a list blocks, so there the latch has to open by itself.
    with gpu.wrap_stream(theirs) as wrapped, latched(wrapped, 5 if kind == "plain" else 0.2):
        for copy in late:
            card.copy(*copy, theirs)
        producer.event = card.event(theirs)
        read = other.copy(seen, stream.borrow(producer))
        assert kind != "plain" or not read.done
    assert other.download(seen).tolist() == list(range(15))
    gpu.synchronize()
    assert producer.released == 1


def test_packing_a_host_column_waits_for_the_sync_event(gpu, card):
    stream, theirs, source = gpu.stream(), card.stream(), card.put(MATRIX)
    ferrule.pack(DeviceColumn(numbers(MATRIX.ravel())), stream=stream)  # Loads the kernels.
    pinned = gpu.pinned(MATRIX.size, "f4")
    address = address_of(stream, pinned)
    producer = DeviceColumn(numbers(MATRIX.ravel()), (3, 0), lambda _: address)
    with gpu.wrap_stream(theirs) as wrapped, latched(wrapped, 0.2):
        card.call("cuMemcpyAsync", address, source, MATRIX.nbytes, theirs)
        producer.event = card.event(theirs)
        packed = ferrule.pack(producer, stream=stream)
    assert stream.download(packed).ravel().tolist() == list(range(15))


def test_offsets_count_in_64_bits(cpu):
    # Mapped memory lies high enough to have gigabytes of addresses below it. The heap may not.
    values = np.frombuffer(mmap.mmap(-1, MATRIX.nbytes), MATRIX.dtype)
    stream, values[:], rows = cpu.stream(), MATRIX.ravel(), 2**31
    skipped = 2**32 + rows * 3
    child = Column("f", rows * 3 + 15, [None, values.ctypes.data - 4 * skipped], offset=2**32)
    offsets = rows * 3 + np.arange(0, 16, 3)
    for parent in (
        Column("+w:3", 5, [None], [child], offset=rows),
        Column("+L", 5, [None, offsets], [child]),
    ):
        np.testing.assert_array_equal(stream.download(stream.borrow(DeviceColumn(parent))), MATRIX)


def test_a_column_of_numbers_is_a_vector_or_any_shape_of_its_size(stream, lend):
    column = numbers(np.array([9, 9, 1, 2, np.nan, 4], "f8"), offset=2)
    assert stream.borrow(lend(column)).shape == (4,)
    square = stream.download(stream.borrow(lend(column), shape=(2, 2)))
    np.testing.assert_array_equal(square, [[1, 2], [np.nan, 4]])


@pytest.mark.parametrize("null_count", [-1, 2])
def test_nulls_outside_the_slice_do_not_count(stream, lend, null_count):
    column = as_list("+l", MATRIX, skipped_rows=9, skipped_values=3)
    (child,) = column.children
    column.buffers[0], child.buffers[0] = bitmap(16, [8, 14]), bitmap(48, [29, 45])
    column.null_count = child.null_count = null_count
    np.testing.assert_array_equal(stream.download(stream.borrow(lend(column))), MATRIX)


def damaged(kind="+l", values=MATRIX, parent=None, child=None, **buffers):
    column = as_list(kind, values, skipped_rows=1, skipped_values=2)
    vars(column).update(parent or {})
    vars(column.children[0]).update(child or {})
    places = {"nulls": 0, "offsets": 1, "sizes": 2, "inner_nulls": 0, "data": 1}
    for name, buffer in buffers.items():
        owner = column.children[0] if name in ("inner_nulls", "data") else column
        owner.buffers[places[name]] = buffer
    return column


def with_value(value, dtype):
    values = MATRIX.astype(dtype)
    values[3, 1] = values[4, 0] = value
    return values


def int32(*values):
    return np.array(values, "i4")


UNKNOWN = {"null_count": -1}
FLAWS = {
    "a null in row 0": damaged(parent={"null_count": 1}, nulls=bitmap(6, [1])),
    "a null in row 4": damaged("+w", parent=UNKNOWN, nulls=bitmap(6, [5])),
    "a null in row 2": damaged(child=UNKNOWN, inner_nulls=bitmap(20, [13, 19])),
    "3 nulls and no validity buffer": damaged(parent={"null_count": 3}),
    "2 values in row 1, expected a fixed width of 3": damaged(
        offsets=int32(0, 3, 6, 8, 12, 15, 18)
    ),
    "1 values in row 4": damaged("+vl", sizes=int32(3, 3, 3, 3, 3, 1)),
    "not stored one after another": damaged("+vl", offsets=int32(0, 6, 3, 9, 12, 15)),
    "row 4 that overrun the declared length of 17": damaged(child={"length": 17}),
    "row 0 that overrun": damaged(offsets=int32(0, -3, 0, 3, 6, 9, 12)),
    "values 3 to 18, expected them within the declared length of 17": damaged(
        "+w", child={"length": 17}
    ),
    "no offsets buffer": damaged(offsets=None),
    "no data buffer": damaged(data=None),
    "without a child": Column("+w:3", 5, [None]),
    "misaligned pointer": damaged("+w", data=4098),
    "found string as the type, expected fixed-width": damaged(child={"format": "u"}),
    "neither to be negative": damaged(parent={"offset": -1}),
    "NaN or infinity in row 3, column 1": damaged(values=with_value(np.nan, "f4")),
    "infinity in row 3, column 1": damaged("+w", values=with_value(-np.inf, "f2")),
    "in row 3, column 1": damaged("+L", values=with_value(np.inf, "f8")),
    "found 2 columns": Column("+s", 15, [None], [numbers(MATRIX), numbers(MATRIX)]),
}


@pytest.mark.parametrize("message", FLAWS)
def test_a_flawed_column_is_named_and_released(stream, lend, message):
    producer = lend(FLAWS[message])
    with pytest.raises(ferrule.InputError, match=message):
        stream.borrow(producer)
    assert (producer.released, producer.schemas_released) == (1, 1)
    stream.device.synchronize()
    gc.collect()
    assert (producer.released, stream.device.pool.used) == (1, 0)


def test_a_wrong_dtype_or_device_releases_the_column(stream, lend):
    for producer, options, message in [
        (lend(as_list("+l", MATRIX)), {"dtype": "f8"}, "expected dtype=float64"),
        (DeviceColumn(numbers(MATRIX), device=(2, 5)), {}, "found memory of cuda:5"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            stream.borrow(producer, **options)
        assert producer.released == 1


def test_the_first_of_many_flaws_in_a_long_column_is_named(stream, lend):
    values = np.ones((30_000, 2), "f4")
    values[20_001:, 1] = np.nan
    with pytest.raises(ferrule.InputError, match="row 20001, column 1"):
        stream.borrow(lend(as_list("+l", values)))


def test_a_device_column_is_checked_without_being_downloaded(stream, lend, monkeypatch):
    sizes, download = [], ferrule.Stream.download
    monkeypatch.setattr(
        ferrule.Stream,
        "download",
        lambda s, array: sizes.append(array.nbytes) or download(s, array),
    )
    stream.borrow(lend(as_list("+l", np.ones((1000, 8), "f4"))))
    assert 0 < sum(sizes) < 100


@pytest.mark.parametrize("kind", ["+w", "+l"])
def test_search_takes_a_device_column(device, lend, kind):
    producer = lend(as_list(kind, MATRIX**2, skipped_rows=1, skipped_values=2))
    assert ferrule.knn(producer, k=1, device=device).indices.ravel().tolist() == [1, 0, 1, 2, 3]


def test_card_of_an_arrow_column():
    producer = DeviceColumn(numbers(MATRIX), device=(2, 1))
    assert (card_of(producer), producer.released) == (1, 1)
    assert card_of(pa.array([[1.0]])) is None


@pytest.mark.parametrize(
    "kind", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda t: pa.list_(t, 3)]
)
@pytest.mark.parametrize("wrap", [lambda a: a, pa.chunked_array, lambda a: pa.table({"v": a})])
def test_pyarrow_lists_are_borrowed_in_place(cpu, kind, wrap):
    stream, column = cpu.stream(), pa.array([None, *MATRIX.tolist()], kind(pa.float32()))[2:]
    lease = stream.borrow(wrap(column))
    assert address_of(stream, lease) == column.flatten().to_numpy().ctypes.data
    np.testing.assert_array_equal(stream.download(lease), MATRIX[1:])


def test_tensors_nested_lists_and_empty_columns(cpu):
    stream = cpu.stream()
    assert stream.borrow(pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX)).shape == (5, 3)
    assert stream.borrow(pa.array([[[1, 2]], [[3, 4]], [[5, 6]]])).shape == (3, 1, 2)
    assert stream.borrow(pa.chunked_array([[], [[1, 2]], []], pa.list_(pa.int8()))).shape == (1, 2)
    assert stream.borrow(pa.chunked_array([], pa.list_(pa.int8(), 4))).shape == (0, 4)
    assert stream.borrow(pa.array([[], []], pa.list_(pa.int8()))).shape == (2, 0)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.chunked_array([[1], [2]]), "several chunks"),
        (pa.array([7, 8, 7]).dictionary_encode(), "found dictionary"),
        (pa.array([True]), "found bool"),
        (pa.array([1], pa.timestamp("s")), "found date or time"),
        (pa.array([1, None]), "a null in row 1"),
    ],
)
def test_pyarrow_columns_that_are_refused(cpu, column, message):
    with pytest.raises(ferrule.InputError, match=message):
        cpu.stream().borrow(column)


def test_pyarrow_gets_its_memory_back(cpu):
    gc.collect()
    before = pa.total_allocated_bytes()
    lease = cpu.stream().borrow(pa.chunked_array([pa.array([[1.0] * 1000])]))
    assert pa.total_allocated_bytes() >= before + 8000
    lease.close().wait()
    assert pa.total_allocated_bytes() <= before
