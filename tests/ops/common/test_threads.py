"""The CPU kernels' threads: how many, and how they stop."""

import multiprocessing
import os
import signal
import threading
import warnings

import pytest

import ferrule
from ferrule.driver import host
from ferrule.ops.common.threads import share_out, thread_count
from tests.algorithms.reference import assert_exact, gaussian


def test_the_number_can_be_set(monkeypatch):
    for name in ("FERRULE_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert thread_count() == host.usable_cores()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count() == 1
    monkeypatch.setenv("FERRULE_THREADS", "37")
    assert thread_count() == 37
    monkeypatch.setenv("FERRULE_THREADS", "0")
    with pytest.raises(ferrule.InputError, match="FERRULE_THREADS is '0'"):
        thread_count()


@pytest.mark.parametrize(
    "files",
    [{"cpu.max": "250000 100000"}, {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}],
)
def test_a_containers_quota_is_respected(files, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert host.usable_cores() == 3


def test_all_threads_work_at_once_each_under_its_own_number():
    together, seen = threading.Barrier(5, timeout=60), []
    share_out(lambda block, thread: (together.wait(), seen.append((thread, block))), range(5), 5)
    assert [sorted(column) for column in zip(*seen, strict=True)] == [[0, 1, 2, 3, 4]] * 2


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_stops_the_others_before_it_is_raised(failing):
    together, running = threading.Barrier(3, timeout=60), set()

    def endless(block, thread):
        running.add(thread)
        try:
            together.wait()
            while thread != failing:
                yield
            raise KeyError(thread)
        finally:
            running.remove(thread)

    with pytest.raises(KeyError):
        share_out(endless, range(9), 3)
    assert not running


def test_ctrl_c_ends_a_search_that_would_take_minutes(request):
    # A run that was started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    data, sent = gaussian(2_000_000, 4), []

    def interrupt_soon(stage, done, total):
        if stage == "Searching" and not sent:
            sent.append(done)
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()

    with pytest.raises(KeyboardInterrupt):
        ferrule.knn(data, device="cpu", progress=interrupt_soon)
    assert_exact(ferrule.knn(data, data[:2], device="cpu"), data, data[:2], 10, "euclidean")


def search_on_three_threads():
    together, data = threading.Barrier(3, timeout=60), gaussian(20_000, 64)
    share_out(lambda block, thread: together.wait(), range(3), 3)
    return ferrule.knn(data, data[:300], device="cpu").to_arrow()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_its_own_threads():
    in_parent = search_on_three_threads()
    with (
        warnings.catch_warnings(action="ignore"),
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        assert pool.apply_async(search_on_three_threads).get(60) == in_parent
