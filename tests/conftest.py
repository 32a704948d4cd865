"""Fixtures for every test: the devices, and the rule for tests that need a GPU."""

import functools
import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import ferrule

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Workers and subprocesses inherit the folder, so each kernel is compiled once in a run.
    if "FERRULE_CACHE_DIR" not in os.environ:
        folder = os.environ["FERRULE_CACHE_DIR"] = tempfile.mkdtemp(prefix="ferrule-kernels-")
        config.add_cleanup(functools.partial(shutil.rmtree, folder, ignore_errors=True))
    if used := os.environ.get("FERRULE_KERNELS_USED"):
        note_kernels_in(Path(used))


def note_kernels_in(folder):
    """For `make sanitize`: a file for each kernel that a GPU is given to launch."""
    from ferrule.runtime.lifecycle import DeviceState

    load = DeviceState.load

    def noting(device, kernel):
        if device.scheduler.driver.kind == "cuda":
            (folder / f"{kernel.name}.{os.urandom(4).hex()}").write_text(kernel._source, "utf-8")
        return load(device, kernel)

    DeviceState.load = noting


@functools.cache
def why_no_gpu():
    try:
        ferrule.Device("cuda").close()
    except ferrule.UnavailableError as error:
        return str(error)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.gpu)
    # The mutation test takes as long as all others do on many cores, so it starts first.
    items.sort(key=lambda item: item.path.name != "test_mutants.py")


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would go through every imported library


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if os.environ.get("FERRULE_REQUIRE_GPU") == "1":
            pytest.fail(f"a GPU is required: {reason}", pytrace=False)
        pytest.skip("no usable GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """An open device of each kind in turn."""
    with ferrule.Device(request.param) as opened:
        yield opened


@pytest.fixture
def gpu():
    """An open CUDA device. A test that asks for it is marked `gpu`."""
    with ferrule.Device("cuda") as opened:
        yield opened
