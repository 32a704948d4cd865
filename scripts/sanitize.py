"""Run the tests marked `sanitize` under compute-sanitizer, and check that they reach every kernel.

    python scripts/sanitize.py [--tools memcheck racecheck] [--jobs N] [tests or options for pytest]

With `--tools none` there is only the check. Naming tests runs those instead, without the check.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
ENTRY = re.compile(r"__global__ void\s+(?:\w+(?:bounds__\([^)]*\)|BOUNDS)\s+)?(\w+)\(")
NEVER_LAUNCHED = {"probe"}  # Opening a card only loads it.


def every_kernel() -> set[tuple[str, str]]:
    """The name of each, and the text of its file."""
    sources = [path.read_text("utf-8") for path in (ROOT / "src").rglob("*.cu")]
    kernels = {(name, source) for source in sources for name in ENTRY.findall(source)}
    if len(kernels) != sum(source.count("__global__") for source in sources):
        sys.exit("A kernel's declaration was not understood.")
    return {kernel for kernel in kernels if kernel[0] not in NEVER_LAUNCHED}


def left_out(folder: Path) -> list[str]:
    """`folder` has a file for each kernel that was used, which holds its source."""
    used = {(path.stem, path.read_text("utf-8")) for path in folder.iterdir()}
    return sorted(name for name, _ in every_kernel() - used)


def collect(selection: list[str]) -> list[str]:
    marks = "gpu" if any(Path(ROOT, word.split("::")[0]).exists() for word in selection) else ""
    command = [*PYTEST, "--collect-only", "-m", marks or "gpu and sanitize"]
    if not marks:  # Collecting every file would import all that the suite tests against.
        files = (ROOT / "tests").rglob("test_*.py")
        command += [str(file) for file in files if "mark.sanitize" in file.read_text("utf-8")]
    done = subprocess.run([*command, *selection], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return [line for line in done.stdout.splitlines() if line.startswith("tests/") and "::" in line]


def run(tool: str, tests: list[str]) -> bool:
    sanitizer = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
    # To show a host backtrace, some versions keep Python's frames, and with them every array that
    # those name. Memory is then never freed, and a test with a `memory=` limit goes over it.
    sanitizer += ["--show-backtrace", "device"]
    command = [*sanitizer, "--error-exitcode", "1"] if tool != "none" else []
    done = subprocess.run(
        [*command, *PYTEST, "--tb=short", "--durations=2", *tests],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    lines = (done.stdout + done.stderr).splitlines()
    print(f"{tool}:", *(lines if done.returncode else lines[-4:]), sep="\n  ", flush=True)
    return not done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--tools", nargs="+", default=["memcheck", "racecheck"], metavar="TOOL")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16))
    arguments, selection = parser.parse_known_args()
    tests, passed = collect(selection), []
    shares = [tests[i :: arguments.jobs] for i in range(min(arguments.jobs, len(tests)))]
    with tempfile.TemporaryDirectory() as used, tempfile.TemporaryDirectory() as cache:
        os.environ.update(FERRULE_REQUIRE_GPU="1", FERRULE_KERNELS_USED=used)
        os.environ.setdefault("FERRULE_CACHE_DIR", cache)
        for tool in arguments.tools:  # In turn: the card is shared by time, and racecheck is slow.
            with ThreadPoolExecutor(arguments.jobs) as threads:
                passed += threads.map(partial(run, tool), shares)
        missing = [] if selection else left_out(Path(used))
    if missing:
        print(f"No test marked `sanitize` launches: {', '.join(missing)}")
    print(f"{sum(passed)} of {len(passed)} runs passed, over {len(tests)} tests.")
    return int(bool(missing) or not all(passed))


if __name__ == "__main__":
    sys.exit(main())
