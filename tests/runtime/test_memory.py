"""Arrays, copies and the pool."""

import copy
import threading
import time

import ml_dtypes
import numpy as np
import pytest

from ferrule import Budget, ClosedError, Device, InputError, OutOfMemoryError
from ferrule.runtime import parse_bytes, staging
from ferrule.runtime.stream import state_of
from ferrule.testing import Latch, Simulator
from tests.runtime.helpers import blocked_by
from tests.runtime.kernels import add, fill, full, values

MIB = 2**20
TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
TYPES += [np.intp, np.uintp, np.longlong, ml_dtypes.bfloat16]


def test_every_element_type_makes_the_round_trip(stream):
    for dtype in TYPES:
        source = np.arange(12).astype(dtype).reshape(3, 4)
        array = stream.upload(source)
        assert (array.shape, array.dtype, array.size) == ((3, 4), source.dtype, 12)
        assert (array.nbytes, array.strides, len(array)) == (source.nbytes, source.strides, 3)
        result = stream.download(array)
        assert (result.dtype, result.tobytes()) == (source.dtype, source.tobytes())
        assert not stream.download(stream.zeros((3, 4), dtype)).view(np.uint8).any()


def test_other_element_types_are_refused(stream):
    for dtype in (bool, complex, object, "U3", ">f4", np.longdouble, "M8[s]", None, "x", [1]):
        with pytest.raises(InputError, match="not a supported element type.*bfloat16"):
            stream.empty(1, dtype)


def test_bad_sizes_are_refused_with_count_and_element_size(stream):
    with pytest.raises(InputError, match="-3 elements of 4 bytes"):
        stream.empty(-3, "float32")
    with pytest.raises(InputError, match="negative"):
        stream.zeros((-2, -2), "float32")
    with pytest.raises(InputError, match=f"{2**62} elements of 8 bytes.*overflows"):
        stream.empty((2**31, 2**31), "float64")
    for shape in (2.5, "3", None, (1, None)):
        with pytest.raises(InputError, match="shape"):
            stream.empty(shape, "int8")


def test_an_empty_array_is_legal_and_allocates_nothing(device, stream):
    x, y = stream.zeros((0, 3), "int32"), stream.upload(np.empty((0, 3), np.int32))
    add(stream, x, y)
    stream.copy(x, y).wait()
    assert stream.download(y[:5]).shape == device.pinned((0, 3), "int8").read().shape == (0, 3)
    assert device.pool.used == 0


def test_out_of_memory_names_the_bytes_and_leaves_the_device_usable(device, stream):
    x = full(stream, 1)
    with pytest.raises(OutOfMemoryError, match=f"{2**50:,} bytes") as refusal:
        stream.empty(2**50, "uint8")
    assert isinstance(refusal.value, MemoryError)
    assert values(stream, x) == values(stream, full(stream, 1)) == {1}
    assert 0 < device.free_memory() <= device.limits.total_memory


def test_running_out_first_finishes_pending_frees():
    with Simulator(memory=1000) as simulator, Device(simulator, streams=2) as device:
        first, second = device.streams
        x, y, z = full(first, 1, 200), full(first, 0), full(second, 0)
        with Latch(first) as latch:
            add(first, x[:8], y)
            add(second, x[:8], z)
            del x
            x = blocked_by(latch, lambda: full(first, 2, 210))
        with pytest.raises(OutOfMemoryError, match="400 bytes"):
            first.empty(100, "int32")
        assert (values(first, x), values(first, y)) == ({2}, {1})


def test_the_pool_reports_without_waiting_and_trims(device, stream):
    pool = device.pool
    with Latch(stream):
        small, large = stream.empty(1000, "uint8"), stream.empty(64 * MIB, "uint8")
        assert pool.reserved >= pool.used == 64 * MIB + 1000
    del small, large
    stream.synchronize()
    assert pool.used == 0
    kept = pool.reserved
    assert kept >= (1000 if device.name != "simulator" and device.kind == "cpu" else 64 * MIB)
    pool.trim(keep=kept)
    assert pool.reserved == kept
    pool.trim()
    assert pool.reserved == 0


