"""Clusters of real processes on loopback, and files for them to read."""

import contextlib
import os
import socket
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS, WIDTH = 600, 12
# Uneven files, one of them empty, whose row groups do not line up with even cuts.
EDGES = (0, 130, 130, 170, 480, ROWS)


@contextlib.contextmanager
def local_client(workers, **options):
    import dask
    from distributed import Client, LocalCluster

    with (
        mock.patch.dict(os.environ),  # a cluster sets variables, such as OMP_NUM_THREADS
        # Or a worker that is killed again 15 s after its first death is not replaced.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def closed_port():
    """An address that refuses connections: the port is ours, and nothing listens on it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{reserved.getsockname()[1]}"


def sample():
    """Blobs with copies, near copies and a chain of them, all across the files."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(ROWS, WIDTH)) + 3 * np.eye(WIDTH)[random.integers(5, size=ROWS)]
    rows[[7, 8, 140, 300, 301, 599]] = rows[5]
    rows[random.choice(np.arange(310, 590), 40, replace=False)] = rows[20:60] + 0.05
    for step, row in enumerate([100, 595, 150, 305, 596, 101]):
        rows[row] = 0
        rows[row, -2:] = np.cos(0.25 * step), np.sin(0.25 * step)
    rows[597] = rows[595]
    return rows.astype(np.float32)


def write_files(folder, rows):
    folder.mkdir()
    table = pa.table(
        {
            "name": [f"doc-{row}" for row in range(len(rows))],
            "year": np.arange(len(rows)) % 7 + 2015,
            "embedding": pa.array(list(rows), pa.list_(pa.float32())),
        }
    )
    for index in range(len(EDGES) - 1):
        part = table[EDGES[index] : EDGES[index + 1]]
        pq.write_table(part, folder / f"{index}.parquet", row_group_size=70)
    return folder


def same_table(found, expected):
    assert len(expected.to_arrow()) > 0
    assert found.to_arrow().schema == expected.to_arrow().schema
    assert found.to_arrow().to_pydict() == expected.to_arrow().to_pydict()
