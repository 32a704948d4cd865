"""Each way in which opening CUDA can fail says what was tried and how to fix it."""

import sys
from types import SimpleNamespace

import pytest

import ferrule.driver
from ferrule import Device, DeviceError, UnavailableError
from ferrule.driver import discovery, nvrtc
from ferrule.runtime import device as device_module
from ferrule.testing import Simulator


@pytest.fixture
def machine(monkeypatch):
    """A machine on which everything works, until a test changes it."""
    state = SimpleNamespace(init=0, driver=(13, 0), cards=1, open=lambda ordinal: "opened")
    library = SimpleNamespace(cuInit=lambda flags: state.init, cuGetErrorName=lambda *_: 0)
    cuda = SimpleNamespace(call=lambda name: state.cards, CudaDriver=lambda n: state.open(n))
    monkeypatch.setattr(discovery, "_initialised_in", None)
    monkeypatch.setattr(discovery, "load_library", lambda: library)
    monkeypatch.setattr(discovery, "driver_version", lambda: state.driver)
    monkeypatch.setattr(nvrtc, "_version", lambda: (13, 0))
    monkeypatch.setattr(ferrule.driver, "cuda", cuda, raising=False)
    assert discovery.open_cuda(0) == "opened"
    return state


def raiser(error):
    def call(*arguments):
        raise error

    return call


def test_no_driver_library(monkeypatch):
    monkeypatch.setattr("ferrule.driver.library._LIBRARY", "libcuda-absent.so")
    with pytest.raises(UnavailableError, match="libcuda-absent.so.*Install the driver"):
        Device("cuda")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"init": 100}, "sees no GPU.*CUDA_VISIBLE_DEVICES"),
        ({"init": 803}, "cuInit failed with 803.*nvidia-smi"),
        ({"driver": (11, 8)}, "CUDA 11.8.*Update the driver"),
        ({"driver": (12, 6)}, r"NVRTC is version 13.0.*12.6.*ferrule\[cu12\]"),
        ({"cards": 0}, "no cuda:0"),
        ({"open": raiser(DeviceError("busy"))}, "context on cuda:0 failed: busy.*nvidia-smi"),
    ],
)
def test_driver_versions_and_context(machine, change, message):
    vars(machine).update(change)
    with pytest.raises(UnavailableError, match=message):
        Device("cuda")


def test_no_bindings(machine, monkeypatch):
    monkeypatch.delattr(ferrule.driver, "cuda")
    monkeypatch.setitem(sys.modules, "ferrule.driver.cuda", None)
    with pytest.raises(UnavailableError, match=r"cuda-bindings.*ferrule\[cu13\]"):
        Device("cuda")


def test_no_compiler(machine, monkeypatch):
    monkeypatch.setattr(nvrtc, "_version", raiser(RuntimeError("libnvrtc not found")))
    with pytest.raises(UnavailableError, match=r"libnvrtc not found.*ferrule\[cu13\]"):
        Device("cuda")


def test_a_probe_kernel_that_does_not_load(compiler, monkeypatch):
    card = Simulator()
    card.kind, card.limits = "cuda", SimpleNamespace(compute_capability=(8, 0))
    card.fail("load")
    monkeypatch.setattr(device_module, "open_cuda", lambda ordinal: card)
    monkeypatch.setattr(device_module, "_probed", set())
    with pytest.raises(UnavailableError, match="(?s)probe kernel.*in load.*Update the driver"):
        Device("cuda")
    assert "close" in card.calls
