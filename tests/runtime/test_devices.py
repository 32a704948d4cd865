"""Opening, owning and closing devices and streams."""

import gc
import os
import sys
import time
import warnings

import numpy as np
import pytest

from ferrule import Budget, ClosedError, Device, InputError, OwnershipError, UnavailableError
from ferrule.driver import discovery
from ferrule.runtime import device as device_module
from ferrule.runtime import diagnose
from ferrule.runtime.array import outlive_device
from ferrule.testing import Latch
from tests.runtime.helpers import blocked_by, in_thread, run_script
from tests.runtime.kernels import add, fill, full, values, warm_up


@pytest.fixture
def gpu_fails_with(monkeypatch):
    def arrange(error):
        def refuse(ordinal):
            raise error

        monkeypatch.delenv("FERRULE_DEVICE", raising=False)
        monkeypatch.setattr(device_module, "open_cuda", refuse)

    return arrange


def test_auto_quietly_keeps_the_reason_when_there_is_no_gpu(gpu_fails_with):
    gpu_fails_with(discovery.NoGpuError("no card"))
    with warnings.catch_warnings(action="error"), Device("auto") as device:
        assert (device.kind, device.fallback_reason) == ("cpu", "no card")
    with pytest.raises(UnavailableError, match="no card"):
        Device("cuda")


def test_auto_warns_when_a_gpu_is_present_but_unusable(gpu_fails_with):
    gpu_fails_with(UnavailableError("old driver"))
    with pytest.warns(RuntimeWarning, match="old driver"), Device("auto") as device:
        assert (device.kind, device.fallback_reason) == ("cpu", "old driver")


def test_auto_is_decided_once(monkeypatch):
    monkeypatch.setenv("FERRULE_DEVICE", "cpu")
    with Device("auto") as device:
        monkeypatch.setenv("FERRULE_DEVICE", "tpu")
        assert values(device.stream(), full(device.stream(), 1)) == {1}
        assert "FERRULE_DEVICE" in device.fallback_reason
    with pytest.raises(InputError, match="FERRULE_DEVICE is 'tpu'"):
        Device("auto")


@pytest.mark.parametrize("spec", ["gpu", "cuda:", "cuda:-1", "", 0, None])
def test_an_unknown_device_is_refused(spec):
    with pytest.raises(InputError, match="'auto', 'cpu', 'cuda' or 'cuda:N'"):
        Device(spec)


def test_diagnose_gives_facts_and_never_raises():
    facts = diagnose("cpu")
    assert facts["kind"] == "cpu"
    assert 0 < facts["free_memory"] <= facts["total_memory"]
    assert facts["cache_folder"] == os.environ["FERRULE_CACHE_DIR"]
    assert (facts["driver"] is None) != (facts["driver_problem"] is None)
    assert diagnose("cuda:99")["device_problem"]


def test_another_owners_objects_are_refused_with_both_named(device, stream, open_device):
    other = open_device()
    theirs = other.stream()
    array, mine = full(theirs, 1), full(stream, 1)
    for use in (
        lambda: stream.download(array),
        lambda: stream.copy(mine, array),
        lambda: stream.copy(array, mine),
        lambda: add(stream, array, mine),
        lambda: fill(stream, array, 1),
        lambda: stream.wait(theirs.record()),
        lambda: stream.external(reads=[array]).__enter__(),
        lambda: stream.record(timed=True).elapsed_ms(theirs.record(timed=True)),
        lambda: device.wrap_stream(theirs),
    ):
        with pytest.raises(OwnershipError) as refusal:
            use()
        assert device._scheduler.label in str(refusal.value)
        assert other._scheduler.label in str(refusal.value)


def test_a_device_keeps_its_streams_and_makes_more(open_device):
    device = open_device(streams=3)
    assert len({*device.streams, device.stream()}) == 4
    device.streams[0].close()
    assert [values(stream, full(stream, 1)) for stream in device.streams] == [{1}] * 3
    with pytest.raises(InputError, match="at least one"):
        open_device(streams=0)


def test_a_new_thread_can_launch_wait_and_free(device, stream):
    arrays = [full(stream, 1)]

    def work():
        own = device.stream()
        y = own.empty(8, "int32")
        add(own, arrays.pop(), y, 1).wait()
        return values(own, y)

    assert in_thread(work) == {2}
    device.synchronize()
    assert device.pool.used == 0


def test_every_call_leaves_the_context_as_it_found_it(simulator, simulated):
    stream = simulated.stream()
    warm_up(stream)
    with stream.external():
        assert simulator._selected()
    simulated.close()
    assert not simulator._selected()


@pytest.mark.parametrize("how", ["synchronize", "close"])
def test_the_device_waits_for_every_stream(device, streams, how):
    with Latch(streams[1]) as latch:
        event = streams[1].record()
        blocked_by(latch, getattr(device, how))
    assert event.done


