"""Packed bits to search, and their distances by the definition."""

import numpy as np


def random_bits(count, width, seed):
    """Of every density, with rows of all zeros and of all ones."""
    rng = np.random.default_rng(seed)
    density = np.where(rng.random((count, 1)) < 0.7, 0.5, rng.random((count, 1)))
    density[1::97], density[2::89] = 0, 1
    return np.packbits(rng.random((count, 8 * width), np.float32) < density, axis=1)


def differing(queries, data):
    q, x = (np.unpackbits(side.view(np.uint8), axis=1).astype(float) for side in (queries, data))
    return q @ (1 - x).T + (1 - q) @ x.T


def assert_nearest(found, expected, k):
    """`expected` is infinite for a pair that may not be returned."""
    order = np.argsort(expected, axis=1, kind="stable")[:, :k]
    distances = np.take_along_axis(expected, order, axis=1)
    np.testing.assert_array_equal(found.distances, distances)
    np.testing.assert_array_equal(found.indices, np.where(distances < np.inf, order, -1))
