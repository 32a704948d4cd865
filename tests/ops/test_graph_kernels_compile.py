"""The graph's kernels compile for old and new cards, and do not spill."""

import numpy as np
import pytest

from ferrule.ops.common.kernels import gpu_kernel, subwarp_kernel
from ferrule.ops.graph import plan
from tests.ops.compiling import report_of


@pytest.mark.parametrize(("target", "width"), [("sm_75", 100), ("sm_90a", 384), ("sm_90a", 1536)])
def test_the_graph_kernels(target, width):
    floats, lines = np.dtype(np.float32), plan.lines(width)
    for kernel in (
        subwarp_kernel("quantize_walkers", floats, width, LINES=lines),
        gpu_kernel("choose_seeds", LINES=lines),
        subwarp_kernel("beam_search", floats, width, LINES=lines),
        gpu_kernel("filter_groups"),
        gpu_kernel("prune"),
    ):
        assert report_of(kernel, target)[1] == 0, kernel


@pytest.mark.parametrize("degree", [plan.LEAST_DEGREE, 32, plan.MOST_DEGREE])
def test_the_widest_walk_fits_the_smallest_card(degree):
    walk = plan.walk_for(plan.MOST_K, 10**9, degree)
    bits = plan.table_bits(walk, degree, True, 64 << 10)
    assert bits >= 10 and walk.shared_bytes(degree, True, bits) < 64 << 10
