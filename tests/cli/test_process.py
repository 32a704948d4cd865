"""What needs a real process: terminals, pipes and signals."""

import contextlib
import os
import re
import signal
import subprocess
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.running import COMMAND, ENVIRONMENT

pty = pytest.importorskip("pty")


@contextlib.contextmanager
def started(folder, line, **streams):
    environment = ENVIRONMENT | {"FERRULE_DEVICE": "cpu", "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*COMMAND, *line.split()], cwd=folder, env=environment, **streams) as run:
        try:
            yield run
        finally:
            run.kill()


def on_a_terminal(folder, line, *streams):
    ours, theirs = pty.openpty()
    with started(folder, line, **dict.fromkeys(streams, theirs)) as run:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while part := screen.read(4096):
                shown += part
        assert run.wait() == 0
    return shown.decode()


def test_a_terminal_gets_a_short_table_in_which_ids_are_only_text(tmp_path):
    ids = ["[bold]x[/red]", "\x1b]0;title\x07", ":smile:", *map(str, range(27))]
    table = pa.table({"id": ids, "v": [[float(row)] for row in range(30)]})
    pq.write_table(table, tmp_path / "docs.parquet")
    shown = on_a_terminal(tmp_path, "knn docs.parquet -k 2 --id id", "stdout")
    assert "[bold]x[/red]" in shown and ":smile:" in shown
    assert r"\x1b]0;title\x07" in shown and "\x07" not in shown
    assert "40 more rows" in shown and shown.count("\n") < 25


@pytest.mark.usefixtures("docs")
def test_a_terminal_shows_progress_unless_quiet(tmp_path):
    line = "knn docs.parquet -o out.csv"
    assert re.search(r"\d+%", on_a_terminal(tmp_path, line, "stderr"))
    assert on_a_terminal(tmp_path, f"{line} --quiet", "stderr") == ""


def test_a_reader_that_leaves_early_causes_no_complaint(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(3000, 4)))
    with started(tmp_path, "knn rows.npy", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"query,rank,neighbor,distance\n"
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 141)


@pytest.mark.parametrize("command", ["pca rows.npy", "kmeans rows.npy -k 2 --layout pca"])
def test_a_reader_that_leaves_early_does_not_cancel_the_plot(tmp_path, command):
    pytest.importorskip("matplotlib")
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(20_000, 4)))
    with started(tmp_path, f"{command} --plot map.png", stdout=subprocess.PIPE) as run:
        assert run.stdout.readline().startswith(b"row,")
        run.stdout.close()
        assert run.wait() == 141
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_output(tmp_path, number):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((500_000, 16), np.float32))
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with started(tmp_path, "knn rows.npy -o out.parquet", stderr=subprocess.PIPE) as run:
            while len(list(tmp_path.iterdir())) == 1 and run.poll() is None:
                time.sleep(0.02)
            time.sleep(0.3)  # Into the search itself.
            run.send_signal(number)
            assert (run.wait(30), run.stderr.read()) == (128 + number, b"")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]
