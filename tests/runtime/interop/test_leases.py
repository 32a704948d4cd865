"""Borrowing tensors: what is shared, for how long, and what is refused."""

import gc
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule.runtime.interop import card_of
from ferrule.testing import Latch, Simulator
from tests.runtime.helpers import blocked_by
from tests.runtime.interop.card import address_of
from tests.runtime.interop.producers import Counted, Interface, OldTensor, OnlyDLPack, Tensor

TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]


def matrix():
    return np.arange(12, dtype="f4").reshape(3, 4)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, Tensor, OldTensor])
def test_a_lease_is_the_producers_own_memory(cpu, wrap):
    stream, values = cpu.stream(), matrix()
    lease = stream.borrow(wrap(values))
    assert (lease.shape, lease.dtype) == ((3, 4), np.float32)
    assert address_of(stream, lease) == values.ctypes.data
    stream.copy(lease[1:2], np.full((1, 4), -1, "f4")).wait()
    assert values[:, 0].tolist() == [0, -1, 8]


@pytest.mark.parametrize("dtype", TYPES)
def test_every_element_type_survives_dlpack(stream, dtype):
    values = matrix().astype(dtype)
    lease = stream.borrow(OnlyDLPack(stream.upload(values)))
    assert lease.dtype == values.dtype
    assert stream.download(lease).tobytes() == values.tobytes()


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, ::2],
        lambda x: x[:0],
        lambda x: x[1, 2, ...],
        lambda x: np.broadcast_to(x[0], (5, 4)),
    ],
)
def test_strides_are_kept(cpu, wrap, view):
    stream, values = cpu.stream(), view(matrix())
    lease = stream.borrow(wrap(values))
    assert lease.readonly == (not values.flags.writeable)
    assert not values.size or lease.strides == values.strides
    np.testing.assert_array_equal(stream.download(lease), values, strict=True)


def test_a_byte_offset_counts(cpu):
    stream = cpu.stream()
    lease = stream.borrow(Tensor(matrix(), shape=(2,), strides=(4,), byte_offset=20))
    assert stream.download(lease).tolist() == [5, 9]


def test_shape_and_strides_give_another_view(cpu):
    stream, values = cpu.stream(), matrix()
    assert stream.borrow(values, shape=(2, -1), dtype="float32").shape == (2, 6)
    transposed = stream.borrow(values, shape=(4, 3), strides=(4, 16))
    np.testing.assert_array_equal(stream.download(transposed), values.T)


def test_a_read_only_tensor_is_refused_as_a_write(cpu):
    stream = cpu.stream()
    with pytest.raises(ferrule.InputError, match="read-only"):
        stream.copy(stream.borrow(Tensor(matrix(), flags=1)), matrix())


def test_a_tensor_is_not_checked_for_finiteness(cpu):
    stream = cpu.stream()
    assert np.isnan(stream.download(stream.borrow(np.full((2, 2), np.nan)))).all()


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
@pytest.mark.parametrize("ending", ["close", "drop"])
def test_the_producer_is_released_once_after_the_work_of_every_stream(cpu, kind, ending):
    stream, other, producer = cpu.stream(), cpu.stream(), kind(matrix())
    lease, target = stream.borrow(producer), other.empty((3, 4), "f4")
    with Latch(other) as latch:
        other.copy(target, lease)
        if ending == "close":
            assert not lease.close().done
        del lease
        stream.synchronize()
        assert producer.released == 0
        latch.release()
    cpu.synchronize()
    assert producer.released == 1
    cpu.close()
    gc.collect()
    assert producer.released == 1


def test_a_dropped_producer_lives_while_a_slice_does(cpu):
    stream, values = cpu.stream(), matrix()
    alive = weakref.ref(values)
    rows = stream.borrow(values)[1:]
    del values
    cpu.synchronize()
    assert alive() is not None
    assert stream.download(rows)[0, 0] == 4
    del rows
    cpu.synchronize()
    assert alive() is None


def test_closing_the_device_releases_open_leases(cpu):
    producer = Counted(matrix())
    lease = cpu.stream().borrow(producer)
    cpu.close()
    assert producer.released == 1
    assert lease.close().done
    assert producer.released == 1


