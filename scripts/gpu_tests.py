"""Run the tests with a GPU required, and record what passed in gpu-verified.json.

    python scripts/gpu_tests.py [--output PATH] [options for pytest]
    python scripts/gpu_tests.py --changed

The record vouches for the whole suite, so options that select tests are refused.
"""

import argparse
import datetime
import hashlib
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
# What runs on the GPU or drives it. Tables and the command line stay on the host.
GPU_LAYERS = ("driver", "protocols", "runtime", "ops", "core", "algorithms", "rapids")
LIBRARIES = ("cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12", "numpy", "pyarrow")
PARTNERS = ("torch", "cupy-cuda13x", "cupy-cuda12x", "jax")
PARTNERS += tuple(f"{name}-cu{cuda}" for name in ("cudf", "cuvs", "rmm") for cuda in (12, 13))
# Options that change how tests run or are reported, never which.
SWITCHES = ("-q", "-v", "-x", "-l")
VALUED = ("-n", "-r", "--tb", "--timeout", "--durations", "--maxfail", "--dist", "--color")


def digests(root: Path = ROOT) -> dict[str, str]:
    package = root / "src" / "ferrule"
    return {
        path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(package.rglob("*"))
        if path.suffix in (".cu", ".cuh")
        or path.name == "cudf.py"
        or (path.suffix == ".py" and path.relative_to(package).parts[0] in GPU_LAYERS)
    }


def changed(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return sorted(name for name in then | now if then.get(name) != now.get(name))


def list_changed(record: Path) -> None:
    if not record.exists():
        print(f"There is no {record.name}: nothing has been verified on a GPU.")
        return
    names = changed(json.loads(record.read_text())["files"], digests())
    print(f"Files changed since the last GPU test run: {len(names)}")
    for name in names:
        print(f"  {name}")


def outcomes(report: Path) -> tuple[int, list[str]]:
    """How many tests passed, and why the others were skipped."""
    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = [skip.get("message", "") for case in cases for skip in case.iter("skipped")]
    return len(cases) - len(skips), sorted(set(skips))


def describe_machine() -> dict[str, object]:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    versions = {"python": platform.python_version()}
    try:
        versions["driver"] = subprocess.check_output(query, text=True).split()[0]
    except (OSError, subprocess.CalledProcessError):
        versions["driver"] = "unknown"
    for name in LIBRARIES + PARTNERS:
        for distribution in importlib.metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)

    sys.path.insert(0, str(ROOT / "src"))
    import ferrule

    with ferrule.Device("cuda") as device:
        capability = ".".join(map(str, device.limits.compute_capability))
        return {"card": device.name, "compute_capability": capability, "versions": versions}


def run_tests(record: Path, options: list[str]) -> int:
    environment = os.environ | {"FERRULE_REQUIRE_GPU": "1", "PYTEST_ADDOPTS": ""}
    before = digests()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        command = [sys.executable, "-m", "pytest", "-n", "auto", "--maxprocesses", "16"]
        # No signal ends a wait for the card, so a test that hangs there is named and killed.
        command += ["-o", "faulthandler_timeout=150", "-o", "faulthandler_exit_on_timeout=true"]
        status = subprocess.call(
            [*command, f"--junitxml={report}", *options], cwd=ROOT, env=environment
        )
        if status:
            print(f"The tests did not pass, so {record} was not written.", file=sys.stderr)
            return status
        passed, skipped = outcomes(report)
    if edited := changed(before, digests()):
        print(f"Edited during the run, so not verified: {', '.join(edited)}", file=sys.stderr)
        return 1
    facts = {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        **describe_machine(),
        "tests_passed": passed,
        "reasons_for_skips": skipped,
        "files": before,
    }
    record.write_text(json.dumps(facts, indent=2) + "\n")
    print(f"Wrote {record}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--output", type=Path, default=ROOT / "gpu-verified.json", metavar="PATH")
    parser.add_argument("--changed", action="store_true", help="list files edited since; no tests")
    for_pytest = parser.add_argument_group("passed on to pytest")
    for name in SWITCHES:
        for_pytest.add_argument(name, dest="options", action="append_const", const=name)
    for name in VALUED:
        template = f"{name}={{}}" if name.startswith("--") else f"{name}{{}}"
        for_pytest.add_argument(
            name, dest="options", action="append", type=template.format, metavar="VALUE"
        )
    arguments, others = parser.parse_known_args()
    if others:
        parser.error(
            f"{' '.join(others)}: this could leave tests out, and the record vouches for all. "
            "To run some tests, use FERRULE_REQUIRE_GPU=1 python -m pytest."
        )
    if arguments.changed:
        list_changed(arguments.output)
        return 0
    return run_tests(arguments.output, arguments.options or [])


if __name__ == "__main__":
    sys.exit(main())
