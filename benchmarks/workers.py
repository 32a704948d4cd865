"""A cluster of CPU workers, each held to one core: how it scales, and what its client holds."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ferrule
from benchmarks.harness import Case, Skipped, WrongAnswer, environment, main

FILES, ROWS_PER_FILE, WIDTH, QUERIES = 8, 40_000, 128, 3000
LOOPBACK = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "silence_logs": 50,
}

# A fresh process, since a peak can never be lowered.
CLIENT = """
import sys
import numpy as np
from distributed import Client
import ferrule.dask

address, width, *files = sys.argv[1:]
queries = np.random.default_rng(1).standard_normal((100, int(width)), np.float32)
with Client(address) as client:
    ferrule.dask.knn(client, ferrule.vectors(files, id="id"), queries, device="cpu").to_arrow()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@contextlib.contextmanager
def parquet_files(rows: int):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, f"{index}.parquet")) for index in range(FILES)]
        for index, path in enumerate(paths):
            values = random.standard_normal(rows * WIDTH, np.float32)
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(values), WIDTH)
            table = pa.table({"id": np.arange(rows) + index * rows, "embedding": vectors})
            pq.write_table(table, path, use_dictionary=False, compression=None)
        yield paths


def pin(core: int) -> None:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {core})


@contextlib.contextmanager
def pinned_workers(count: int):
    if not hasattr(os, "sched_getaffinity") or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise Skipped("it needs Linux and two cores")
    from distributed import Client, LocalCluster

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with (
        environment(**one_thread),
        LocalCluster(n_workers=count, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        # The first and the last core are seldom two threads of one.
        for worker, core in zip(client.nthreads(), (cores[-1], cores[0]), strict=False):
            client.run(pin, core, workers=[worker])
        yield client


def scaling(case: Case) -> None:
    from ferrule.dask import knn

    queries = np.random.default_rng(1).standard_normal((case.size(QUERIES), WIDTH), np.float32)
    with parquet_files(case.size(ROWS_PER_FILE)) as paths:
        expected = ferrule.knn(paths, queries[:64], device="cpu")

        def check(found):
            if not np.array_equal(found.indices[:64], expected.indices):
                raise WrongAnswer("it differs from the local result")
            return "the first 64 queries equal the local result"

        def measure(count, label, role):
            with pinned_workers(count) as client:
                knn(client, paths[0], queries[:64], device="cpu")  # the workers' imports

                def search():
                    return knn(client, paths, queries, device="cpu")

                before = client.run(time.process_time)
                seconds = case.time(label, search, check, role=role, warm_up=False, runs=3)
                used = [now - before[one] for one, now in client.run(time.process_time).items()]
                # Far less than the runs took together means that other work shared the cores.
                case.note(f"CPU seconds in all runs: {', '.join(f'{own:.1f}' for own in used)}")
                return seconds

        case.note(f"{FILES * case.size(ROWS_PER_FILE):,} x {WIDTH}, {len(queries):,} queries, k=10")
        one, two = measure(1, "one worker", "yardstick"), measure(2, "two workers", "ours")
    if one and two:
        case.note(f"two workers are {one / two:.2f}x as fast as one")


def client_memory(case: Case) -> None:
    rows = case.size(ROWS_PER_FILE)
    with parquet_files(rows) as paths, pinned_workers(2) as client:
        for files in (paths[:1], paths, paths * 4):
            command = [sys.executable, "-c", CLIENT, client.scheduler.address, str(WIDTH), *files]
            peak = int(subprocess.check_output(command)) / 1024
            searched = f"{len(files) * rows:,} rows ({len(files) * rows * WIDTH * 4 >> 20:,} MiB)"
            case.note(f"{searched}: the client's peak is {peak:.1f} MiB")


def routing(case: Case) -> None:
    """The bytes that travel between eight workers, which would each need every row without it."""
    from distributed import Client, LocalCluster

    from benchmarks import duplicates, gpu
    from ferrule.dask import duplicates as on_workers

    gpu.require(case)
    rows = gpu.blend(case, case.size(2_000_000)).cpu().numpy()
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    with (
        tempfile.TemporaryDirectory() as folder,
        environment(FERRULE_THREADS="2"),
        LocalCluster(n_workers=2 if case.options.smoke else 8, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        path = Path(folder, "blend.parquet")
        pq.write_table(
            pa.table({"v": vectors}), path, 62_500, use_dictionary=False, compression=None
        )
        call = partial(on_workers, client, path, device=gpu.KIND, memory="4GiB")
        case.time("ferrule", call, partial(duplicates.check, rows, 0.95), warm_up=False, runs=1)
        moved = sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )
    case.note(f"{moved / 1e9:.2f} GB moved, {moved / rows.nbytes:.2f} times the rows")


CASES = {
    "workers/scaling": scaling,
    "workers/client-memory": client_memory,
    "workers/routing": routing,
}

if __name__ == "__main__":
    main(CASES)
