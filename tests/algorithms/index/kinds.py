"""Each kind of index, data with structure for it to find, and checks against a brute force."""

from typing import NamedTuple

import numpy as np
import pytest

import ferrule
from tests.algorithms.reference import all_distances, rounding_allowance


class Kind(NamedTuple):
    class_name: str
    settings: dict
    knob: dict  # an explicit effort, which keeps a small index from answering exactly

    def build(self, data, device, **arguments):
        build = getattr(ferrule, self.class_name).build
        return build(data, device=device, **(self.settings | arguments))


KINDS = {
    "exact": Kind("ExactIndex", {}, {}),
    "ivf": Kind("IVFIndex", {}, {"probes": 3}),
    "quantized": Kind("IVFIndex", {"code_bytes": 6}, {"probes": 3}),
    "graph": Kind("GraphIndex", {"degree": 16}, {"beam": 48}),
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
approximate_kinds = pytest.mark.parametrize("kind", [*KINDS.values()][1:], ids=[*KINDS][1:])


def embeddings(rows, queries, width=24, hidden=5, seed=0):
    """Rows and held-out queries near one subspace of `hidden` dimensions."""
    random, count = np.random.default_rng(seed), rows + queries
    points = random.standard_normal((count, hidden)) @ random.standard_normal((hidden, width))
    points = (points + 0.05 * random.standard_normal((count, width))).astype(np.float32)
    return points[:rows], points[rows:]


def checked_recall(result, data, queries, metric="euclidean", mask=None):
    """Asserts all that an approximate answer promises, and returns its recall."""
    matrix, sign = all_distances(data, queries, metric), -1 if metric == "inner_product" else 1
    allowance = rounding_allowance(data, queries, metric, matrix)
    mask = np.ones(len(data), bool) if mask is None else mask
    due = min(result.indices.shape[1], mask.sum())
    assert (result.indices.dtype, result.distances.dtype) == (np.int64, np.float64)
    assert (result.indices[:, due:] == -1).all()
    assert (result.distances[:, due:] == sign * np.inf).all()

    rows, values = result.indices[:, :due], result.distances[:, :due]
    assert (rows >= 0).all() and mask[rows].all()
    assert (np.diff(np.sort(rows)) > 0).all()
    true = np.take_along_axis(matrix, rows, 1)
    assert (np.abs(values - true) <= np.take_along_axis(allowance, rows, 1)).all()
    assert (np.lexsort((rows, sign * values)) == np.arange(due)).all()
    if not due:
        return 1.0
    return np.mean(sign * true <= np.sort(sign * matrix[:, mask])[:, due - 1 : due])
