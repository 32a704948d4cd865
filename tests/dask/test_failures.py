"""Workers that die, rows that are bad, and clusters that are not there."""

import contextlib
import os
import signal
import time

import numpy as np
import pyarrow.compute as pc
import pytest

import ferrule
import ferrule.dask
from ferrule.dask import cluster
from tests.dask.support import WIDTH, local_client, same_table, sample, write_files

CALLS = {
    "knn": {"k": 5, "metric": "cosine"},
    "duplicates": {},
    "kmeans": {"clusters": 5, "init": "random", "iterations": 2},
    "pca": {"components": 2},
}


@pytest.fixture(scope="module")
def lone_client():
    """When its one worker dies, there is none until another has started."""
    with local_client(1) as running:
        yield running


@pytest.mark.parametrize("call", ["knn", "duplicates", "kmeans"])
@pytest.mark.parametrize(("fixture", "workers"), [("client", 2), ("lone_client", 1)])
def test_a_killed_worker_does_not_change_the_answer(
    request, fixture, workers, files, monkeypatch, call
):
    client = request.getfixturevalue(fixture)
    monkeypatch.setattr("ferrule.dask.shards.SHARD_BYTES", 5000)
    docs, how = ferrule.vectors(files, id="name"), {"device": "cpu", **CALLS[call]}
    victim, pid = min(client.run(os.getpid).items())
    lost = []

    def kill_while_it_has_work(stage, done, total):
        if not lost and stage != "Reading":
            os.kill(pid, signal.SIGSTOP)  # so that it cannot finish between the look and the kill
            lost.extend([*client.processing()[victim], *client.has_what()[victim]])
            os.kill(pid, signal.SIGKILL if lost else signal.SIGCONT)

    try:
        found = getattr(ferrule.dask, call)(client, docs, progress=kill_while_it_has_work, **how)
    finally:
        deadline = time.monotonic() + 60
        while lost and victim in client.nthreads() and time.monotonic() < deadline:
            time.sleep(0.05)
        client.wait_for_workers(workers, timeout=60)
    assert lost
    assert victim not in client.nthreads()
    same_table(found, getattr(ferrule, call)(docs, **how))


def test_a_result_that_is_lost_with_the_last_worker_is_not_awaited_for_ever(files, monkeypatch):
    monkeypatch.setattr(cluster, "RESTART_SECONDS", 1)
    awaited, wait = set(), cluster.Cluster._wait

    def stop_workers_before_the_fetch(self, future):
        wait(self, future)
        if future.key in awaited:  # first as a part of its step, and now as the result
            client.cluster.scale(0)
            client.cluster.sync(client.cluster._correct_state)
        awaited.add(future.key)

    monkeypatch.setattr(cluster.Cluster, "_wait", stop_workers_before_the_fetch)
    with (
        local_client(1) as client,
        pytest.raises(ferrule.UnavailableError, match="no workers for 1 s"),
    ):
        ferrule.dask.duplicates(client, files, device="cpu")


def same_error(call, client, *inputs, **how):
    with pytest.raises(ferrule.InputError) as local:
        getattr(ferrule, call)(*inputs, device="cpu", **how)
    with pytest.raises(ferrule.InputError) as remote:
        getattr(ferrule.dask, call)(client, *inputs, device="cpu", **how)
    assert type(remote.value) is ferrule.InputError
    assert str(remote.value) == str(local.value)
    return str(remote.value)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("bad", [None, [1.0, 2.0], [np.nan] * WIDTH], ids=["null", "short", "nan"])
def test_the_first_bad_row_gives_the_local_error(client, tmp_path, call, bad):
    rows = list(sample())
    rows[333] = rows[590] = bad
    message = same_error(call, client, write_files(tmp_path / "docs", rows), **CALLS[call])
    assert f"row 333 (row 163 of {tmp_path / 'docs' / '3.parquet'})" in message


def test_bad_queries_and_arguments_give_the_local_errors(client, files):
    queries = sample()[:9]
    assert "width 3" in same_error("knn", client, files, queries[:, :3])
    assert "k is 0" in same_error("knn", client, files, k=0)
    assert "mask has 1 " in same_error("knn", client, files, where=[True])
    assert "'year'" in same_error("knn", client, files, where=pc.field("yaer") > 1)
    queries[4, 1] = np.inf
    assert "row 4 holds an infinity" in same_error("knn", client, files, queries)


def test_a_failed_run_leaves_no_output(client, tmp_path):
    rows = sample()
    rows[-1] = np.nan
    docs = write_files(tmp_path / "docs", rows)
    with pytest.raises(ferrule.InputError, match="row 599"):
        ferrule.dask.knn(client, docs, device="cpu", output=tmp_path / "hits")
    assert list(tmp_path.iterdir()) == [docs]


@pytest.mark.parametrize(("replaced", "cause"), [(False, "cannot find"), (True, "is not the file")])
def test_a_file_that_workers_see_differently(client, tmp_path, replaced, cause):
    docs = write_files(tmp_path / "docs", sample())
    with ferrule.tables.open_source(docs) as source:
        ferrule.dask.knn(client, source, device="cpu")  # or the client would notice first
        (docs / "3.parquet").unlink()
        if replaced:
            (docs / "3.parquet").write_bytes((docs / "0.parquet").read_bytes())
        with pytest.raises(ferrule.InputError, match=cause):
            ferrule.dask.knn(client, source, device="cpu")


def test_what_cannot_go_to_a_cluster_is_refused(client, files):
    with pytest.raises(ferrule.InputError, match="Workers read Parquet files"):
        ferrule.dask.knn(client, sample())
    with pytest.raises(ferrule.InputError, match="distributed.Client"):
        ferrule.dask.knn(files, files)
    with ferrule.Device("cpu") as device, pytest.raises(ferrule.InputError, match="its own"):
        ferrule.dask.knn(client, files, device=device)


def test_another_version_on_the_workers_is_refused(client, files, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "99")
    with pytest.raises(ferrule.UnavailableError, match="has ferrule .* Install ferrule 99"):
        ferrule.dask.knn(client, files)


def test_a_cluster_without_workers_and_one_that_is_gone(files, monkeypatch):
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 1)
    with local_client(0) as client, pytest.raises(ferrule.UnavailableError, match="no workers"):
        ferrule.dask.knn(client, files)
    with pytest.raises(ferrule.UnavailableError, match="cannot be reached"):
        ferrule.dask.knn(client, files)


def test_losing_the_connection_in_mid_run(client, files, small_tasks):
    with contextlib.closing(cluster.connect(client.scheduler.address)) as second:

        def hang_up(stage, done, total):
            second.close()

        with pytest.raises(ferrule.UnavailableError, match=client.scheduler.address):
            ferrule.dask.knn(second, files, device="cpu", progress=hang_up)
