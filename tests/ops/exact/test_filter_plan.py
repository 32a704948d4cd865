"""The order of a filtered scan's queries, and the tiles that it visits."""

import numpy as np
import pytest

from ferrule.ops.exact.batch import RowKeys
from ferrule.ops.exact.filtering import plan


@pytest.mark.parametrize("count", [1, 128, 129, 1000, 10_000, 132 * 128])
def test_balancing_moves_whole_tiles(count):
    slots = plan.balanced(np.arange(count, dtype=np.int32), 132)
    assert sorted(slots) == list(range(count))
    assert (np.diff(slots)[np.arange(1, count) % 128 > 0] == 1).all()


@pytest.mark.parametrize("tiles", [44, 66, 79, 132])
def test_balanced_blocks_get_about_the_same_work(tiles):
    work = plan.balanced(np.arange(128 * tiles, dtype=np.int32), 132)[::128] + 64.0
    items = np.arange(26 * tiles)
    totals = np.bincount(items % plan.blocks_for(tiles, 132), work[items % tiles])
    assert totals.max() < 1.25 * totals.mean()


def test_ranges_hold_every_row_that_passes_and_inner_ones_no_other():
    random = np.random.default_rng(0)
    keys, edges = np.sort(random.integers(0, 100, 1000)), np.array([10, 11, 40, 77])
    starts = np.array([0, *keys.searchsorted(edges), len(keys)])
    low, high = np.sort(random.integers(-5, 105, (2, 300)), axis=0)
    outer, inner = plan.tile_ranges(low, high, RowKeys(1, 1, 0, edges, starts), 2, 16)
    passes, tile = (low[:, None] <= keys) & (keys <= high[:, None]), np.arange(len(keys)) // 16

    def within(ranges):
        return ((ranges[:, :1] <= tile) & (tile < ranges[:, 1:])).repeat(2, axis=0)

    assert within(outer)[passes].all() and not within(outer).all()
    assert passes[within(inner)].all() and within(inner).any()
