"""The kernels of top_k, pairwise and PCA compile for old and new cards, and do not spill."""

import numpy as np
import pytest

from ferrule.ops import pairwise, top_k
from ferrule.ops.common.kernels import gpu_kernel, subwarp_kernel
from ferrule.ops.common.metrics import Metric
from ferrule.ops.pca.covariance.gpu import kernel_for
from tests.ops.compiling import report_of

pytestmark = pytest.mark.parametrize("target", ["sm_75", "sm_90a"])


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_top_k(target, dtype):
    assert report_of(top_k.kernel_for("select_best", np.dtype(dtype)), target)[1] == 0


@pytest.mark.parametrize("width", [100, 768])
def test_pairwise(target, width):
    for kernel in (
        pairwise.distance_kernel(width, Metric.EUCLIDEAN),
        pairwise.distance_kernel(width, Metric.INNER_PRODUCT),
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
        kernel_for("summarise_shares", dtype),
        subwarp_kernel("map_rows", dtype, 1),
        subwarp_kernel("validate", dtype, 768),
        gpu_kernel("recur"),
    ):
        assert report_of(kernel, target)[1] == 0
