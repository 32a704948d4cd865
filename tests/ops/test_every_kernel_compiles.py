"""Every kernel in the package compiles for the oldest and the newest card, and does not spill."""

import re
from pathlib import Path

import pytest

import ferrule
from ferrule.ops.common.kernels import kernel_files
from tests.ops.compiling import reports_of

PACKAGE = Path(ferrule.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.cu"))
# What launchers define. A file gets those that it mentions, and fails to compile without others.
SHARED = {
    **{"ELEMENT": "float", "QUERY": "double", "NEEDS_DOUBLE": 0, "PRODUCT": 0, "CODES": 1},
    **{"BITS": "unsigned", "WIDE": 0, "SIGNED": 0, "INFINITY_BITS": "0x7f800000ull"},
    **{"WORD": "int", "SOURCE": "float16", "TARGET": "float32", "OFFSET": "int32"},
}
DEFINES = {
    "sm_75": SHARED | {"LANES": 8, "LINES": 1, "INT8": 0, "HOPPER": 0, "BUFFERS": 1},
    "sm_90a": SHARED | {"LANES": 32, "LINES": 3, "INT8": 1, "HOPPER": 1},
}
# The bytes of local memory that are put up with, by kernel and target.
SPILLS = {
    # Turing has no asynchronous copy, so its main loop's copies pass through registers.
    ("scan", "sm_75"): 8,
    ("filtered_scan", "sm_75"): 96,
    ("nearest", "sm_75"): 128,
    ("multiply_columns", "sm_75"): 16,  # it converts to float16 one value at a time
    ("find_means", "sm_90a"): 8,  # around its calls of float64 division
    ("find_means", "sm_75"): 8,  # the same, under NVRTC 13.0
    # Runs once per query in 64 registers. Some compilers park a few words between phases.
    ("small_batch_refine", "sm_75"): 32,
    ("small_batch_refine", "sm_90a"): 32,
}


def headers_for(path):
    folders = PACKAGE / "ops" / "include", path.parent
    return {h.name: h.read_text("utf-8") for folder in folders for h in folder.glob("*.cuh")}


def with_its_headers(source, headers):
    included = (
        with_its_headers(headers[n], headers) for n in re.findall('#include "(.+)"', source)
    )
    return source + "".join(included)


@pytest.mark.parametrize("target", DEFINES)
@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.relative_to(PACKAGE).as_posix())
def test_a_file_compiles(path, target):
    source, headers = path.read_text("utf-8"), headers_for(path)
    text = with_its_headers(source, headers)
    free = set(re.findall(r"\w+", text)) - set(re.findall(r"(\w+) =[^=]", text))
    defines = {name: value for name, value in DEFINES[target].items() if name in free}
    if ("kmeans" in path.parts or path.name == "route.cu") and "INT8" in defines:
        defines["INT8"] = 0  # these multiply float16 codes only
    options = [f"-D{name}={value}" for name, value in defines.items()]
    name = re.search(r"__global__.*?\b(?!__launch)(\w+)\((?!\d)", source, re.DOTALL)[1]
    reports, log = reports_of(source, name, target, options, headers)
    assert len(reports) == source.count("__global__")
    for kernel, (_, local) in reports.items():
        assert local <= SPILLS.get((kernel, target), 0), kernel
    if target == "sm_90a":
        assert "Performance Loss" not in log and "ignored" not in log


def test_every_kernel_of_the_operations_has_a_name_of_its_own():
    sources = [path.read_text("utf-8") for path in (PACKAGE / "ops").rglob("*.cu")]
    assert len(kernel_files()) == sum(source.count("__global__") for source in sources)
