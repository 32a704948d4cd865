"""The kernels that check and gather columns compile, with the signatures that they declare."""

import pytest

from ferrule import UnavailableError
from ferrule.runtime.interop import checks, gather
from ferrule.runtime.signature import from_codes

# Each compile covers every kernel in its file, and these cover every type on either side.
TYPES = ["float16", "bfloat16", "float32", "float64"]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
KERNELS = [
    *(gather._kernel("gather", a, b, "int32") for a, b in zip(TYPES, TYPES[::-1], strict=True)),
    gather._kernel("gather_column", "float16", "bfloat16", "int64"),
    checks._kernel("first_null", "int"),
    checks._kernel("survey_rows", "long long"),
    *(checks._kernel("first_not_finite", word) for word in checks._UNSIGNED.values()),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: " ".join(kernel._options))
def test_a_kernel_compiles_for_the_oldest_card(kernel):
    try:
        compiled = kernel._compile("sm_75")
    except UnavailableError as error:
        pytest.skip(str(error))
    assert from_codes(compiled.parameters) == kernel._declared
