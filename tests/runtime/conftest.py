"""The conformance suite runs on three drivers: CPU threads, the simulator and CUDA."""

import gc

import pytest

from ferrule import Device, UnavailableError
from ferrule.driver import nvrtc
from ferrule.testing import Simulator
from tests.runtime.kernels import warm_up


@pytest.fixture(params=["simulator", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def driver(request):
    return request.param


@pytest.fixture
def open_device(driver):
    """Opens devices on the driver under test. Afterwards, the simulated ones must be clean."""
    opened = []

    def open_one(**options):
        simulator = Simulator() if driver == "simulator" else None
        opened.append((Device(simulator or driver, **options), simulator))
        return opened[-1][0]

    yield open_one
    for device, simulator in opened:
        device.close()
        if simulator is not None:
            if any(simulator.live().values()):
                gc.collect()  # A mapped view that a traceback still holds keeps its memory.
            simulator.check()


@pytest.fixture
def device(open_device):
    return open_device()


@pytest.fixture
def streams(device):
    """Three streams, ready for a latch."""
    made = [device.stream() for _ in range(3)]
    warm_up(made[0])
    return made


@pytest.fixture
def stream(streams):
    return streams[0]


@pytest.fixture
def simulator():
    return Simulator()


@pytest.fixture
def simulated(simulator):
    """A device on `simulator`, which a test may break. It must never race."""
    device = Device(simulator)
    yield device
    simulator.heal()
    device._state.close_quietly()
    simulator.check(leaks=False)


@pytest.fixture
def compiler():
    try:
        nvrtc.version()
    except UnavailableError as error:
        pytest.skip(str(error))
