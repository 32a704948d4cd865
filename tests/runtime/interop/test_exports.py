"""Lending arrays through DLPack and Arrow."""

import gc
import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pyarrow as pa
import pytest

import ferrule
from ferrule.testing import Latch
from tests.runtime.interop.card import address_of, latched
from tests.runtime.interop.producers import (
    OnlyDLPack,
    Tensor,
    read_device_array,
    read_dlpack,
    read_sync_event,
)

MATRIX = np.arange(12, dtype="f4").reshape(4, 3)


def test_a_capsule_describes_the_array(stream):
    rows = stream.zeros((4, 3), "bfloat16")[1:]
    device = (2, 0) if stream.device.kind == "cuda" else (1, 0)
    assert rows.__dlpack_device__() == device
    assert read_dlpack(rows.__dlpack__(max_version=(1, 0), dl_device=device, copy=False)) == {
        "major": 1,
        "flags": 0,
        "data": address_of(stream, rows),
        "device": device,
        "dtype": (4, 16, 1),
        "shape": (3, 3),
    }
    assert '"dltensor"' in repr(rows.__dlpack__())
    assert '"dltensor"' in repr(rows.__dlpack__(max_version=(0, 8)))
    assert read_dlpack(rows[:0].__dlpack__(max_version=(2, 0)))["data"] == 0


@pytest.mark.parametrize("consume", [np.from_dlpack, lambda a: pa.array(a).flatten().to_numpy()])
def test_a_host_consumer_gets_finished_values(cpu, consume):
    stream, seen = cpu.stream(), []
    array, source = stream.zeros((4, 3), "f4"), stream.upload(MATRIX)
    with Latch(stream) as latch:
        stream.copy(array, source)
        consumer = threading.Thread(target=lambda: seen.append(consume(array).copy()))
        consumer.start()
        consumer.join(0.05)
        latch.release()
    consumer.join()
    assert seen[0].ravel().tolist() == list(range(12))


@pytest.mark.parametrize("named", [None, 1, 2, "own"])
def test_the_consumers_stream_waits_for_our_work(gpu, card, named):
    stream, seen = gpu.stream(), card.put(0 * MATRIX)
    named = card.stream() if named == "own" else named
    array, source = stream.zeros((4, 3), "f4"), stream.upload(MATRIX)
    with latched(stream):
        written = stream.copy(array, source)
        capsule = array.__dlpack__(stream=named, max_version=(1, 0))
        card.copy(seen, read_dlpack(capsule)["data"], 48, named or 1)
        assert not written.done
    np.testing.assert_array_equal(card.get(seen, (4, 3), "f4"), MATRIX)


def test_stream_minus_one_waits_for_nothing(stream):
    with Latch(stream) as latch:
        array = stream.zeros(4, "f4")
        array.__dlpack__(stream=-1)
        assert not stream.record().done
        latch.release()


@pytest.mark.parametrize("named", [0, -2])
def test_meaningless_streams_are_refused(stream, named):
    with pytest.raises(ferrule.InputError, match="stream"):
        stream.zeros(4, "f4").__dlpack__(stream=named)


@pytest.mark.parametrize(
    ("shape", "strides"), [((4, 3), (12, 4)), ((3, 4), (4, 12)), ((2, 2, 3), (12, 24, 4))]
)
def test_a_copy_is_independent_and_says_so(stream, shape, strides):
    array = stream.upload(MATRIX)
    view = stream.borrow(array, shape=shape, strides=strides)
    fields = read_dlpack(view.__dlpack__(max_version=(1, 0), copy=True))
    assert fields["flags"] == 2
    assert fields["data"] != address_of(stream, array)
    wrapper = OnlyDLPack(view)
    wrapper.__dlpack__ = lambda stream: view.__dlpack__(stream=stream, copy=True)
    copies = [stream.borrow(wrapper), np.from_dlpack(view, device="cpu", copy=True)]
    stream.copy(array, 0 * MATRIX)
    expected = np.ndarray(shape, "f4", MATRIX, 0, strides)
    np.testing.assert_array_equal(stream.download(copies[0]), expected)
    np.testing.assert_array_equal(copies[1], expected)


def test_a_device_that_cannot_be_served_is_a_buffer_error(stream):
    array = stream.zeros(4, "f4")
    with pytest.raises(BufferError, match="cuda:7"):
        array.__dlpack__(dl_device=(2, 7))
    if stream.device.kind == "cuda":
        with pytest.raises(BufferError, match="copy=False"):
            array.__dlpack__(dl_device=(1, 0), copy=False)


def test_pinned_memory_is_exported_as_the_hosts(stream):
    pinned = stream.device.pinned((4, 3), "f4")
    stream.copy(pinned, stream.upload(MATRIX))
    np.testing.assert_array_equal(np.from_dlpack(pinned), MATRIX)


def test_the_read_only_flag_is_never_lost(cpu):
    lease = cpu.stream().borrow(Tensor(MATRIX, flags=1))
    assert not np.from_dlpack(lease).flags.writeable
    assert np.from_dlpack(lease, copy=True).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        lease.__dlpack__()


@pytest.mark.parametrize("export", ["__dlpack__", "__arrow_c_device_array__"])
def test_memory_lives_until_the_consumer_lets_go(stream, export):
    device, array = stream.device, stream.upload(MATRIX)
    capsules = getattr(array, export)()
    array.close()
    device.synchronize()
    assert device.pool.used == 48
    holder = [capsules]
    del capsules
    thread = threading.Thread(target=holder.clear)
    thread.start()
    thread.join()
    device.synchronize()
    assert device.pool.used == 0


