"""A large result reaches the host through helper threads, which never outlast the call."""

import threading

import numpy as np
import pytest

from ferrule.core import delivery
from ferrule.core.context import CallContext


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(delivery, "for_device", lambda stream, cpu, gpu: gpu)


def test_parts_land_in_their_rows(device):
    numbers = np.arange(300_003 * 3).reshape(-1, 3)
    with CallContext(device=device) as call:
        results = delivery.HostResults(call, np.empty_like(numbers), np.empty(numbers.shape))
        for rows in (slice(0, 7), slice(7, None)):
            results.fetch([*map(call.stream.upload, (numbers[rows], numbers[rows] / 2))], rows)
        first, second = results.ready()
    assert np.array_equal(first, numbers) and np.array_equal(second, numbers / 2)


def test_the_caller_fetches_while_other_calls_hold_every_thread(device):
    (threads, count), release = delivery._threads(), threading.Event()
    for _ in range(count):
        threads.submit(release.wait)
    try:
        with CallContext(device=device) as call:
            results = delivery.HostResults(call, np.empty(1 << 19, np.int64))
            results.fetch([call.stream.upload(np.arange(1 << 19))])
            assert np.array_equal(results.ready()[0], np.arange(1 << 19))
    finally:
        release.set()


def test_work_that_was_queued_by_a_failed_submit_does_nothing(device, monkeypatch):
    queued = []

    class Exhausted:
        def submit(self, *work):
            queued.append(work)
            raise RuntimeError("can't start new thread")

    monkeypatch.setattr(delivery, "_threads", lambda: (Exhausted(), 8))
    with CallContext(device=device) as call:
        results = delivery.HostResults(call, np.empty(1 << 19, np.int64))
        results.fetch([call.stream.upload(np.arange(1 << 19))])
        assert np.array_equal(results.ready()[0], np.arange(1 << 19))
    assert queued and all(helper.cancelled() for _, helper, _ in queued)


def test_no_helper_outlasts_a_failed_call(device):
    with pytest.raises(KeyboardInterrupt), CallContext(device=device) as call:
        results = delivery.HostResults(call, np.empty(1 << 21, np.int64))
        results.fetch([call.stream.zeros((1 << 21,), np.int64)])
        raise KeyboardInterrupt
    assert all(helper.done() for helper in results._helpers) and not results._tasks
