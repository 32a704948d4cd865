"""The CUDA array interface, against a producer and a consumer made of bare driver calls."""

import weakref

import numpy as np
import pytest

import ferrule
from ferrule.protocols import cuda_array
from tests.runtime.interop.card import address_of, latched
from tests.runtime.interop.producers import Interface

PLAIN = {"version": 3, "data": (256, False), "shape": (4,), "typestr": "<f4"}
ONES = np.ones(4, "f4")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "version 4"),
        ({"mask": object()}, "mask of nulls"),
        ({"stream": 0}, "found stream 0"),
        ({"strides": (4, 4)}, "one for each length"),
        ({"typestr": "<c8"}, "complex64"),
        ({"typestr": ">f4"}, "byte order"),
        ({"shape": None}, "malformed"),
        ({"data": 256}, "malformed"),
    ],
)
def test_a_bad_interface_is_refused(changes, message):
    with pytest.raises(ferrule.InputError, match=message):
        cuda_array.describe({**PLAIN, **changes})


def test_strides_and_the_read_only_flag_are_kept(gpu, card):
    stream, address = gpu.stream(), card.put(np.arange(6, dtype="f4"))
    lease = stream.borrow(Interface(PLAIN, data=(address, True), shape=(3, 2), strides=(4, 12)))
    assert lease.readonly
    assert address_of(stream, lease) == address
    assert stream.download(lease).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert stream.borrow(Interface(PLAIN, data=(0, False), shape=(0, 2))).shape == (0, 2)


def test_a_pointer_to_host_memory_is_refused(gpu):
    stream, pinned = gpu.stream(), gpu.pinned(4, "f4")
    for address in (ONES.ctypes.data, address_of(stream, pinned)):
        with pytest.raises(ferrule.InputError, match="found host memory"):
            stream.borrow(Interface(PLAIN, data=(address, False)))


def test_every_stream_waits_for_the_stream_that_is_named(gpu, card):
    stream, other, theirs = gpu.stream(), gpu.stream(), card.stream()
    address, ones, seen = card.put(0 * ONES), card.put(ONES), other.empty(4, "f4")
    with gpu.wrap_stream(theirs) as wrapped, latched(wrapped):
        card.copy(address, ones, 16, theirs)
        lease = stream.borrow(Interface(PLAIN, data=(address, False), stream=theirs))
        assert not other.copy(seen, lease).done
    assert other.download(seen).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_the_stream_that_is_named_waits_for_the_end_of_the_lease(gpu, card, ending):
    stream, theirs = gpu.stream(), card.stream()
    address, zeros, seen = card.put(ONES), card.put(0 * ONES), stream.empty(4, "f4")
    producer = Interface(PLAIN, data=(address, False), stream=theirs)
    alive, lease = weakref.ref(producer), stream.borrow(producer)
    del producer
    with latched(stream):
        stream.copy(seen, lease)
        if ending == "close":
            lease.close()
        else:
            del lease
            stream.record()  # A dropped lease ends at the next call.
        card.copy(address, zeros, 16, theirs)
        assert alive() is not None
    assert stream.download(seen).tolist() == [1, 1, 1, 1]
    assert card.get(address, 4, "f4").tolist() == [0, 0, 0, 0]
    gpu.synchronize()
    assert alive() is None


def test_closing_a_lease_that_is_still_exported_holds_the_producers_stream(gpu, card):
    stream, theirs = gpu.stream(), card.stream()
    address, zeros, seen = card.put(ONES), card.put(0 * ONES), stream.empty(4, "f4")
    lease = stream.borrow(Interface(PLAIN, data=(address, False), stream=theirs))
    capsule = lease.__dlpack__(stream=-1)
    with latched(stream):
        stream.copy(seen, lease)
        lease.close()
        card.copy(address, zeros, 16, theirs)
    assert stream.download(seen).tolist() == [1, 1, 1, 1]
    del capsule


def test_a_producer_is_not_released_under_the_kernels_of_its_leases_consumer(gpu, card):
    stream, theirs, states = gpu.stream(), card.stream(), []
    producer = Interface(PLAIN, data=(card.put(ONES), False))
    weakref.finalize(producer, lambda: states.append(int(card.driver.cuStreamQuery(theirs)[0])))
    capsule = stream.borrow(producer).__dlpack__(stream=theirs)
    del producer
    with gpu.wrap_stream(theirs) as wrapped, latched(wrapped, 0.2):
        del capsule
        stream.synchronize()
    assert states == [0]  # Released once, when the consumer's stream was idle.


def test_an_export_names_a_stream_that_is_behind_our_work(gpu, card):
    stream, seen = gpu.stream(), card.put(0 * ONES)
    array, ones = stream.zeros(4, "f4"), stream.upload(ONES)
    with latched(stream):
        stream.copy(array, ones)
        interface = array.__cuda_array_interface__
        card.copy(seen, interface["data"][0], 16, interface["stream"])
    assert card.get(seen, 4, "f4").tolist() == [1, 1, 1, 1]
    assert interface == {**PLAIN, "data": interface["data"], "strides": None, "stream": 1}
    stream.synchronize()
    assert array.__cuda_array_interface__["stream"] is None


def test_exported_memory_lives_until_the_array_is_dropped(gpu, card):
    array = gpu.stream().upload(ONES)
    address = array.__cuda_array_interface__["data"][0]
    array.close()
    gpu.synchronize()
    assert gpu.pool.used == 16
    assert card.get(address, 4, "f4").tolist() == [1, 1, 1, 1]
    del array
    gpu.synchronize()
    assert gpu.pool.used == 0


def test_what_has_no_cuda_array_interface(gpu, cpu):
    arrays = [cpu.stream().zeros(1, "f4"), gpu.pinned(1, "f4"), gpu.stream().zeros(1, "bfloat16")]
    assert not any(hasattr(array, "__cuda_array_interface__") for array in arrays)
