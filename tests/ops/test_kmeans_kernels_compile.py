"""The kernels of k-means compile for old and new cards, and do not spill."""

import numpy as np
import pytest

from ferrule.ops.common.kernels import subwarp_kernel
from ferrule.ops.common.mainloop import MAINLOOPS
from tests.ops.compiling import report_of


def test_the_hopper_sweep_keeps_its_products_in_flight():
    kernel = MAINLOOPS["hopper"].kernel("nearest", "float16")
    registers, local, log = report_of(kernel, "sm_90a")
    assert (registers, local) == (168, 0)
    assert "Performance Loss" not in log and "ignored" not in log


@pytest.mark.parametrize(
    ("mainloop", "target"), [("portable-small", "sm_75"), ("portable", "sm_80")]
)
def test_the_portable_sweep(mainloop, target):
    kernel = MAINLOOPS[mainloop].kernel("nearest", "float16")
    assert report_of(kernel, target)[1] <= (128 if target == "sm_75" else 0)


@pytest.mark.parametrize(("target", "width"), [("sm_75", 100), ("sm_90a", 768)])
def test_the_other_kernels(target, width):
    floats = np.dtype(np.float32)
    for kernel in (
        subwarp_kernel("encode_points", floats, width, INT8=0),
        subwarp_kernel("refine_labels", floats, width),
        subwarp_kernel("widen_centroids", floats, width),
        subwarp_kernel("move_points", floats, 1),
        subwarp_kernel("choose_centres", floats, 1),
    ):
        assert report_of(kernel, target)[1] == 0, kernel
