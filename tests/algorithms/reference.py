"""A plain float64 brute force that shares no code with ferrule, and tie-aware comparisons."""

import numpy as np

METRICS = ["euclidean", "sqeuclidean", "cosine", "inner_product"]


def gaussian(count, width, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal((count, width)).astype(dtype)


def all_distances(data, queries, metric):
    """Queries x rows, by direct differences."""
    data, queries = data.astype(np.float64), queries.astype(np.float64)
    if metric == "cosine":
        data = data / np.linalg.norm(data, axis=1, keepdims=True)
        queries = queries / np.linalg.norm(queries, axis=1, keepdims=True)
    matrix = np.empty((len(queries), len(data)))
    for line, query in zip(matrix, queries, strict=True):
        line[:] = (data * query if metric == "inner_product" else (data - query) ** 2).sum(axis=1)
    return np.sqrt(matrix) if metric == "euclidean" else matrix / (2 if metric == "cosine" else 1)


def rounding_allowance(data, queries, metric, matrix):
    """How far two orders of summation in float64 may differ, for each pair."""
    if metric == "inner_product":
        return 1e-13 * np.abs(queries.astype(np.float64)) @ np.abs(data.astype(np.float64)).T
    return 1e-13 * matrix + (2e-15 * np.sqrt(matrix) + 1e-30 if metric == "cosine" else 0)


def assert_exact(result, data, queries, k, metric, mask=None):
    """Two rows may swap places only if they differ, and their distances do by rounding alone.

    `mask` has a flag for each row, or a line of them for each query.
    """
    asked = data if queries is None else queries
    matrix = all_distances(data, asked, metric)
    allowance = rounding_allowance(data, asked, metric, matrix)
    sign = -1 if metric == "inner_product" else 1
    masks = np.broadcast_to(mask, matrix.shape)
    assert result.indices.shape == result.distances.shape == (len(asked), k)
    assert (result.indices.dtype, result.distances.dtype) == (np.int64, np.float64)
    for query, (rows, values) in enumerate(zip(result.indices, result.distances, strict=True)):
        allowed = np.ones(len(data), bool) if mask is None else masks[query].copy()
        if queries is None:
            allowed[query] = False
        line, candidates = matrix[query], np.flatnonzero(allowed)
        expected = candidates[np.argsort(sign * line[candidates], kind="stable")[:k]]
        count = len(expected)
        assert (rows[count:] == -1).all() and (values[count:] == sign * np.inf).all()
        rows, values = rows[:count], values[:count]
        assert (rows >= 0).all() and allowed[rows].all() and len(set(rows)) == count
        assert (np.abs(values - line[rows]) <= allowance[query, rows]).all(), query
        assert (np.lexsort((rows, sign * values)) == np.arange(count)).all(), query
        got, wanted = rows[rows != expected], expected[rows != expected]
        margin = allowance[query, got] + allowance[query, wanted]
        assert (np.abs(line[got] - line[wanted]) <= margin).all(), (query, got, wanted)
        assert (data[got] != data[wanted]).any(axis=1).all(), (query, got, wanted)


def assert_same(first, second):
    np.testing.assert_array_equal(first.indices, second.indices)
    np.testing.assert_array_equal(first.distances, second.distances)