def test_cached_blocks_stay_unless_they_would_raise_the_peak(device, stream):
    heap = state_of(stream).heap
    heap.cache_limit = 2**30

    def cached():
        stream.synchronize()
        return sorted(size for (_, size), blocks in heap.cache.items() if blocks and size >= 1000)

    with pytest.raises(OutOfMemoryError):
        stream.empty(2**50, "uint8")  # what is refused sets no peak
    arrays = [stream.empty(size, "uint8") for size in (1000, 20 * MIB, 40 * MIB)]
    del arrays
    with stream.empty(10 * MIB, "uint8"):
        assert cached() == [1000, 20 * MIB, 40 * MIB]
        with stream.empty(11 * MIB, "uint8"):
            assert cached() == [1000, 20 * MIB]


@pytest.mark.parametrize(("budget", "kept"), [(None, 20 * MIB), ("1GiB", 0)])
def test_without_a_budget_cached_blocks_may_add_a_quarter_to_the_peak(device, budget, kept):
    stream = device.stream(budget=budget and Budget(budget))
    heap = state_of(stream).heap
    heap.cache_limit = 2**30
    arrays = [stream.empty(size * MIB, "uint8") for size in (20, 30)]
    del arrays
    with stream.empty(100 * MIB, "uint8"):
        assert heap.cached == kept


def test_the_cache_keeps_few_sizes(device, stream):
    for size in range(1, 2000):
        stream.empty(size, "uint8").close()
    assert len(state_of(stream).heap.cache) < 300


def test_memory_beyond_the_release_threshold_goes_back(device, stream):
    device.pool.release_threshold = "0B"
    assert device.pool.release_threshold == 0
    for nbytes in (1000, 64 * MIB):
        stream.zeros(nbytes, "uint8").close()
    device.synchronize()
    assert device.pool.reserved == 0


def test_small_blocks_of_ever_new_sizes_do_not_pile_up(simulated, simulator):
    stream = simulated.stream()
    for extra in range(100):
        stream.empty(MIB - extra, "uint8")
    assert simulator.live()["device"] <= 35


def test_memory_is_freed_after_its_last_handle_and_last_work(device, streams):
    first, second, _ = streams
    x = full(first, 1)
    y, part = full(first, 0, 4), x.reshape(2, 4)[1:]
    x.close()
    x.close()
    assert device.pool.used == 48
    with Latch(first), Latch(second):
        fill(first, part, 2)
        add(second, part, y.reshape(1, 4))
        part.close()
        assert device.pool.used == 48
    second.synchronize()
    assert device.pool.used == 16
    for use in (lambda: x[:1], lambda: x.reshape(8), lambda: fill(first, x, 1), x.__enter__):
        with pytest.raises(ClosedError):
            use()


def test_slices_and_reshapes_follow_numpy(stream):
    source = np.arange(24, dtype=np.int32).reshape(6, 4)
    array = stream.upload(source)
    for rows in (np.s_[1:3], np.s_[-2:], np.s_[:100], np.s_[4:2], np.s_[6:]):
        np.testing.assert_array_equal(stream.download(array[rows]), source[rows], strict=True)
    for shape in ((24,), (-1, 3), ((2, 3, 4),), ([4, -1],)):
        np.testing.assert_array_equal(
            stream.download(array.reshape(*shape)), source.reshape(*shape)
        )
    for rows in (1, np.s_[::2], np.s_[:, 1:], [0, 1]):
        with pytest.raises(InputError, match="run of rows"):
            array[rows]
    for shape in ((5, 5), (-1, 5), (-1, -1), (-4, -6), (0, -1)):
        with pytest.raises(InputError, match="24 elements"):
            array.reshape(shape)


def test_an_array_is_never_copied_by_accident(stream):
    for use in (np.asarray, copy.copy):
        with pytest.raises(InputError, match="download"):
            use(full(stream, 1))


def test_copies_check_type_and_length_and_name_both_sides(stream):
    x = full(stream, 1)
    for other in (np.ones(8, np.float32), np.ones(7, np.int32)):
        for side in (other, stream.upload(other)):
            for pair in ((x, side), (side, x)):
                with pytest.raises(InputError) as refusal:
                    stream.copy(*pair)
                assert "int32[8]" in str(refusal.value)
                assert f"{other.dtype}[{other.size}]" in str(refusal.value)
    with pytest.raises(InputError, match="One side must"):
        stream.copy(np.ones(1), np.ones(1))
    with pytest.raises(InputError, match="read-only"):
        stream.copy(np.broadcast_to(np.int32(0), 8), x)
    with pytest.raises(InputError, match="mask"):
        stream.upload(np.ma.masked_equal([1, 2], 2))


