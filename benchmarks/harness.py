"""Timing, checking and reporting, shared by every suite.

A suite is a module with `CASES`, a dict from a name such as "knn/lines" to a function that takes
a `Case`. It ends in `main(CASES)` to run alone, and `__main__.py` lists it to run with the rest.
"""

import argparse
import contextlib
import fnmatch
import gc
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks.make_lines import DEFAULT_PATH

# "ours" is set against the fastest "peer". A "variant" is ferrule run another way, as is "also",
# which is never left out. A "yardstick" is foreign work that does not give the answer.
Role = Literal["ours", "also", "variant", "peer", "yardstick"]


class Skipped(Exception):
    """The case cannot run on this machine."""


class WrongAnswer(Exception):
    """A timed answer differs from the reference."""


@dataclass
class Timing:
    label: str
    role: Role
    seconds: float | None = None
    runs: int = 0
    remark: str = ""


def repeat(call: Callable[[], Any], runs: int | None = None) -> tuple[list[float], Any]:
    """Time `call`, which must wait for its own work. Return the times and the last answer.

    Without `runs`: at least 3 runs and a quarter of a second, but no new run after 10 s.
    """
    times = []
    while True:
        answer = None  # free the last answer off the clock
        started = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - started)
        enough = sum(times) > (0.25 if len(times) >= 3 else 10)
        if len(times) == runs or (runs is None and enough):
            return times, answer


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def run_process(*command: object) -> None:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-350:]}")


def milliseconds(seconds: float | None) -> str:
    return "FAILED" if seconds is None else f"{seconds * 1e3:,.{3 if seconds < 0.01 else 1}f} ms"


class Case:
    """One piece of work, timed for ferrule and for its peers."""

    def __init__(self, name: str, options: argparse.Namespace):
        self.name = name
        self.options = options
        self.timings: list[Timing] = []
        self.notes: list[str] = []
        self.failed = False

    def size(self, full: int) -> int:
        """A row or query count: `full`, or a small share of it under --smoke."""
        return min(full, max(full // 500, 128)) if self.options.smoke else full

    def note(self, text: str) -> None:
        self.notes.append(text)
        print(f"  {text}", flush=True)

    def wants(self, role: Role) -> bool:
        if role == "variant":
            return self.options.variants
        return role in ("ours", "also") or self.options.peers

    def time(
        self,
        label: str,
        call: Callable[[], Any],
        check: Callable[[Any], str] | None = None,
        *,
        role: Role = "ours",
        warm_up: bool = True,
        runs: int | None = None,
    ) -> float | None:
        """The median time of `call`, or None if it failed or was left out.

        `check` gets the last timed answer, and returns a remark or raises `WrongAnswer`.
        """

        def measure() -> tuple[list[float], Any]:
            if warm_up:
                call()
            return repeat(call, 1 if self.options.smoke else runs)

        return self.record(label, measure, check, role=role)

    def record(self, label, measure, check=None, *, role: Role = "ours") -> float | None:
        """As `time`, for a `measure` that returns its own times and answer."""
        if not self.wants(role) or any(word in label for word in self.options.without):
            return None
        timing = Timing(label, role)
        try:
            times, answer = measure()
            timing.remark = check(answer) if check else ""
            timing.seconds, timing.runs = statistics.median(times), len(times)
        except Exception as error:
            timing.remark = f"{type(error).__name__}: {error}"[:400]
            if role in ("ours", "also", "variant"):
                self.fail()
        self.timings.append(timing)
        print(f"  {label:<28}{milliseconds(timing.seconds):>12}  {timing.remark}", flush=True)
        return timing.seconds

    def fail(self) -> None:
        """Call while handling an exception. The first of a case shows where it came from."""
        if not self.failed:
            traceback.print_exc(limit=-4, file=sys.stdout)
        self.failed = True

    def fastest(self, role: Role) -> Timing | None:
        timed = [t for t in self.timings if t.role == role and t.seconds is not None]
        return min(timed, key=lambda timing: timing.seconds, default=None)

    def summary(self) -> str:
        ours, peer = self.fastest("ours"), self.fastest("peer")
        line = f"{self.name:<26}{milliseconds(ours.seconds) if ours else '':>12}"
        if peer:
            line += f"{milliseconds(peer.seconds):>13}  {peer.label:<18}"
        if ours and peer:
            line += f"{peer.seconds / ours.seconds:6.2f}x"
        absent = [t.label for t in self.timings if t.role == "peer" and t.seconds is None]
        if absent:
            line += f"  (without {', '.join(absent)})"
        return line + ("  FAILED" if self.failed else "")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time ferrule beside its peers.")
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="cases, such as 'knn/*'")
    add("--skip", nargs="+", default=[], metavar="PATTERN", help="cases to leave out")
    add("--list", action="store_true", help="print the cases' names")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--no-peers", dest="peers", action="store_false", help="time only ferrule")
    add("--without", nargs="+", default=[], metavar="PEER", help="such as FlashLib")
    add("--no-variants", dest="variants", action="store_false", help="only ferrule's default way")
    add("--lines", type=Path, default=DEFAULT_PATH, metavar="FILE", help="made if missing")
    add("--model", type=Path, metavar="FOLDER", help="the model of `lines`; else it is downloaded")
    add("--smoke", action="store_true", help="tiny sizes, no GPU needed: the times mean nothing")
    return parser.parse_args()


def release_memory() -> None:
    gc.collect()
    if gpu := sys.modules.get("benchmarks.gpu"):
        gpu.release_memory()


def main(*suites: dict[str, Callable[[Case], None]]) -> None:
    options = parse_options()
    chosen = {
        name: run
        for suite in suites
        for name, run in suite.items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.only)
        and not any(fnmatch.fnmatch(name, pattern) for pattern in options.skip)
    }
    if not chosen:
        sys.exit("No case matches. --list prints their names.")
    if options.list:
        print("\n".join(chosen))
        return
    started = time.perf_counter()
    cases = []
    for name, run in chosen.items():
        print(f"{name}  [{time.perf_counter() - started:.0f} s]", flush=True)
        case = Case(name, options)
        try:
            run(case)
            release_memory()
        except Skipped as reason:
            print(f"  skipped: {reason}")
            continue
        except Exception:
            case.fail()
        cases.append(case)
        if options.json:  # after every case, so that a run cut short keeps what it has
            results = {
                done.name: {"timings": [*map(asdict, done.timings)], "notes": done.notes}
                for done in cases
            }
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    print(f"\n{'case':<26}{'ferrule':>12}{'fastest peer':>13}{'speed-up':>27}")
    for case in cases:
        print(case.summary())
    sys.exit(any(case.failed for case in cases))
