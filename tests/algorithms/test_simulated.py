"""The search as a user of the runtime: under the race checker, and as allocations fail."""

import gc
import itertools

import numpy as np
import pytest

import ferrule
from ferrule.runtime.pool import DeviceHeap
from ferrule.testing import Simulator
from tests.algorithms.reference import assert_exact, gaussian

DATA, QUERIES = gaussian(3000, 64), gaussian(6, 64, seed=1)


@pytest.mark.parametrize("memory", [None, "600KiB"])
def test_searches_have_no_race_and_no_leak(memory):
    scattered = np.asfortranarray(DATA)  # cannot be borrowed, so it is uploaded on a second stream
    with Simulator() as simulator, ferrule.Device(simulator) as device:
        options = {"device": device, "memory": memory}
        found = ferrule.knn(scattered, QUERIES, metric="cosine", **options)
        assert_exact(found, DATA, QUERIES, 10, "cosine")
        pairs = np.stack([np.arange(len(QUERIES)), found.indices[:, 0]], axis=1)
        others = ferrule.knn(scattered, QUERIES, k=9, metric="cosine", exclude=pairs, **options)
        np.testing.assert_array_equal(others.indices, found.indices[:, 1:])
        assert len(ferrule.within(scattered, DATA[:5], radius=0, **options)) == 5
        assert len(ferrule.duplicates(np.repeat(DATA[:40], 2, axis=0), **options)) == 80
        with ferrule.ExactIndex.build(DATA, device=device) as index, device.stream() as stream:
            on_stream = index.search(QUERIES, 3, stream=stream).to_arrow()
            assert on_stream == ferrule.knn(DATA, QUERIES, k=3, device="cpu").to_arrow()


def test_each_allocation_may_fail_in_turn(monkeypatch):
    monkeypatch.setattr("ferrule.ops.exact.direct.cpu.MOST_ELEMENTS", 0)
    scattered = np.asfortranarray(DATA[:400])
    for failing in itertools.count():
        with Simulator() as simulator, ferrule.Device(simulator) as device:
            injected = ferrule.OutOfMemoryError()
            simulator.fail("allocate", skip=failing, times=2, error=injected)  # one is retried
            try:
                found = ferrule.knn(scattered, QUERIES, device=device)
                break
            except ferrule.OutOfMemoryError:
                injected.__traceback__ = injected.__context__ = None
            gc.collect()
            assert device.pool.used == 0
            found = ferrule.knn(scattered, QUERIES, device=device)
            assert_exact(found, DATA[:400], QUERIES, 10, "euclidean")
    assert failing >= 5  # the rows, their codes and centre, and the two arrays of the answer
    assert_exact(found, DATA[:400], QUERIES, 10, "euclidean")


def test_each_allocation_on_a_card_may_fail_in_turn(gpu, monkeypatch):
    monkeypatch.setattr("ferrule.ops.exact.direct.MOST_ELEMENTS", 0)
    allocate, stream = DeviceHeap.allocate, gpu.stream()
    for failing in itertools.count():
        calls = itertools.count()

        def fail_once(*arguments, calls=calls, failing=failing):
            if next(calls) == failing:
                raise ferrule.OutOfMemoryError
            return allocate(*arguments)

        monkeypatch.setattr(DeviceHeap, "allocate", fail_once)
        try:
            found = ferrule.knn(DATA, QUERIES, stream=stream).to_arrow()
            break
        except ferrule.OutOfMemoryError:
            pass
        assert gpu.pool.used == 0
    monkeypatch.undo()
    assert failing > 10
    assert found == ferrule.knn(DATA, QUERIES, device=gpu).to_arrow()
