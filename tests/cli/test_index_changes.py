"""`index add`, `remove` and `calibrate`."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferrule
from ferrule.algorithms.index.storage.locking import exclusively
from ferrule.tables.stores import locate
from tests.algorithms.index.kinds import embeddings
from tests.cli.running import COMMAND, ENVIRONMENT


@pytest.fixture(autouse=True)
def saved(cli, docs):
    np.save("origin.npy", [[0.0, 1.0]])
    cli("index build docs.parquet --id id --keep year --keep title -o docs.ferrule")


def new_documents(name, ids, start):
    embedding = [[start + x, 1.0] for x in range(len(ids))]
    columns = {"year": [2030] * len(ids), "title": ids, "id": ids, "embedding": embedding}
    pq.write_table(pa.table(columns), name)


def everything(cli, column="neighbor_id", index="docs.ferrule"):
    return cli(f"index search {index} --queries origin.npy -k 99").column(column)


def test_add_replace_and_remove(cli):
    new_documents("new.parquet", ["b", "f"], 20)
    done = cli("index add docs.ferrule new.parquet --replace")
    assert "6 rows now: added 2 rows from number 5 on, replacing 1" in done.err
    assert "removed 2 rows" in cli("index remove docs.ferrule --where year<2021").err
    assert everything(cli) == list("debf") and everything(cli, "neighbor") == list("3456")
    assert everything(cli, "neighbor_year") == ["2021", "", "2030", "2030"]
    lines = cli("index info docs.ferrule").out.splitlines()
    assert {"Rows        4 (3 removed)", "Kept        year (int64), title (string)"} <= set(lines)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gone.txt", "\ufeffa\r\n\r\nc \r\nnobody".encode()),
        ("gone.txt", "a\nc\n".encode("utf-16")),
        ("gone.csv", b"why,ID\nold,a\nold,c\n"),
        ("gone.csv", b"id\na\nc\n"),
        ("gone.jsonl", b'{"id": "a"}\n{"id": "c"}\n'),
    ],
)
def test_ids_come_from_a_table_or_a_list(cli, name, content):
    Path(name).write_bytes(content)
    assert cli(f"index remove docs.ferrule --ids {name}").code == 0
    assert everything(cli) == list("bde")


def test_text_files_keep_their_spelling_and_are_tested_by_value(cli):
    Path("one.csv").write_text("key,price,zip,x,y\n007,1.10,A1,1,1\n8,20,B2,2,1\n")
    Path("two.csv").write_text("y,x,zip,price,key\n1,3,01,3,7\n1,4,02,40,9\n")
    Path("gone.txt").write_text("7\n")
    cli("index build one.csv --column x,y --id key --keep price --keep zip -o shop")
    assert cli("index add shop two.csv").code == 0
    assert everything(cli, "neighbor_price", "shop") == ["1.10", "20", "3", "40"]
    assert everything(cli, "neighbor_zip", "shop") == ["A1", "B2", "01", "02"]
    cli("index remove shop --ids gone.txt")
    cli("index remove shop --where price>30")
    assert everything(cli, index="shop") == ["007", "8"]


def test_calibrate_is_saved(cli):
    for name, values in zip(("rows", "asked"), embeddings(6000, 300, hidden=2), strict=True):
        np.save(name, values)
    cli("index build rows.npy -o big")
    tuning = cli("index calibrate big --queries asked.npy -k 5 --recall 0.9").err.split(": ")[1]
    tuning = tuning.partition(";")[0]
    assert tuning.startswith("probes=") and tuning.endswith("on a sample of queries)")
    assert f"Calibrated  k=5, recall=0.9: {tuning}" in cli("index info big").out
    assert tuning in cli("index search big --queries asked.npy -k 5 --recall 0.9").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("add docs.ferrule origin.npy", "need the index's ids"),
        ("add docs.ferrule docs.parquet --keep embedding", "cannot begin to keep"),
        ("add docs.ferrule absent.parquet", "absent.parquet"),
        ("add absent docs.parquet", "No such file"),
        ("add docs.parquet docs.ferrule", "not a ferrule index"),
        ("remove docs.ferrule", "either --ids or --where"),
        ("remove docs.ferrule --ids docs.parquet --where year=1", "either --ids or --where"),
        ("remove docs.ferrule --where colour=red", "no column 'colour'"),
        ("remove docs.ferrule --ids headless.csv", "no column 'id'"),
        ("remove docs.ferrule --ids absent.txt", "absent.txt"),
        ("calibrate docs.ferrule --queries origin.npy --recall 95", "at most 1"),
    ],
)
def test_mistakes_exit_with_2_and_change_nothing(cli, tmp_path, line, message):
    Path("headless.csv").write_text("a\nb\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli(f"index {line}")
    assert done.code == 2 and message in done.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("add docs.ferrule docs.parquet", "--raw"),
        (
            "remove docs.ferrule --where year<2021",
            "--dims=1 --keep=year --column=embedding --decode=float32 --skip-invalid --raw",
        ),
        ("calibrate docs.ferrule --queries origin.npy", "--keep=year --raw"),
    ],
)
def test_options_that_would_have_no_effect_are_refused(cli, line, options):
    before = Path("docs.ferrule").read_bytes()
    for option in options.split():
        done = cli(f"index {line} {option}")
        assert done.code == 2 and f"No such option: {option.partition('=')[0]}" in done.err
    assert Path("docs.ferrule").read_bytes() == before


def test_add_reads_rows_as_its_options_say(cli):
    cells = [np.float32(row).tobytes() for row in ([20, 1, 99], [np.nan, 1, 99])]
    columns = {"year": [2030] * 2, "title": ["t"] * 2, "key": ["f", "g"], "other": cells}
    pq.write_table(pa.table(columns | {"embedding": [[0.0, 1.0]] * 2}), "new.parquet")
    options = "--column other --id key --decode float32 --dims 2 --skip-invalid"
    assert cli(f"index add docs.ferrule new.parquet {options}").code == 0
    assert everything(cli) == list("abcdef") and float(everything(cli, "distance")[-1]) == 20


def test_commands_that_change_one_file_take_turns(cli):
    Path("link").symlink_to("docs.ferrule")
    new_documents("f.parquet", ["f"], 20)
    new_documents("g.parquet", ["g"], 30)
    lines = [["docs.ferrule", "f.parquet"], ["link", "g.parquet"]]
    with exclusively(locate("docs.ferrule"), pytest.fail):
        how = {"env": ENVIRONMENT, "stderr": subprocess.PIPE, "text": True}
        commands = [
            subprocess.Popen([*COMMAND, "index", "add", "--device=cpu", *line], **how)
            for line in lines
        ]
        assert all("waiting for another" in command.stderr.readline() for command in commands)
        with ferrule.load("docs.ferrule") as index:
            index.remove(ids="a")
            index.save("docs.ferrule")
    assert all("added 1 row" in command.communicate()[1] for command in commands)
    assert everything(cli) == list("bcdefg")


KILLED = """
import os, signal
from ferrule.algorithms.index.storage import file_format
from ferrule.cli import run

file_format.os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
run("index add docs.ferrule docs.parquet --device cpu".split())
"""


def test_a_killed_command_changes_nothing_and_holds_nobody_up(cli):
    before = Path("docs.ferrule").read_bytes()
    done = subprocess.run([sys.executable, "-c", KILLED], env=ENVIRONMENT)
    assert done.returncode == -signal.SIGKILL and Path("docs.ferrule").read_bytes() == before
    assert "waiting" not in cli("index add docs.ferrule docs.parquet").err
    assert everything(cli) == list("aabbccddee")


def test_a_list_of_ids_is_split_at_the_given_separator(cli):
    Path("gone.csv").write_text("id:why\na:old\n")
    assert "removed 1 row" in cli("index remove docs.ferrule --ids gone.csv --separator :").err
