"""`ferrule doctor`, `--version` and `--help`."""

import re

import pytest

import ferrule
from ferrule.driver import library, nvrtc


def report(done):
    return {line[:9].strip(): line[9:] for line in done.out.splitlines()}


def test_it_reports_the_device_and_the_cache(cli, device, monkeypatch, tmp_path):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "kernels"))
    done = cli(f"doctor --device {device.kind}")
    lines = report(done)
    assert done.code == 0 and lines["Driver"] and lines["NVRTC"] and "free of" in lines["Memory"]
    assert lines["Device"].startswith(device.name)
    assert lines["Cache"].startswith(str(tmp_path / "kernels"))
    assert ("Why CPU" in lines) == (device.kind == "cpu")


def test_it_names_the_cpu_kernels(cli, monkeypatch):
    monkeypatch.setenv("FERRULE_CPU", "portable")
    monkeypatch.setenv("FERRULE_THREADS", "3")
    assert report(cli("doctor"))["CPU"] == "portable kernels, 3 threads"
    monkeypatch.setenv("FERRULE_CPU", "mmx")
    assert "this processor runs" in report(cli("doctor"))["CPU"]


def test_it_says_why_auto_chose_the_cpu(cli, monkeypatch):
    monkeypatch.delenv("FERRULE_DEVICE")
    with ferrule.Device("auto") as device:
        assert report(cli("doctor")).get("Why CPU") == device.fallback_reason


def test_a_device_that_does_not_open_fails_after_the_report(cli):
    done = cli("doctor --device cuda:99")
    assert done.code == 1 and "Cache" in report(done)


def test_version(cli):
    assert cli("--version").out == f"ferrule {ferrule.__version__}\n"


def test_no_summary_in_the_list_of_commands_is_cut_short(cli):
    assert "..." not in cli("--help").out.partition("Commands:")[2]


@pytest.mark.parametrize(("driver", "advice"), [(None, None), ((12, 6), "cu12"), ((13, 0), "cu13")])
def test_it_advises_the_extra_for_the_driver_and_none_without_one(cli, monkeypatch, driver, advice):
    def absent():
        raise ImportError("No module named 'cuda'")

    monkeypatch.setattr(nvrtc, "_version", absent)
    monkeypatch.setattr(library, "_LIBRARY", "libcuda-absent.so")
    if driver:
        monkeypatch.setattr(library, "driver_version", lambda: driver)
    done = cli("doctor --device cpu")
    assert re.findall(r"cu1\d", done.out.partition("Cache")[0]) == ([advice] if advice else [])