def test_an_export_outlives_its_lease_and_its_device(cpu):
    stream, producer = cpu.stream(), Tensor(MATRIX.copy())
    lease = stream.borrow(producer)
    views = [np.from_dlpack(lease), np.from_dlpack(stream.upload(MATRIX))]
    lease.close()
    cpu.close()
    assert producer.released == 0
    np.testing.assert_array_equal(views, [MATRIX, MATRIX])
    views.clear()
    assert producer.released == 1


def test_released_memory_is_not_reused_under_the_consumers_kernels(gpu, card):
    stream, theirs, seen = gpu.stream(), card.stream(), card.put(0 * MATRIX)
    capsule = stream.upload(MATRIX).__dlpack__(stream=theirs, max_version=(1, 0))
    with gpu.wrap_stream(theirs) as wrapped, latched(wrapped):
        card.copy(seen, read_dlpack(capsule)["data"], 48, theirs)
        del capsule
        fresh = [stream.zeros((4, 3), "f4") for _ in range(4)]
    np.testing.assert_array_equal(card.get(seen, (4, 3), "f4"), MATRIX)
    assert not stream.download(fresh[0]).any()


@pytest.mark.parametrize("shape", [(12,), (4, 3), (2, 2, 3), (0, 3)])
def test_pyarrow_and_nanoarrow_read_an_export(cpu, shape):
    stream, values = cpu.stream(), np.resize(MATRIX, shape)
    array = stream.upload(values)
    column = pa.array(array)
    column.validate(full=True)
    assert column.to_pylist() == values.tolist()
    assert not values.size or column.buffers()[-1].address == address_of(stream, array)
    nanoarrow = pytest.importorskip("nanoarrow")
    imported = pytest.importorskip("nanoarrow.device").c_device_array(array)
    assert nanoarrow.Array(imported.array).to_pylist() == values.tolist()


def test_an_arrow_export_carries_the_card_and_an_event(gpu, card):
    stream, theirs, seen = gpu.stream(), card.stream(), card.put(0 * MATRIX)
    array, source = stream.zeros((4, 3), "f4"), stream.upload(MATRIX)
    with latched(stream):
        written = stream.copy(array, source)
        schema, capsule = array.__arrow_c_device_array__()
        device, length, address = read_device_array(capsule)
        card.call("cuStreamWaitEvent", theirs, read_sync_event(capsule), 0)
        card.copy(seen, address, 48, theirs)
        assert not written.done
    assert (device, length, address) == ((2, 0), 12, address_of(stream, array))
    assert pa.DataType._import_from_c_capsule(schema) == pa.list_(pa.float32(), 3)
    np.testing.assert_array_equal(card.get(seen, (4, 3), "f4"), MATRIX)


def test_writes_are_refused_while_an_arrow_export_lives(stream):
    array, source = stream.upload(MATRIX), stream.upload(MATRIX)
    alias = stream.borrow(OnlyDLPack(array))
    capsules = array.__arrow_c_device_array__()
    stream.download(array)  # A read on the writer's stream must not open its fast path.
    for target in (array, array[:], alias):
        with pytest.raises(ferrule.OwnershipError, match="Arrow export"):
            stream.copy(target, source)
        with pytest.raises(ferrule.OwnershipError), stream.external(writes=target):
            pass
    assert read_dlpack(array.__dlpack__(max_version=(1, 0)))["flags"] == 1
    del capsules
    stream.copy(array, 2 * MATRIX)
    np.testing.assert_array_equal(stream.download(alias), 2 * MATRIX)


def test_the_host_cannot_write_an_arrow_export_either(cpu):
    pinned = cpu.pinned(3, "f4")
    column = pa.array(pinned)
    with pytest.raises(ferrule.OwnershipError, match="Arrow export"):
        pinned.write([1, 2, 3])
    with pinned.map() as view:
        assert not view.flags.writeable
    del column
    gc.collect()
    pinned.write([1, 2, 3])


def test_what_arrow_cannot_describe_is_refused(cpu):
    stream = cpu.stream()
    with pytest.raises(ferrule.InputError, match="bfloat16"):
        stream.zeros(1, "bfloat16").__arrow_c_device_array__()
    with pytest.raises(ferrule.InputError, match="contiguous"):
        stream.borrow(MATRIX.T).__arrow_c_device_array__()
    with pytest.raises(NotImplementedError, match="later"):
        stream.zeros(1, "f4").__arrow_c_device_array__(later=1, unset=None)


def test_releases_during_an_exception_and_at_exit_are_quiet(device):
    program = f"""
        import sys, ferrule, numpy, pyarrow
        device = ferrule.Device({device.kind!r})
        stream = device.stream()
        def exports():
            array = stream.zeros(4, "f4")
            return array.__dlpack__(), array.__arrow_c_device_array__(), stream.borrow(array)
        try:
            [exports(), 1 / 0]
        except ZeroDivisionError:
            print("kept")
        numpy.left = pyarrow.left = sys.left = exports()
        if device.kind == "cpu":
            numpy.more = numpy.from_dlpack(stream.zeros(4, "f4")), pyarrow.array(sys.left[2])
            numpy.lease = stream.borrow(pyarrow.array([[1.0]]))
    """
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (0, "kept\n", "")
