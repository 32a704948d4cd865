"""Every kernel of the inverted file compiles for the oldest and newest card, and does not spill."""

import numpy as np
import pytest

from ferrule.ops.common.kernels import gpu_kernel, subwarp_kernel
from tests.ops.compiling import report_of

FLOATS = np.dtype(np.float32)
KERNELS = {
    **{f"estimate {n}": gpu_kernel("list_scan", CODES=n) for n in range(4)},
    "pick": gpu_kernel("select_probes"),
    "encode": gpu_kernel("nearest_entries"),
    "gather": gpu_kernel("gather"),
    "padding": gpu_kernel("find_padding"),
    "finish": subwarp_kernel("refine_lists", FLOATS, 384),
    "place": subwarp_kernel("to_space", FLOATS, 100),
    "validate": subwarp_kernel("validate", FLOATS, 384),
}


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_it_uses_no_local_memory(kernel, target):
    assert report_of(kernel, target)[1] == 0
