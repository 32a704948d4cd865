"""The CPU path where POSIX's names are absent, and an open or mapped file cannot be replaced."""

import ast
import ntpath
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.tables import location

ABSENT = {
    "os": "register_at_fork fork sysconf sched_getaffinity sched_setaffinity pread preadv pwrite "
    "posix_fallocate posix_fadvise getuid geteuid fchmod chown statvfs mkfifo nice killpg "
    "fdatasync O_NONBLOCK O_DIRECTORY O_CLOEXEC O_NOFOLLOW O_TMPFILE",
    "signal": "SIGHUP SIGPIPE SIGKILL SIGALRM SIGUSR1 pthread_sigmask pthread_kill",
    "mmap": "MAP_SHARED MAP_PRIVATE PROT_READ MADV_HUGEPAGE MADV_WILLNEED",
}
MODULES = {"fcntl", "resource", "pwd", "grp", "termios"}
COMMAND = f"""
import mmap, os, signal, sys, subprocess, tempfile, threading, logging, random, secrets
import asyncio, concurrent.futures.thread, pyarrow.dataset  # On Windows, these know what is absent.
for module, names in {ABSENT!r}.items():
    for name in set(names.split()) - {{"O_NONBLOCK"}}:  # Python 3.12's rmtree uses it on Linux
        vars(sys.modules[module]).pop(name, None)
tempfile._O_TMPFILE_WORKS = False
rename = os.replace

def replace(source, target):
    held = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
    held += [line.split()[-1] for line in open("/proc/self/maps")]
    if os.path.realpath(source) in held or os.path.realpath(target) in held:
        raise PermissionError(13, "The file is being used by another process")
    rename(source, target)

os.replace = replace
import ferrule
from ferrule import cli
for line in sys.argv[1:]:
    assert cli.run(line.split()) == 0, line
index = ferrule.load("docs.index")
before = index.search("docs.parquet", k=2).indices
index.save("docs.index")
assert (index.search("docs.parquet", k=2).indices == before).all()
assert (ferrule.load("docs.index").search("docs.parquet", k=2).indices == before).all()
cli._unwind_on_signals()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="finds open files through /proc")
def test_the_commands_run_and_replace_their_files(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 8)).tolist()
    pq.write_table(
        pa.table({"id": [f"文{i}" for i in range(300)], "x": rows}), tmp_path / "docs.parquet"
    )
    commands = [
        "doctor",
        *["knn docs.parquet -k 2 --id id -o out.csv"] * 2,
        "knn docs.parquet -k 2 --id id",
        "dedup docs.parquet --id id -o out.parquet",
        "kmeans docs.parquet --clusters 3 -o out.parquet",
        "pca docs.parquet -n 2 -o out.npy",
        "knn out.npy -k 1 -o out.arrow",
        "index build docs.parquet --id id -o docs.index",
        "index search docs.index --queries docs.parquet -k 2 -o out.csv",
    ]
    settings = {"FERRULE_DEVICE": "cpu", "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(
        [sys.executable, "-c", COMMAND, *commands],
        cwd=tmp_path,
        env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]


def test_a_file_that_uses_a_posix_name_asks_first_whether_it_is_there():
    for path in Path(ferrule.__file__).parent.rglob("*.py"):
        text = path.read_text("utf-8")
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                assert not MODULES & {alias.name for alias in node.names}, path
            owner = getattr(getattr(node, "value", None), "id", None)
            if isinstance(node, ast.Attribute) and node.attr in ABSENT.get(owner, "").split():
                assert f'attr({owner}, "{node.attr}"' in text, f"{path}:{node.lineno}"


def test_a_path_with_a_drive_and_backslashes(monkeypatch):
    windows = SimpleNamespace(path=ntpath, sep="\\", getcwd=lambda: "C:\\work")
    monkeypatch.setattr(location, "os", windows)
    file = location.Location("data.v2\\year=2024\\part")
    assert (file.basename, file.suffix) == ("part", "")
    folders = [folder.path for folder in file.parent.parent.outwards()]
    assert folders == ["C:/work/data.v2", "C:/work", "C:/"]
    assert file.is_below(location.Location("C:\\work"))
