"""A device that is named for an index must be the index's own."""

import numpy as np
import pytest

import ferrule

ROWS = np.eye(4, dtype=np.float32)


@pytest.mark.parametrize("spec", ["cpu:banana", "cpu:0", "auto:1", "cuda:x", "gpu", 0])
def test_a_name_that_is_no_device(spec):
    with ferrule.ExactIndex.build(ROWS, device="cpu") as index:
        assert index.search(ROWS, 1, device="cpu").indices.ravel().tolist() == [0, 1, 2, 3]
        with pytest.raises(ferrule.InputError, match="device is"):
            index.search(ROWS, 1, device=spec)


@pytest.mark.gpu
def test_another_card():
    with ferrule.ExactIndex.build(ROWS, device="cuda:0") as index:
        for spec in ("auto", "cuda", "cuda:0"):
            assert index.search(ROWS, 1, device=spec).indices.ravel().tolist() == [0, 1, 2, 3]
        for spec in ("cuda:1", "cpu"):
            with pytest.raises(ferrule.OwnershipError, match="belongs to"):
                index.search(ROWS, 1, device=spec)
