"""The kernels of top_k, pairwise and PCA compile for old and new cards, and do not spill."""

import numpy as np
import pytest

from ferrule.ops.common.kernels import gpu_kernel, subwarp_kernel, subwarp_lanes
from ferrule.ops.pca.covariance.gpu import kernel_for
from ferrule.ops.top_k import gpu as top_k
from tests.ops.compiling import report_of

pytestmark = pytest.mark.parametrize("target", ["sm_75", "sm_90a"])


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_top_k(target, dtype):
    assert report_of(top_k.kernel_for("select_best", np.dtype(dtype)), target)[1] == 0


@pytest.mark.parametrize("width", [100, 768])
def test_pairwise(target, width):
    for kernel in (
        gpu_kernel("all_distances", LANES=subwarp_lanes(width), PRODUCT=0),
        gpu_kernel("all_distances", LANES=subwarp_lanes(width), PRODUCT=1),
        subwarp_kernel("widen", np.dtype(np.float32), width),
    ):
        assert report_of(kernel, target)[1] == 0


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_pca(target, name):
    dtype = np.dtype(name)
    # Turing converts to float16 one value at a time, and float64 rows wait in twice the registers.
    allowed = 16 * (target == "sm_75") + 16 * (name == "float64")
    assert report_of(kernel_for("multiply_columns", dtype), target)[1] <= allowed
    for kernel in (
        kernel_for("column_totals", dtype),
        subwarp_kernel("project", dtype, 1),
        subwarp_kernel("validate", dtype, 768),
        gpu_kernel("chebyshev_step"),
    ):
        assert report_of(kernel, target)[1] == 0
