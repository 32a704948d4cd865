"""Lloyd's algorithm in plain float64, sharing no code with the package."""

import math

import numpy as np


def prepared(rows, metric):
    rows = np.asarray(rows).astype(np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows


def nearest(rows, centroids, metric="euclidean"):
    """Each row's label and cost."""
    rows = prepared(rows, metric)
    squares = np.stack([((rows - centroid) ** 2).sum(axis=1) for centroid in centroids], axis=1)
    return squares.argmin(axis=1), squares.min(axis=1) / (2 if metric == "cosine" else 1)


def mean_of(rows):
    return np.array([math.fsum(column) for column in rows.T.tolist()]) / len(rows)


def lloyd(data, start, iterations, metric="euclidean", tolerance=0):
    """The labels, centroids, inertia and number of iterations."""
    rows, centroids, last = prepared(data, metric), prepared(start, metric), None
    for done in range(iterations + 1):
        labels, costs = nearest(data, centroids, metric)
        members, farthest = labels.copy(), iter(np.argsort(-costs, kind="stable"))
        for empty in np.setdiff1d(np.arange(len(start)), labels):
            for row in farthest:
                if costs[row] > 0 and np.count_nonzero(members == members[row]) > 1:
                    members[row] = empty
                    break
        settled = last is not None and (
            np.array_equal(labels, last[0]) or last[1] - costs.sum() < tolerance * last[1]
        )
        if done == iterations or (settled and np.array_equal(members, labels)):
            return labels, centroids, costs.sum(), done
        last = labels, costs.sum()
        for cluster in np.unique(members):
            centroids[cluster] = prepared([mean_of(rows[members == cluster])], metric)[0]


def blobs(count, width, clusters, spread=10, seed=0):
    """Rows of float32, and the blob that each came from."""
    random = np.random.default_rng(seed)
    owners = random.permutation(np.arange(count) % clusters)
    centres = spread * random.normal(size=(clusters, width))
    return (centres[owners] + random.normal(size=(count, width))).astype(np.float32), owners


def gaussian(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


def same_partition(labels, others):
    pairs = set(zip(labels.tolist(), others.tolist(), strict=True))
    return len(pairs) == len(set(labels.tolist())) == len(set(others.tolist()))
