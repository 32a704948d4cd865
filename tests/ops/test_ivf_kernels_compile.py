"""Every kernel of the inverted file compiles for the oldest and newest card, and does not spill."""

import numpy as np
import pytest

from ferrule.ops.common.kernels import gpu_kernel, team_kernel
from tests.ops.compiling import report_of

FLOATS = np.dtype(np.float32)
KERNELS = {
    **{f"estimate {n}": gpu_kernel("ivf/estimate.cu", "estimate", CODES=n) for n in range(4)},
    "pick": gpu_kernel("ivf/probes.cu", "pick"),
    "encode": gpu_kernel("ivf/encode.cu", "nearest_entries"),
    "gather": gpu_kernel("common/gather/gather.cu", "gather"),
    "padding": gpu_kernel("common/validate/padding.cu", "find_padding"),
    "finish": team_kernel("ivf/finish.cu", "finish", FLOATS, 384),
    "place": team_kernel("ivf/place.cu", "place", FLOATS, 100),
    "vet": team_kernel("common/validate/validate.cu", "vet", FLOATS, 384),
}


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_it_uses_no_local_memory(kernel, target):
    assert report_of(kernel, target)[1] == 0
