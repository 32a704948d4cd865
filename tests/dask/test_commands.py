"""`--cluster` changes where a command runs, and nothing of its output."""

import numpy as np
import pytest

from tests.cli.conftest import cli  # noqa: F401 - a fixture
from tests.dask.support import closed_port, sample, write_files

# ruff: noqa: F811


@pytest.fixture
def both(cli, client):
    def call(line):
        line += " --device cpu"
        return cli(line), cli(f"{line} --cluster {client.scheduler.address}")

    return call


@pytest.mark.parametrize(
    "line",
    [
        "knn {docs} -k 3 --id name --keep year --where year>2018",
        "knn {docs} --queries queries.npy --metric dot --id name",
        "within {docs} --radius 2.5 --id name --where year>2016",
        "within {docs} --queries queries.npy --radius 15 --metric dot --id name",
        "dedup {docs} --id name --keep year --clean clean.parquet",
        "kmeans {docs} -k 4 --id name --init random --iterations 2",
    ],
)
def test_the_output_is_the_local_one(both, files, line):
    np.save("queries.npy", sample()[:9])
    local, remote = both(line.format(docs=files))
    assert (local.code, remote.code) == (0, 0), remote.err
    assert local.out.count("\n") > 20
    assert remote.out == local.out
    assert "on 2 workers (CPU)" in remote.err


def test_pca_and_plots(both, files, tmp_path):
    local, remote = both(f"pca {files} -n 3 --id name")
    assert remote.column("id") == local.column("id")
    found, expected = (np.array(run.column("pc3"), float) for run in (remote, local))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    _, remote = both(
        f"kmeans {files} -k 2 --init random --iterations 1 --layout pca --plot map.svg"
    )
    assert remote.code == 0, remote.err
    assert "600 rows" in (tmp_path / "map.svg").read_text()


def test_a_bad_row_is_the_local_message(both, tmp_path):
    rows = sample()
    rows[333] = np.nan
    local, remote = both(f"dedup {write_files(tmp_path / 'docs', rows)} -o groups.csv")
    assert (remote.code, remote.err) == (2, local.err)
    assert not (tmp_path / "groups.csv").exists()


def test_an_unreachable_cluster(cli, files, monkeypatch):
    from ferrule.dask import cluster

    assert cluster.ANSWER_SECONDS <= 10  # with the command's own start, within 15 s
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.5)
    with closed_port() as address:
        outcome = cli(f"knn {files} --cluster {address} -o hits.csv")
    assert outcome.code == 1
    assert outcome.err.startswith(f"error: The Dask scheduler at {address} cannot be reached.")
    assert outcome.err.count("\n") == 1


@pytest.mark.parametrize("address", ["''", "127.0.0.1", "nothing://", "127.0.0.1:port"])
def test_what_is_no_address_is_refused(cli, files, address):
    outcome = cli(f"knn {files} --cluster {address}")
    assert outcome.code == 2
    assert "tcp://HOST:8786" in outcome.err
