"""A test that is marked `rapids` runs in a process of its own.

Importing cuDF replaces CuPy's allocator, a crash must not hide other tests, and how the
interpreter exits is part of the answer. So these tests take no fixtures.
"""

import importlib.util
import os
import subprocess
import sys

import pytest

RUN = """
import runpy, warnings, numpy
numpy.row_stack = numpy.vstack  # Older releases of numba-cuda, which cuDF imports, need the name.
test = runpy.run_path({path!r})[{name!r}]
warnings.filterwarnings("error", ".*ferrule could not|.*through the host")
kept_until_exit = test(**{arguments!r})
"""


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("rapids"):
        return None
    if not all(map(importlib.util.find_spec, ("cudf", "cuvs"))):
        pytest.skip("cuDF and cuVS are not installed")
    arguments = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    code = RUN.format(path=str(pyfuncitem.path), name=pyfuncitem.originalname, arguments=arguments)
    command = [sys.executable, "-X", "faulthandler", "-u", "-c", code]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    if done.returncode or "Exception ignored" in done.stderr:
        report = f"exit status {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-6000:]}"
        pytest.fail(report, pytrace=False)
    return True
