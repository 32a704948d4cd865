"""Machines that we do not have, as their drivers and libraries describe themselves."""

import ctypes
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ferrule.driver import host, nvrtc, nvrtc_library
from ferrule.driver.protocol import Limits
from ferrule.ops.exact import direct, scan


@pytest.fixture
def unchosen(compiler):
    """NVRTC is chosen anew, in the test and after it."""
    nvrtc._bindings.cache_clear()
    yield
    nvrtc._bindings.cache_clear()


@pytest.mark.parametrize(("bindings", "driver"), [("12.9.0", 12), ("13.0.0", 12), ("12.9.0", 13)])
def test_nvrtc_12_is_loaded_where_the_path_finder_took_13(unchosen, monkeypatch, bindings, driver):
    monkeypatch.setattr("cuda.bindings.__version__", bindings)
    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", lambda: (0, 13, 0))
    monkeypatch.setattr(nvrtc, "driver_version", lambda: (driver, 4))
    monkeypatch.setattr(nvrtc_library, "load", lambda major: f"NVRTC {major}")
    assert nvrtc._bindings() == "NVRTC 12"


def test_each_version_is_taken_from_its_own_wheel(tmp_path, monkeypatch):
    files = [
        *(
            "cu13/lib/libnvrtc.so.13",
            "cu13/include/cuda_fp16.h",
            "cuda_runtime/include/cuda_fp16.h",
        ),
        *("cuda_nvrtc/lib/libnvrtc-builtins.so.12.6", "cuda_nvrtc/lib/libnvrtc.so.12"),
    ]
    paths, opened = [tmp_path / "nvidia" / file for file in files], []
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(ctypes, "CDLL", opened.append)
    nvrtc_library.load(12)
    assert opened == list(map(str, paths[3:]))
    assert nvrtc_library.headers_of(12) == str(paths[2].parent)


def test_a_library_of_our_choice_compiles_as_the_bindings_do(compiler, monkeypatch):
    arguments = "template <class T> __global__ void f(T* x) { *x = 1; }", "f<int>", "sm_80", [], {}
    expected, target = nvrtc.compile_kernel(*arguments), nvrtc.architecture((9, 0))
    library = nvrtc_library.load(nvrtc.version()[0])
    monkeypatch.setattr(nvrtc, "_bindings", lambda: library)
    assert (nvrtc.compile_kernel(*arguments), nvrtc.architecture((9, 0))) == (expected, target)
    with pytest.raises(nvrtc.CompileError, match="undefined"):
        nvrtc.compile_kernel("__global__ void f() { g(); }", "f", "sm_80", [], {})


@pytest.mark.parametrize(("integrated", "free"), [(False, 1005), (True, 9005)])
def test_a_card_that_shares_the_hosts_memory_counts_the_file_cache_as_free(
    monkeypatch, integrated, free
):
    cuda = pytest.importorskip("ferrule.driver.cuda")
    monkeypatch.setattr(cuda, "call", lambda name: [1000, 10_000])
    monkeypatch.setattr(host, "available_memory", lambda: 9000)
    card = SimpleNamespace(
        _shares_host_memory=integrated,
        _pool=SimpleNamespace(idle=5),
        limits=SimpleNamespace(total_memory=10_000),
    )
    assert cuda.CudaDriver.available_memory(card) == free


def test_slow_float64_makes_the_plans_refine_less():
    hopper = Limits((9, 0), 132, 227 * 1024, 80 << 30)
    geforce = replace(hopper, compute_capability=(8, 9), multiprocessors=128, float64_slowdown=64)
    fast, slow = (
        SimpleNamespace(device=SimpleNamespace(kind="cuda", limits=limits))
        for limits in (hopper, geforce)
    )
    assert direct.suits(fast, 500_000, 384, 1, 10, True)
    assert not direct.suits(slow, 500_000, 384, 1, 10, True)
    assert direct.suits(slow, 50_000, 384, 1, 10, True)
    assert 4 * scan.rescan_pairs(slow, 384) < scan.rescan_pairs(fast, 384)


def test_the_card_says_how_slow_its_float64_is(gpu):
    assert gpu.limits.float64_slowdown >= 2
    assert gpu.limits.compute_capability != (9, 0) or gpu.limits.float64_slowdown == 2


def test_windows_is_asked_for_its_memory(monkeypatch):
    def fill(status):
        assert ctypes.c_uint32.from_buffer(status).value == ctypes.sizeof(status) == 64
        status[1:3] = 8 << 20, 3 << 20

    windows = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill))
    monkeypatch.setattr(ctypes, "windll", windows, raising=False)
    monkeypatch.setattr(host, "_cgroup_memory", list)
    assert (host.total_memory(), host.available_memory()) == (8 << 20, 3 << 20)
