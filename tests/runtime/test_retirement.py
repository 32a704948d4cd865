"""Memory that other code has seen, or owns, outlives all work on it."""

import numpy as np
import pytest

from ferrule import Budget
from ferrule.runtime import pinned, pool
from tests.runtime.helpers import run_script
from tests.runtime.kernels import add, fill, full, values


def exported_and_still_read(simulator, array):
    """A consumer takes the array, queues work on a stream of its own, and lets go at once."""
    export, consumer = np.from_dlpack(array), array.device.stream()
    simulator.foreign_work(consumer, lambda x: None, reads=[array])
    del export
    array.close()
    return consumer


@pytest.mark.parametrize("trigger", ["budget", "trim", "pile"])
def test_exported_memory_is_freed_only_after_a_barrier(simulated, simulator, monkeypatch, trigger):
    stream = simulated.stream(Budget(32 if trigger == "budget" else 64))
    consumer = exported_and_still_read(simulator, full(stream, 1))
    assert simulated.pool.used == stream.budget.used == 32
    if trigger == "trim":
        simulated.pool.trim()
    elif trigger == "pile":
        monkeypatch.setattr(pool, "_QUARANTINE_BYTES", 1)
    x = full(stream, 2)
    assert simulated.pool.used == stream.budget.used == 32
    assert values(consumer, x) == {2}


def test_exported_pinned_memory_is_freed_only_after_a_barrier(simulated, simulator, monkeypatch):
    monkeypatch.setattr(pinned, "_IDLE_BYTES", 1)
    consumer = exported_and_still_read(simulator, simulated.pinned(8, "int32"))
    assert not simulated.pinned(8, "int32").read().any()
    assert "free_pinned" in simulator.calls
    consumer.close()


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_an_export_outlives_its_device_and_is_freed_after_a_barrier(simulated, simulator, kind):
    stream = simulated.stream()
    array = stream.empty(8, "int32") if kind == "device" else simulated.pinned(8, "int32")
    fill(stream, array, 3)
    export = np.from_dlpack(array)
    array.close()
    simulated.close()
    assert export.tolist() == [3] * 8
    before = len(simulator.calls)
    del export
    assert simulator.calls[before] == "synchronize_context"
    simulator.check()


def test_a_buffer_in_use_by_a_transfer_outlives_the_device(simulated, simulator):
    stream = simulated.stream()
    x = full(stream, 3)
    scheduler = simulated._scheduler
    wait = scheduler.wait
    scheduler.wait = lambda event: (wait(event), simulated.close())  # As another thread might.
    assert values(stream, x) == {3}
    simulator.check()


def test_a_streams_handles_are_destroyed_after_all_its_work(simulated, simulator):
    order, stream = [], simulated.stream()
    stream._state.cleanups.append(lambda: order.append("cleanup"))
    simulator.foreign_work(stream, lambda: order.append("work"))
    del stream
    simulated.stream()
    assert order == ["work", "cleanup"]


def test_a_foreign_stream_is_made_to_wait(simulated, simulator):
    ours, theirs = simulated.stream(), simulated.stream()
    simulator.import_stream = lambda address: theirs._timeline.handle
    x, seen = full(ours, 0), []
    simulated._scheduler.order_foreign(1234, [add(ours, x, x, 4)])
    simulator.foreign_work(theirs, lambda x: seen.append(x[0]), reads=[x])
    theirs.synchronize()
    assert seen == [4]


@pytest.mark.parametrize("driver", ["cpu"])
def test_pending_work_finishes_before_the_interpreter_does(driver):
    done = run_script(
        driver,
        """
        latch = Latch(stream, timeout=100)
        stream.launch(ferrule.Kernel(None, "say", signature="", cpu=lambda: print("ran")), 1, 1)
        """,
    )
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_closing_waits_until_the_memory_is_back(simulated, simulator):
    x = full(simulated.streams[0], 1)
    simulated.close()
    assert "synchronize_stream" in simulator.calls[simulator.calls.index("free") :]
    assert "closed" in repr(x)