def test_any_numpy_layout_can_be_either_side_of_a_copy(stream):
    base = np.arange(24, dtype=np.int32).reshape(4, 6)
    for source in (base.T, base[::-1, ::2], base.astype(">i4"), base[1, 1], base[:1, :1]):
        np.testing.assert_array_equal(stream.download(stream.upload(source)), source)
    target = np.zeros((6, 8), np.int32)
    stream.copy(target[:, ::2].T, stream.upload(base))
    np.testing.assert_array_equal(target[:, ::2].T, base)
    assert not target[:, 1::2].any()


@pytest.mark.parametrize("shift", [-3, 0, 3])
def test_a_copy_may_overlap_itself(stream, shift):
    expected = np.arange(5000, dtype=np.int32)
    array = stream.upload(expected)
    stream.copy(array[5 + shift : 4990 + shift], array[5:4990])
    expected[5 + shift : 4990 + shift] = expected[5:4990].copy()
    np.testing.assert_array_equal(stream.download(array), expected)


@pytest.mark.parametrize("nbytes", [2**16, 2**16 + 1, 4 * MIB, 21 * MIB + 3])
def test_large_transfers_arrive_whole(streams, nbytes):
    source = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    assert np.array_equal(streams[1].download(streams[0].upload(source)), source)


def test_an_upload_larger_than_the_ring_waits_for_its_buffers(open_device, monkeypatch):
    monkeypatch.setattr(staging, "RINGS", {64: 2})
    stream = open_device().stream()
    source = np.arange(1000, dtype=np.int32)
    with Latch(stream) as latch:
        array = blocked_by(latch, lambda: stream.upload(source))
    np.testing.assert_array_equal(stream.download(array), source)


def test_a_held_stream_does_not_starve_anothers_transfers(simulated, monkeypatch):
    monkeypatch.setitem(staging.RINGS, 2**16, 2)
    held, free = simulated.stream(), simulated.stream()
    with Latch(held):
        pending = [held.upload(np.full(4, value)) for value in (1, 2)]
        assert values(free, free.upload(np.full(4, 3))) == {3}
    assert [values(free, array) for array in pending] == [{1}, {2}]


def test_a_download_returns_only_when_its_slowest_thread_has_finished(simulated, monkeypatch):
    stream, scheduler = simulated.stream(), simulated._scheduler
    source = np.arange(5 * MIB // 4, dtype=np.int32)  # Two chunks.
    array = stream.upload(source)
    caller, wait, both = threading.current_thread(), scheduler.wait, threading.Barrier(2)

    def wait_unevenly(event):
        wait(event)
        both.wait(10)
        time.sleep(0 if threading.current_thread() is caller else 0.05)

    monkeypatch.setattr(staging, "usable_cores", lambda: 2)
    monkeypatch.setattr(scheduler, "wait", wait_unevenly)
    target = np.zeros_like(source)
    stream.copy(target, array)
    assert np.array_equal(target, source)


def test_a_staging_buffer_is_reused_as_soon_as_its_upload_is_done(simulated, simulator):
    stream = simulated.stream()
    x = full(stream, 0)
    for value in range(20):
        stream.copy(x, np.full(8, value, np.int32))
        simulator.synchronize_context()  # The work finishes without the runtime's knowledge.
    assert (simulator.live()["pinned"], values(stream, x)) == (1, {19})


def test_sizes_are_read_as_people_write_them():
    sizes = {"4GiB": 2**32, "1.5 GB": 1_500_000_000, "512m": 2**29, "10": 10, 7: 7, 1e3: 1000}
    assert {size: parse_bytes(size) for size in sizes} == sizes
    for size in ("", "GiB", "-1", "4 GiBs", -1, 1.5, True, None, float("inf")):
        with pytest.raises(InputError, match="not a size"):
            parse_bytes(size)
