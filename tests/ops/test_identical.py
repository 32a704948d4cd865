"""Finding rows with equal values."""

import numpy as np
import pytest

from ferrule.ops.common.identical import count_earlier, find_identical


@pytest.mark.parametrize(("width", "dtype"), [(1, "int8"), (7, "float64"), (300, "float16")])
@pytest.mark.parametrize("count", [0, 1, 2, 5000])
def test_each_row_gets_the_lowest_of_its_kind(device, count, width, dtype):
    rng = np.random.default_rng(0)
    kinds = np.zeros((900, width))
    kinds[:, -3:] = rng.integers(-4, 5, kinds[:, -3:].shape)
    values = kinds[rng.zipf(1.3, 2 * count + 1) % len(kinds)]
    values = np.where(values == 0, rng.choice([0.0, -0.0], values.shape), values).astype(dtype)
    rows, seen = np.arange(1, 2 * count, 2, dtype=np.int32), {}
    with device.stream() as stream:
        firsts = find_identical(stream, stream.upload(values), rows)
    for row, first, earlier in zip(rows, firsts, count_earlier(firsts), strict=True):
        (own := seen.setdefault(tuple(values[row].tolist()), [])).append(row)
        assert (first, earlier) == (own[0], len(own) - 1)
