"""A card without stream-ordered pools keeps the contract: on the simulator, and forced on a GPU."""

import pytest

from ferrule import Device
from ferrule.driver.unpooled import PlainPool
from ferrule.testing import Latch, Simulator
from tests.runtime import test_budgets, test_memory, test_ordering
from tests.runtime.kernels import warm_up
from tests.runtime.programs import Program


class UnpooledSimulator(Simulator):
    """A plain allocation is there at once, and a plain free that work still needs is a race."""

    def __init__(self, memory="8GiB"):
        super().__init__(memory)
        pool, self._at_once = PlainPool(self), self._engine.new_queue()
        self.allocate, self.free, self.trim_pool = pool.allocate, pool.free, pool.trim
        self.set_release_threshold, self.close = pool.set_release_threshold, pool.close
        self.pool_reserved = lambda: pool.reserved
        self.available_memory = lambda: Simulator.available_memory(self) + pool.idle

    def allocate_plain(self, nbytes):
        with self._lock:
            address = Simulator.allocate.__wrapped__(self, self._at_once, nbytes)
            self._wait(self._engine.end_of(self._at_once))
            return address

    def destroy_stream(self, stream):
        """As with a free in stream order, the event that marks one may still be queued."""
        if all(operation.name == "record" for operation in stream.operations):
            with self._lock:
                self._engine.run_to(self._engine.end_of(stream))
        super().destroy_stream(stream)

    def free_plain(self, address):
        Simulator.free(self, None, address)


@pytest.fixture(params=["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def driver(request, monkeypatch):
    monkeypatch.setenv("FERRULE_POOL", "plain")
    monkeypatch.setattr("tests.runtime.conftest.Simulator", UnpooledSimulator)
    return request.param


@pytest.fixture
def device(open_device):
    """Loading a kernel can wait for the whole card, so all are loaded before any latch."""
    opened = open_device()
    with opened.stream() as stream:
        warm_up(stream)
    opened.synchronize()
    return opened


def on_every_driver(test):
    arguments = test.__code__.co_varnames[: test.__code__.co_argcount]
    return {"device", "stream", "streams", "open_device"} & set(arguments)


for module in (test_budgets, test_memory, test_ordering):
    globals().update(
        (name, test)
        for name, test in vars(module).items()
        if name.startswith("test_") and on_every_driver(test)
    )


def test_the_plain_pool_is_the_one_in_use(device, driver):
    chosen = device._scheduler.driver
    assert isinstance(chosen._pool if driver == "cuda" else chosen.allocate.__self__, PlainPool)


def test_random_programs(device):
    for seed in range(50):
        Program(device, seed).run()
        device.synchronize()
    assert device.pool.used == 0


def test_a_freed_block_serves_another_stream_only_after_its_work():
    with UnpooledSimulator() as simulator, Device(simulator) as device:
        busy, other = device.stream(), device.stream()
        device._state.heap.cache_limit = 0
        with Latch(busy):
            busy.zeros(1000, "u1").close()
            busy.zeros(900, "u1").close()
            assert device.pool.reserved == 1000
            held = other.zeros(1000, "u1")
            assert not other.download(held).any() and device.pool.reserved == 2000
        busy.synchronize()
        assert other.zeros(600, "u1").size and device.pool.reserved == 2000


def test_idle_blocks_make_room_for_one_of_another_size():
    with UnpooledSimulator("1MiB") as simulator, Device(simulator) as device:
        stream = device.stream()
        for size in (300_000, 900_000, 400_000):
            stream.zeros(size, "u1").close()
        assert device.free_memory() == 2**20
