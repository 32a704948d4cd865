"""Rows, their true neighbours, and tables of them."""

import numpy as np
import pyarrow as pa
import pytest

needs_rapids = [pytest.mark.gpu, pytest.mark.rapids]
ROWS = np.random.default_rng(0).normal(size=(3000, 32)).astype("f4")
QUERIES = ROWS[:20] + np.float32(0.1)


def nearest(rows, k=5, allowed=None, queries=QUERIES):
    distances = ((queries.astype("f8")[:, None] - rows[None]) ** 2).sum(axis=2)
    if allowed is not None:
        distances[:, ~allowed] = np.inf
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def table(lists=None):
    lists = pa.array(ROWS.tolist() if lists is None else lists, pa.list_(pa.float32()))
    numbers = np.arange(len(lists))
    return pa.table({"id": [f"doc{i}" for i in numbers], "year": numbers % 5, "embedding": lists})
