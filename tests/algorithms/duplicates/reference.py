"""Duplicates by a plain greedy pass over a float64 matrix. It shares no code with ferrule."""

import numpy as np
import pytest

from tests.algorithms.reference import all_distances


def plain_duplicates(data, similarity, order=None, allowed=True):
    """Rows are considered in `order`. allowed[a, b] is for an earlier row a and a later row b."""
    count, scores = len(data), 1 - all_distances(data, data, "cosine")
    order = np.arange(count) if order is None else np.asarray(order)
    ranks = np.argsort(order)
    close = (scores >= similarity) & allowed & (ranks[:, None] < ranks)
    linked, group = close | close.T | np.eye(count, dtype=bool), np.arange(count)
    while (group != (lower := np.where(linked, group, count).min(axis=1))).any():
        group = lower
    kept, lines = [], {}
    for row in order.tolist():
        earlier = [other for other in kept if close[other, row]]
        match = max(earlier, key=lambda other: scores[row, other], default=None)
        kept += [row] * (match is None)
        if (size := (group == group[row]).sum()) > 1:
            score = None if match is None else pytest.approx(scores[row, match], abs=1e-14)
            values = row, group[row], size, match is None, match, score
            names = "row", "group_row", "size", "keep", "duplicate_of", "similarity"
            lines[row] = dict(zip(names, values, strict=True))
    return [lines[row] for row in sorted(lines)]


def plain_matches(data, other, similarity, allowed=True):
    """allowed[a, b] is for row a of the data and row b of the other."""
    scores = np.where(allowed, 1 - all_distances(other, data, "cosine"), -2)
    return [
        {
            "row": row,
            "keep": False,
            "duplicate_of": line.argmax(),
            "similarity": pytest.approx(line.max(), abs=1e-14),
        }
        for row, line in enumerate(scores)
        if line.max() >= similarity
    ]
