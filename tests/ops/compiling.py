"""Compiles kernels with NVRTC, which needs no GPU, and reads the assembler's report."""

import re

import pytest

from ferrule.driver import nvrtc
from ferrule.errors import UnavailableError

REPORT = r"entry function '(\w+)'.*?(\d+) bytes stack frame.*?Used (\d+) registers"


def reports_of(source, name, target, options, headers):
    """Each kernel's registers and bytes of local memory, and the whole log."""
    try:
        nvrtc.version()
    except UnavailableError as error:
        pytest.skip(str(error))
    options = [*options, "--ptxas-options=-v"]
    if nvrtc.version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's cache has no report
    log = nvrtc.compile_kernel(source, name, target, options, headers).log
    found = re.findall(REPORT, log, re.DOTALL)
    own = [report for report in found if "ferrule_parameters" not in report[0]]
    return {kernel: (int(registers), int(local)) for kernel, local, registers in own}, log


def report_of(kernel, target):
    """The registers and the bytes of local memory that a kernel uses, and the whole log."""
    reports, log = reports_of(kernel._source, kernel.name, target, kernel._options, kernel._headers)
    return *reports[kernel.name], log
