"""The record of the last GPU test run, and the command that writes it."""

import json
import subprocess
import sys

import pytest

from scripts import gpu_tests


def command(*arguments):
    script = gpu_tests.ROOT / "scripts" / "gpu_tests.py"
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)


def test_the_record_covers_kernels_and_what_drives_them(tmp_path):
    for name in ("ops/a/k.cu", "ops/h.cuh", "driver/d.py", "core/s.py", "cli/c.py", "ops/x.pyc"):
        path = tmp_path / "src" / "ferrule" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    names = [name.removeprefix("src/ferrule/") for name in gpu_tests.digests(tmp_path)]
    assert names == ["core/s.py", "driver/d.py", "ops/a/k.cu", "ops/h.cuh"]


def test_edited_new_and_removed_files_are_listed_without_failing(tmp_path):
    files = gpu_tests.digests()
    edited, new, same, *_ = files
    files |= {edited: "other", "src/gone.cu": "0"}
    del files[new]
    record = tmp_path / "record.json"
    record.write_text(json.dumps({"files": files}))
    done = command("--changed", "--output", record)
    assert done.returncode == 0
    assert {edited, new, "src/gone.cu"} <= set(done.stdout.split())
    assert same not in done.stdout.split()


@pytest.mark.parametrize("selection", ["-kscan", "-mgpu", "--lf", "tests/cli", "--co", "-qkscan"])
def test_options_that_select_tests_are_refused(tmp_path, selection):
    done = command("--output", tmp_path / "record.json", selection)
    assert done.returncode == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("body", "passes"), [("pass", True), ("1 / 0", False)])
def test_only_a_passing_run_is_recorded(tmp_path, monkeypatch, body, passes):
    (tmp_path / "test_it.py").write_text(
        f"import os\ndef test_it():\n assert os.environ['FERRULE_REQUIRE_GPU'] == '1'\n {body}\n"
    )
    monkeypatch.setattr(gpu_tests, "ROOT", tmp_path)
    monkeypatch.setattr(gpu_tests, "digests", lambda: {"k.cu": "1"})
    monkeypatch.setattr(gpu_tests, "describe_machine", lambda: {"card": "none"})
    record = tmp_path / "record.json"
    assert (gpu_tests.run_tests(record, ["-n0"]) == 0) == record.exists() == passes
    if passes:
        written = json.loads(record.read_text())
        assert (written["tests_passed"], written["files"]) == (1, {"k.cu": "1"})


def test_the_record_names_the_card(gpu):
    assert gpu_tests.describe_machine()["card"] == gpu.name
