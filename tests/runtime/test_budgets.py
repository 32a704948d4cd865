import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ferrule import Budget, BudgetError, InputError, OutOfMemoryError
from ferrule.runtime import staging
from ferrule.testing import Latch
from tests.runtime.helpers import blocked_by
from tests.runtime.kernels import add, fill, full, values

pytestmark = pytest.mark.usefixtures("streams")


def test_a_budget_caps_siblings_together_and_reports_each(device):
    budget = Budget("1KiB")
    first = device.stream(budget)
    second = first.sibling()
    x, y = first.empty(600, "uint8"), second.empty(424, "uint8")
    with pytest.raises(BudgetError, match="Allocating 1 bytes.*limit of 1,024.*1,024 are in use"):
        second.empty(1, "uint8")
    x.close()
    device.synchronize()
    assert (budget.limit, budget.used, budget.peak) == (1024, y.nbytes, 1024)
    assert budget.usage() == {first: (0, 600), second: (424, 424)}
    assert second.budget is budget


def test_a_stream_without_a_budget_draws_on_the_pool(device):
    budget = Budget(0)
    capped, free = device.stream(budget), device.stream()
    x = full(free, 1)
    assert values(capped, x) == {1}
    assert (free.budget, budget.peak, device.pool.used) == (None, 0, 32)
    with pytest.raises(InputError, match="Budget"):
        device.stream(budget="1GiB")


def test_a_request_waits_for_a_pending_free_on_another_stream(device):
    budget = Budget(32)
    first, other = device.stream(budget), device.stream()
    x, y = full(first, 1), full(other, 0)
    with Latch(other) as latch:
        add(other, x, y)
        del x
        assert budget.used == 32
        again = blocked_by(latch, lambda: full(first, 2))
    assert (values(first, y), values(first, again), budget.peak) == ({1}, {2}, 32)


def test_a_free_on_the_same_stream_is_reused_without_blocking(device):
    budget = Budget(64)
    stream = device.stream(budget)
    total = full(stream, 0)
    with Latch(stream):
        for value in range(10):
            add(stream, full(stream, value), total)
    assert (values(stream, total), budget.peak) == ({9}, 64)


def test_a_request_that_cannot_fit_fails_without_waiting(device):
    stream = device.stream(Budget(64))
    kept = full(stream, 1)
    with Latch(stream):
        full(stream, 2)
        with pytest.raises(BudgetError, match="33 bytes.*limit of 64.*32 are in use"):
            stream.empty(33, "uint8")
    assert values(stream, kept) == {1}


def test_one_budgets_failure_disturbs_no_other(device):
    small, large = Budget(16), Budget(64)
    poor, rich = device.stream(small), device.stream(large)
    x = full(rich, 1)
    with pytest.raises(BudgetError):
        full(poor, 1)
    fill(rich, x, 2)
    assert (values(rich, x), values(poor, full(poor, 3, 4))) == ({2}, {3})
    assert (small.peak, large.peak) == (16, 32)


def test_a_failed_allocation_is_not_charged(device):
    budget = Budget(2**60)
    with pytest.raises(OutOfMemoryError, match="no room"):
        device.stream(budget).empty(2**50, "uint8")
    assert budget.used == 0


def test_closing_the_device_returns_its_charges(open_device):
    budget, first, second = Budget(32), open_device(), open_device()
    x = full(first.stream(budget), 1)
    with pytest.raises(BudgetError):
        full(second.stream(budget), 1)
    first.close()
    assert full(second.stream(budget), 1).nbytes == x.nbytes


def test_success_does_not_depend_on_timing(device):
    """Four threads hold one block each at most, so a budget of four blocks always suffices."""
    budget = Budget(4 * 32)

    def work(number):
        own = device.stream(budget)
        reader = own.sibling()
        with device.stream().empty(8, "int32") as y:
            for _ in range(100):
                with full(own, number) as x:
                    add(reader, x, y)
            return values(reader, y)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{number} for number in range(4)]
    assert budget.peak <= budget.limit


@pytest.mark.parametrize("driver", ["simulator"])
def test_waiting_for_a_free_does_not_spin(device):
    stream, other = device.stream(Budget(32)), device.stream()
    calls = device._scheduler.driver.calls
    with Latch(other) as latch:
        fill(other, full(stream, 1), 2)
        blocked_by(latch, lambda: full(stream, 3))
    assert len(device._scheduler.driver.calls) - len(calls) < 150


def test_a_transfer_keeps_no_array_while_its_helpers_are_busy_elsewhere(simulated, monkeypatch):
    monkeypatch.setattr(staging, "usable_cores", lambda: 2)
    monkeypatch.setattr(staging, "MAX_THREADS", 2)
    source = np.zeros(5 * 2**20, np.uint8)  # Two chunks.
    stream, finished = simulated.stream(Budget(source.nbytes)), threading.Event()
    simulated._state.staging._helpers().submit(finished.wait, 60)
    try:
        stream.upload(source).close()
        with stream.empty(source.shape, source.dtype) as array:
            stream.copy(source, array)
        assert stream.budget.used == 0
    finally:
        finished.set()


def test_an_export_of_a_closed_device_may_be_collected_under_the_budgets_lock(simulated):
    budget = Budget(32)
    exports = [np.from_dlpack(simulated.stream(budget).zeros(8, "int32"))]
    simulated.close()
    assert budget.used == 32
    collector = threading.Thread(target=exports.clear, daemon=True)
    with Budget._lock:
        collector.start()
        collector.join(10)
        assert not collector.is_alive()
    assert budget.used == 0