def test_leaving_a_streams_block_drains_it(device, stream):
    x, inner = full(stream, 1), device.stream()

    def leave():
        with inner:
            return fill(inner, x, 2)

    with Latch(inner) as latch:
        assert blocked_by(latch, leave).done
    with pytest.raises(ClosedError, match="stream .* is closed"):
        fill(inner, x, 3)
    assert values(stream, x) == {2}


def test_arrays_outlive_the_stream_that_made_them(device, stream):
    with device.stream() as maker:
        x = full(maker, 4)
    assert values(stream, x) == {4}
    x.close()
    device.synchronize()
    assert device.pool.used == 0


def test_a_dropped_stream_finishes_its_work(device, stream):
    x, dropped = full(stream, 1), device.stream()
    with Latch(dropped):
        fill(dropped, x, 2)
        del dropped
        device.stream().close()
    assert values(stream, x) == {2}


@pytest.mark.parametrize("closed", ["stream", "device"])
def test_closing_twice_is_harmless_and_any_other_use_is_refused(device, stream, closed):
    x, event, pool = full(stream, 1), stream.record(), device.pool
    target = {"stream": stream, "device": device}[closed]
    target.close()
    target.close()
    uses = [
        lambda: stream.empty(8, "int32"),
        lambda: stream.empty(0, "int32"),
        lambda: stream.upload(np.ones(1)),
        lambda: stream.download(x),
        lambda: stream.copy(x, x),
        lambda: stream.wait(event),
        lambda: stream.external().__enter__(),
        lambda: fill(stream, x, 1),
        *(stream.record, stream.sibling, stream.synchronize, stream.__enter__),
    ]
    if closed == "device":
        uses += [device.stream, device.synchronize, device.free_memory, device.__enter__, pool.trim]
        uses += [lambda: device.pinned(1, "int8"), lambda: device.streams, lambda: x[:1]]
        uses += [lambda: pool.used, lambda: pool.reserved]
    for use in uses:
        with pytest.raises(ClosedError):
            use()
    assert "closed" in repr(target)
    x.close()


def test_repr_shows_device_and_state_without_waiting(device, stream):
    with Latch(stream):
        x = full(stream, 1)
        texts = [repr(thing) for thing in (device, stream, x, stream.record(), device.pool)]
    assert all(device.kind in text for text in texts)
    assert ["open" in texts[0], "int32[8]" in texts[2], "submitted" in texts[3]] == [True] * 3


def test_a_dropped_device_warns_and_is_closed_once(simulator):
    device = Device(simulator)
    full(device.stream(), 1)
    with pytest.warns(ResourceWarning, match="without being closed"):
        del device
        gc.collect()
    deadline = time.monotonic() + 30
    while "close" not in simulator.calls and time.monotonic() < deadline:
        time.sleep(0.001)
    assert simulator.calls.count("close") == 1
    simulator.check()


def test_a_finalizer_may_run_while_its_thread_holds_the_lock(simulated):
    stream = simulated.stream()
    things = [full(stream, 1), simulated.pinned(1, "int8"), stream.record(True), stream.sibling()]
    for lock in (simulated._scheduler.lock, Budget._lock):
        closed_by_its_owner = full(simulated.stream(Budget(32)), 1)
        with lock:
            things.clear()
            closed_by_its_owner.close()
    simulated.synchronize()
    assert simulated.pool.used == 0


def test_the_interpreter_exits_cleanly_with_work_pending(driver):
    done = run_script(
        driver,
        """
        warm_up(stream)
        x, host, timed = full(stream, 1), device.pinned(8, "int32"), stream.record(timed=True)
        latch = Latch(stream, timeout=100)
        stream.sibling().copy(host, x)
        for value in range(100):
            fill(stream, x, value)
        """,
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_use_after_fork_is_refused(driver):
    done = run_script(
        driver,
        """
        x, event = full(stream, 1), stream.record()
        if os.fork() == 0:
            for use in (lambda: fill(stream, x, 2), lambda: values(stream, x), event.wait,
                        device.stream, device.synchronize, lambda: stream.empty(8, "int32")):
                with pytest.raises(ferrule.OwnershipError, match="fork"):
                    use()
            if device.kind == "cuda":
                with pytest.raises(ferrule.UnavailableError, match="spawn"):
                    ferrule.Device("cuda")
            del x
            stream.close()
            device.close()
            with ferrule.Device("cpu") as own:
                print("child", values(own.stream(), full(own.stream(), 3)), flush=True)
            os._exit(0)
        os.wait()
        print("parent", values(stream, x))
        """,
    )
    assert done.stdout == "child {3}\nparent {1}\n", done.stderr


def test_memory_lent_to_a_thread_outlives_its_device(simulator, simulated):
    stream = simulated.stream()
    lent, _other = (stream.empty((4,), np.int32) for _ in range(2))
    outlive_device(lent)
    simulated.close()
    assert simulator.live()["device"] == 1
    del lent
    assert not simulator.live().get("device")
