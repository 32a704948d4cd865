"""Every kernel of the exact search compiles for the cards it is meant for, and does not spill."""

import ml_dtypes
import numpy as np
import pytest

from ferrule.ops.common.kernels import gpu_kernel, subwarp_kernel
from ferrule.ops.common.mainloop import MAINLOOPS
from tests.ops.compiling import report_of


@pytest.mark.parametrize("precision", ["int8", "float16"])
@pytest.mark.parametrize("few", [False, True])
def test_the_hopper_scan_keeps_its_products_in_flight(few, precision):
    kernel = MAINLOOPS["hopper"].kernel("scan", precision)
    if few:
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


@pytest.mark.parametrize(("target", "width", "int8"), [("sm_75", 100, 0), ("sm_90a", 768, 1)])
def test_the_other_kernels(target, width, int8):
    floats = np.dtype(np.float32)
    for kernel in (
        gpu_kernel("select_candidates", INT8=int8),
        gpu_kernel("merge_topk"),
        subwarp_kernel("refine_pairs", floats, width),
        subwarp_kernel("fingerprint", floats, width),
        subwarp_kernel("report_pilots", floats, width),
        subwarp_kernel("bucket_by_norm", floats, width),
        subwarp_kernel("quantize_rows", floats, width, INT8=int8),
    ):
        assert report_of(kernel, target)[1] == 0, kernel
    # This one runs once per query in 64 registers. Some compilers park a few words between phases.
    decide = subwarp_kernel("small_batch_refine", floats, width, INT8=int8)
    assert report_of(decide, target)[1] <= 32


@pytest.mark.parametrize(
    "dtype", [*"bBhHiIqQed", ml_dtypes.bfloat16], ids=lambda dtype: np.dtype(dtype).name
)
def test_every_element_type_can_be_read(dtype):
    kernel = subwarp_kernel("refine_pairs", np.dtype(dtype), 768)
    assert report_of(kernel, "sm_90a")[1] == 0
