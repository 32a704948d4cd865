import pytest

from tests.dask.support import local_client, sample, write_files


@pytest.fixture(scope="module")
def client():
    """Two single-thread workers. Tests that harm one wait for its replacement."""
    with local_client(2) as running:
        yield running


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request):
    """The device of both workers. With "cuda" they share one card."""
    return request.param


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("cluster") / "docs", sample())


@pytest.fixture
def small_tasks(monkeypatch):
    """Cuts the sample as a large source is cut: many shards, merged in two rounds, many blocks."""
    monkeypatch.setattr("ferrule.dask.shards.SHARD_BYTES", 3000)
    monkeypatch.setattr("ferrule.dask.shards.MESSAGE_BYTES", 20_000)