def test_closing_returns_one_event_that_covers_every_reader(cpu):
    home, first, second = cpu.stream(), cpu.stream(), cpu.stream()
    lease = home.borrow(matrix())
    home.close()
    with Latch(first) as one, Latch(second) as two:
        reads = [s.copy(s.empty((3, 4), "f4"), lease) for s in (first, second)]
        closed = lease.close()
        assert lease.close() is closed
        one.release()
        reads[0].wait()
        assert not closed.done
        two.release()
        closed.wait()
        assert reads[1].done


@pytest.mark.parametrize("last", [0, 1])
def test_the_closing_event_waits_for_whichever_reader_is_last(cpu, last):
    lease, readers = cpu.stream().borrow(matrix()), [cpu.stream(), cpu.stream()]
    with Latch(readers[last]) as latch, Latch(readers[1 - last]) as other:
        for reader in readers:
            reader.copy(reader.empty((3, 4), "f4"), lease)
        closed = lease.close()
        other.release()
        blocked_by(latch, closed.wait)


def test_threads_that_close_together_get_the_same_event(cpu):
    producer, events = Tensor(matrix()), []
    lease = cpu.stream().borrow(producer)
    threads = [threading.Thread(target=lambda: events.append(lease.close())) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(events) == 8
    assert all(event is events[0] for event in events)
    assert producer.released == 1


def test_a_closed_lease_and_its_slices_refuse_all_use(cpu):
    stream = cpu.stream()
    lease = stream.borrow(matrix())
    views = [lease, lease[1:], lease.reshape(12), stream.borrow(lease)]
    lease.close()
    for view in views:
        for use in (stream.download, stream.borrow, np.from_dlpack, lambda array: array[:1]):
            with pytest.raises(ferrule.ClosedError):
                use(view)


def test_a_lease_cannot_end_under_foreign_work_on_it(cpu):
    stream, producer = cpu.stream(), Tensor(matrix())
    lease = stream.borrow(producer)
    with stream.external(reads=lease[1:]), pytest.raises(ferrule.OwnershipError, match="external"):
        lease.close()
    assert producer.released == 0
    lease.close().wait()
    assert producer.released == 1


def test_a_view_of_our_own_array_leaves_it_open(stream):
    array = stream.upload(matrix())
    view = stream.borrow(array, shape=12)
    assert address_of(stream, view) == address_of(stream, array)
    view.close().wait()
    assert stream.download(array).shape == (3, 4)


def test_another_devices_array_is_refused(cpu):
    with ferrule.Device("cpu") as other, pytest.raises(ferrule.OwnershipError):
        cpu.stream().borrow(other.stream().upload(matrix()))


def test_a_borrow_that_bridges_two_leases_waits_for_both(cpu):
    streams, values = [cpu.stream() for _ in range(3)], np.zeros(8, "f4")
    ones, seen = streams[2].upload(np.ones(4, "f4")), streams[2].empty(4, "f4")
    cpu.synchronize()
    with Latch(streams[0]) as one, Latch(streams[1]) as two:
        first = streams[0].copy(streams[0].borrow(values[:4]), ones)
        streams[1].copy(streams[1].borrow(values[4:]), ones)
        read = streams[2].copy(seen, streams[2].borrow(values[2:6]))
        one.release()
        first.wait()
        assert not read.done
        two.release()
    assert streams[2].download(seen).tolist() == [1, 1, 1, 1]


def test_disjoint_borrows_and_readers_do_not_wait_for_each_other(cpu):
    held, free, values = cpu.stream(), cpu.stream(), np.zeros(8, "f4")
    with Latch(held) as latch:
        read = held.copy(held.empty(4, "f4"), held.borrow(values[:4]))
        free.download(free.borrow(values[:4]))
        free.copy(free.borrow(values[4:]), np.ones(4, "f4")).wait()
        assert not read.done
        latch.release()


def test_a_reimport_of_our_export_shares_its_history(stream):
    other, array = stream.sibling(), stream.zeros(4, "f4")
    ones, seen = stream.upload(np.ones(4, "f4")), other.empty(4, "f4")
    lease = other.borrow(OnlyDLPack(array))
    stream.device.synchronize()
    with Latch(stream) as latch:
        stream.copy(array, ones)
        assert not other.copy(seen, lease).done
        latch.release()
    assert other.download(seen).tolist() == [1, 1, 1, 1]


STEP = st.tuples(st.integers(0, 2), st.integers(0, 15), st.integers(1, 6), st.integers(0, 3))


@settings(max_examples=150)
@given(st.lists(STEP, max_size=20))
def test_overlapping_borrows_take_effect_in_the_order_called(steps):
    values, model, reads, kept = np.zeros(16, "i4"), np.zeros(16, "i4"), [], []
    with ferrule.Device(Simulator(), streams=3) as device:
        for number, (which, start, length, action) in enumerate(steps, 1):
            stream, part = device.streams[which], slice(start, start + length)
            lease = stream.borrow(values[part])
            if action & 1:
                stream.copy(lease, stream.upload(np.full(lease.shape, number, "i4")))
                model[part] = number
            else:
                reads.append((stream.upload(lease), model[part].tolist()))
            if action & 2:
                kept.append(lease)
        for array, expected in reads:
            assert device.streams[0].download(array).tolist() == expected
    assert values.tolist() == model.tolist()


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"version": (2, 0)}, {}, r"found DLPack version 2\.0, expected 1"),
        ({"flags": 2}, {}, "made a copy"),
        ({"dtype": (5, 64, 1)}, {}, "found elements of complex.*expected 8- to 64-bit"),
        ({"dtype": (2, 32, 4)}, {}, "4 lanes"),
        ({"data": 0}, {}, "null pointer, expected a buffer"),
        ({"byte_offset": 2}, {}, "misaligned pointer.*multiple of 4"),
        ({"shape": (3, -4)}, {}, "negative"),
        ({"shape": (1,) * 33}, {}, "33 dimensions"),
        ({"shape": (9, 1), "strides": (2**61, 1)}, {}, "address space"),
        ({}, {"dtype": "float64"}, "found float32 elements, expected dtype=float64"),
        ({}, {"shape": (5, 3)}, r"found 12 elements, expected 15"),
        ({}, {"shape": (3, 4), "strides": (20, 4)}, "bytes 0 to 56.*length of 48"),
        ({}, {"shape": (3,), "strides": (-4,)}, "bytes -8 to 4"),
        ({}, {"shape": (3,), "strides": (6,)}, "multiples of 4"),
        ({"shape": (4, 3), "strides": (1, 4)}, {"shape": 12}, "expected contiguous"),
    ],
)
def test_a_refusal_says_why_and_releases_what_it_took(cpu, fields, options, message):
    producer = Tensor(matrix(), **fields)
    with pytest.raises(ferrule.InputError, match=message):
        cpu.stream().borrow(producer, **options)
    assert producer.released == 1
    cpu.close()
    gc.collect()
    assert producer.released == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([1.0, 2.0], "borrow this list.*stream.upload"),
        (np.zeros(3, ">f4"), "byte order"),
        (np.zeros(3, bool), "type bool"),
        (np.ma.masked_array([1.0, 2.0], [0, 1]), "masked"),
        (np.zeros(9, "u1")[1:].view("f4"), "misaligned pointer"),
        (np.zeros(3, "f4,u1")["f0"], "misaligned strides"),
        (Tensor(matrix(), device=(2, 1)), r"found memory of cuda:1, expected host.*'cuda:1'"),
        (Tensor(matrix(), device=(10, 0)), "device type 10"),
        (Interface({"version": 3, "data": (256, False), "shape": (1,), "typestr": "<f4"}), "CUDA"),
    ],
)
def test_what_the_cpu_cannot_borrow(cpu, source, message):
    with pytest.raises(ferrule.InputError, match=message):
        cpu.stream().borrow(source)


def test_what_a_gpu_cannot_borrow(gpu):
    for source, message in [
        (matrix(), "found host memory, expected memory of cuda:0; copy it with stream.upload"),
        (Tensor(matrix()), "found host memory"),
        (Tensor(matrix(), device=(2, 1)), "found memory of cuda:1, expected memory of cuda:0"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            gpu.stream().borrow(source)


def test_card_of_reads_what_the_producer_says():
    assert card_of(Tensor(matrix(), device=(2, 3))) == 3
    assert [card_of(source) for source in (Tensor(matrix()), matrix(), "a.parquet")] == [None] * 3


def test_a_lazily_negated_tensor_never_gives_the_wrong_sign(cpu):
    torch = pytest.importorskip("torch")
    negated = torch.tensor([[1 + 2j]]).conj().imag
    with pytest.raises(ferrule.InputError, match="resolve_neg"):
        cpu.stream().borrow(negated)
    with pytest.raises(ferrule.InputError, match="resolve_neg"):
        ferrule.knn(negated, device=cpu)
