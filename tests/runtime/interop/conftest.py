import os

import pytest

import ferrule
from tests import conftest
from tests.runtime.interop.card import Card
from tests.runtime.interop.producers import DeviceColumn

# Otherwise JAX takes three quarters of the card, in every process that runs a test.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

device = conftest.device  # The CPU and CUDA, without the simulator that the parent folder adds.


@pytest.fixture
def cpu():
    with ferrule.Device("cpu") as opened:
        yield opened


@pytest.fixture
def stream(device):
    return device.stream()


@pytest.fixture
def card(gpu):
    other_side = Card()
    yield other_side
    gpu.close()
    other_side.close()


@pytest.fixture
def lend(device):
    """Makes the Arrow producer of a column, with its buffers in the memory of `device`."""
    if device.kind == "cpu":
        yield DeviceColumn
        return
    other_side = Card()
    yield lambda column: DeviceColumn(column, (2, 0), other_side.put)
    device.close()
    other_side.close()
