"""Kernels do not spill with other types, widths and cards than those that every file gets."""

import ml_dtypes
import numpy as np
import pytest

from ferrule.ops.common.kernels import gpu_kernel, subwarp_kernel
from ferrule.ops.common.mainloop import MAINLOOPS
from ferrule.ops.pca.covariance import gpu as covariance
from ferrule.ops.top_k import gpu as top_k
from tests.ops.compiling import report_of

FLOATS = np.dtype(np.float32)
both_ends = pytest.mark.parametrize("target", ["sm_75", "sm_90a"])


@pytest.mark.parametrize("precision", ["int8", "float16"])
@pytest.mark.parametrize("small_batch", [False, True])
def test_the_hopper_scan_keeps_its_products_in_flight(small_batch, precision):
    kernel = MAINLOOPS["hopper"].kernel("scan", precision)
    if small_batch:
        defines = {"HOPPER": 1, "INT8": int(precision == "int8")}
        kernel = subwarp_kernel("small_batch_scan", np.dtype(np.float32), 768, **defines)
    registers, local, log = report_of(kernel, "sm_90a")
    # Its warpgroups share out 3 x 168 registers; with fewer, they would wait for them for ever.
    assert (registers, local) == (168, 0)
    assert "Performance Loss" not in log and "ignored" not in log


@pytest.mark.parametrize("precision", ["int8", "float16"])
@pytest.mark.parametrize(
    ("mainloop", "target"),
    [
        ("portable-small", "sm_75"),
        ("portable", "sm_80"),
        ("portable-small", "sm_89"),
        ("portable", "sm_90a"),
    ],
)
def test_the_portable_scan(mainloop, target, precision):
    local = report_of(MAINLOOPS[mainloop].kernel("scan", precision), target)[1]
    assert local <= (8 if target == "sm_75" else 0)  # Turing's copies pass through registers


def test_the_kmeans_assignment():
    assert report_of(MAINLOOPS["hopper"].kernel("nearest", "float16"), "sm_90a")[:2] == (168, 0)
    assert report_of(MAINLOOPS["portable"].kernel("nearest", "float16"), "sm_80")[1] == 0


@both_ends
def test_every_kind_of_list(target):
    for codes in (0, 2, 3):
        assert report_of(gpu_kernel("list_scan", CODES=codes), target)[1] == 0


def test_the_other_lane_count():
    for kernel, target in (
        (subwarp_kernel("refine_lists", FLOATS, 384), "sm_75"),
        (subwarp_kernel("validate", FLOATS, 384), "sm_75"),
        (subwarp_kernel("to_space", FLOATS, 100), "sm_90a"),
        (subwarp_kernel("move_points", FLOATS, 1), "sm_90a"),
        (subwarp_kernel("choose_centres", FLOATS, 1), "sm_90a"),
    ):
        assert report_of(kernel, target)[1] == 0, kernel


def test_a_graph_of_wide_rows():
    for name in ("quantize_walkers", "choose_seeds", "beam_search"):
        assert report_of(subwarp_kernel(name, FLOATS, 1536, LINES=12), "sm_90a")[1] == 0, name


@both_ends
@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_top_k(target, dtype):
    assert report_of(top_k.kernel_for("select_best", np.dtype(dtype)), target)[1] == 0


@both_ends
@pytest.mark.parametrize("width", [100, 768])
def test_pairwise(target, width):
    for kernel in (
        subwarp_kernel("all_distances", FLOATS, width, PRODUCT=0),
        subwarp_kernel("all_distances", FLOATS, width, PRODUCT=1),
        subwarp_kernel("widen", FLOATS, width),
    ):
        assert report_of(kernel, target)[1] == 0


@both_ends
@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_pca(target, name):
    dtype = np.dtype(name)
    # Turing converts to float16 one value at a time, and float64 rows wait in twice the registers.
    allowed = 16 * (target == "sm_75") + 16 * (name == "float64")
    assert report_of(covariance.kernel_for("multiply_columns", dtype), target)[1] <= allowed
    for kernel in (
        covariance.kernel_for("column_totals", dtype),
        subwarp_kernel("project", dtype, 1),
        subwarp_kernel("validate", dtype, 768),
    ):
        assert report_of(kernel, target)[1] == 0


@pytest.mark.parametrize(
    "dtype", [*"bBhHiIqQed", ml_dtypes.bfloat16], ids=lambda dtype: np.dtype(dtype).name
)
def test_every_element_type_can_be_read(dtype):
    kernel = subwarp_kernel("refine_pairs", np.dtype(dtype), 768)
    assert report_of(kernel, "sm_90a")[1] == 0


@pytest.mark.parametrize(
    ("mainloop", "target", "line"),
    [("hopper", "sm_90a", 32), ("hopper", "sm_90a", 128), ("portable", "sm_80", 64)],
)
def test_the_scans_of_packed_bits(mainloop, target, line):
    defines = {"INT8": 1, "PACKED": line, **MAINLOOPS[mainloop].defines}
    small_batch = subwarp_kernel("small_batch_scan", np.dtype(np.uint8), line, **defines)
    for kernel in (gpu_kernel("scan", **defines), small_batch):
        registers, local, log = report_of(kernel, target)
        assert not local and "Performance Loss" not in log and "ignored" not in log
        assert registers == 168 or mainloop != "hopper"


def test_the_scan_of_packed_bits_on_turing():
    kernel = gpu_kernel("scan", INT8=1, PACKED=128, **MAINLOOPS["portable-small"].defines)
    assert report_of(kernel, "sm_75")[1] <= 8
