"""The sizes of a graph search."""

import pytest

from ferrule.ops.graph import plan


@pytest.mark.parametrize("degree", [plan.LEAST_DEGREE, 32, plan.MOST_DEGREE])
def test_the_widest_walk_fits_the_smallest_card(degree):
    walk = plan.walk_for(plan.MOST_K, 10**9, degree)
    bits = plan.table_bits(walk, degree, True, 64 << 10)
    assert bits >= 10 and walk.shared_bytes(degree, True, bits) < 64 << 10
