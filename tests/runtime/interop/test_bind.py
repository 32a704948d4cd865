"""Library handles that are tied to a stream."""

import threading

import pytest

import ferrule
from ferrule.testing import Latch


class Library:
    def __init__(self):
        self.made, self.destroyed = [], []

    def create(self, stream):
        self.made.append(object())
        return self.made[-1]

    def bind(self, stream):
        return stream.bind(self.create, close=self.destroyed.append)


def test_a_handle_is_made_lazily_and_once_per_stream(stream):
    library, other = Library(), stream.sibling()
    binding = library.bind(stream)
    assert library.made == []
    with binding.use(stream) as first:
        assert library.made == [first]
    with stream.external() as scope, library.bind(stream).use(scope) as again:
        assert again is first
    with library.bind(other).use(other) as second:
        assert library.made == [first, second]


def test_another_stream_or_device_is_refused(cpu):
    library, stream = Library(), cpu.stream()
    binding = library.bind(stream)
    with ferrule.Device("cpu") as foreign, cpu.stream().external() as scope:
        for wrong in (cpu.stream(), foreign.stream(), scope):
            with pytest.raises(ferrule.OwnershipError, match="bound to"), binding.use(wrong):
                pass
    assert library.made == []


def test_a_failed_creation_leaves_nothing(cpu):
    stream, destroyed, outcomes = cpu.stream(), [], [0, 1]
    binding = stream.bind(lambda _: 1 // outcomes.pop(0), close=destroyed.append)
    with pytest.raises(ZeroDivisionError), binding.use(stream):
        pass
    with binding.use(stream) as handle:
        assert handle == 1
    stream.close()
    assert destroyed == [1]


def test_use_is_serialised(cpu):
    stream, order = cpu.stream(), []
    binding = Library().bind(stream)

    def second_user():
        with binding.use(stream):
            order.append("second")

    thread = threading.Thread(target=second_user)
    with binding.use(stream):
        thread.start()
        thread.join(0.05)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]


@pytest.mark.parametrize("ending", ["close", "drop", "close the device"])
def test_the_handle_is_destroyed_once_after_the_stream_has_drained(cpu, ending):
    stream, seen = cpu.stream(), []
    gate, finished = threading.Event(), threading.Event()
    work = ferrule.Kernel(None, "work", signature="", cpu=lambda: (gate.wait(10), finished.set()))
    binding = stream.bind(lambda _: "handle", close=lambda _: seen.append(finished.is_set()))
    with binding.use(stream):
        stream.launch(work, 1, 1)
    threading.Timer(0.05, gate.set).start()
    if ending == "drop":
        del stream
        cpu.synchronize()
    else:
        (stream if ending == "close" else cpu).close()
        with pytest.raises(ferrule.ClosedError), binding.use(stream):
            pass
    assert seen == [True]
    cpu.close()
    assert seen == [True]


def test_a_handle_in_use_survives_the_closing_of_its_stream(cpu):
    library, stream = Library(), cpu.stream()
    with library.bind(stream).use(stream) as handle:
        stream.close()
        assert library.destroyed == []
    assert library.destroyed == [handle]


def test_binding_and_use_do_not_wait_for_the_stream(stream):
    with Latch(stream) as latch, Library().bind(stream).use(stream):
        assert not stream.record().done
        latch.release()


def test_the_device_is_selected_for_creation_use_and_destruction(gpu, card):
    stream, seen = gpu.stream(), []

    def note(_=None):
        seen.append(int(card.call("cuCtxGetCurrent")))

    def in_a_new_thread():
        with stream.bind(lambda _: note() or "handle", close=note).use(stream):
            note()
        stream.close()
        note()

    thread = threading.Thread(target=in_a_new_thread)
    thread.start()
    thread.join()
    assert seen == [int(card.call("cuCtxGetCurrent"))] * 3 + [0]


def test_a_stream_closed_during_a_use_is_drained_again_before_the_handle_goes():
    order = []
    with ferrule.Device("cpu") as device:
        stream = device.stream()
        scheduler, drain = device._scheduler, device._scheduler.drain
        binding = stream.bind(lambda _: "handle", close=lambda _: order.append("destroy"))
        with binding.use(stream):
            stream.close()
            scheduler.drain = lambda timeline: order.append("drain") or drain(timeline)
        assert order == ["drain", "destroy"]


def test_a_factory_that_returns_none_is_refused_and_leaves_nothing(stream):
    handles, closed = [None, 0], []
    binding = stream.bind(lambda _: handles.pop(0), close=closed.append)
    with pytest.raises(ferrule.InputError, match="returned None"), binding.use(stream):
        pass
    with binding.use(stream) as handle:
        assert handle == 0
    stream.close()
    assert closed == [0]
