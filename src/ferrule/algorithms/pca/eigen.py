"""The leading eigenvectors of a covariance matrix, without computing all the others.

A block of vectors is multiplied by Chebyshev polynomials of the matrix, which stay small over the
unwanted part of the spectrum and grow fastest beyond it. That depends on the spectrum's shape and
not on its height, so a nearly flat one converges as quickly as any. Every vector is accepted on
its measured residual. If they are not all accepted soon, the full decomposition takes over.
"""

import math

import numpy as np

from ferrule.core.context import CallContext
from ferrule.core.sizing import fits
from ferrule.ops.common.arrays import Floats
from ferrule.ops.pca.chebyshev import ChebyshevFilter, filter_for

Eigenpairs = tuple[Floats, Floats]

_TOLERANCE = 1e-12  # of a residual, relative to its own eigenvalue
_GPU_TOLERANCE = 1e-9  # its covariances have seven digits
_ROUNDING = 1e-14  # of any residual, relative to the largest eigenvalue
_MOST_GROWTH = 1e7  # between the block's directions in one round; the weakest keeps nine digits
_FIRST_DEGREE = 48  # at most; later rounds know from the residuals what they need
_MOST_ROUNDS = 10
_LANCZOS_STEPS = 16


def top_eigenpairs(matrix: Floats, count: int, call: CallContext | None = None) -> Eigenpairs:
    """The `count` largest eigenvalues, in falling order, and orthonormal rows that go with them."""
    largest = float(matrix.diagonal().max())
    if largest and not 1e-60 < largest < 1e60:  # squares of the entries must stay within range
        values, vectors = top_eigenpairs(matrix / largest, count, call)
        return values * largest, vectors
    width, size = len(matrix), count + max(16, count // 2)
    if largest and width >= max(256, 5 * size):
        needed = ChebyshevFilter.bytes_for(width, size)
        stream = call.stream if call and fits(call, needed) else None
        tolerance = _GPU_TOLERANCE if call and call.device.kind == "cuda" else _TOLERANCE
        if found := subspace_iteration(filter_for(matrix, stream), count, size, tolerance):
            return found
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def subspace_iteration(
    chebyshev: ChebyshevFilter, count: int, size: int, tolerance: float = _GPU_TOLERANCE
) -> Eigenpairs | None:
    """As `top_eigenpairs`, with a block of `size` vectors; None if that would not be quicker."""
    width, affordable = len(chebyshev.matrix), chebyshev.affordable_degree(size)
    block = np.random.default_rng(0).random((size, width)) - 0.5
    bottom, cut, top = _lanczos(chebyshev.matrix, block[0], size)
    noise = _ROUNDING * float(chebyshev.matrix.diagonal().max() + top)
    values, vectors = np.empty(0), np.empty((0, width))
    degree = min(affordable // 4, _FIRST_DEGREE)
    growth = _MOST_GROWTH
    for _ in range(_MOST_ROUNDS):
        middle, radius = (cut + bottom) / 2, max((cut - bottom) / 2, noise)
        degree = max(1, min(degree, _degree_for(growth, (top - middle) / radius)))
        if (affordable := affordable - degree) < 0:
            break
        block = _orthonormal(chebyshev.times(block, degree, middle, radius), vectors)
        estimates, block, image = _rayleigh_ritz(block, chebyshev.times(block))

        wanted = count - len(values)
        residuals = image[:wanted] - estimates[:wanted, None] * block[:wanted]
        excess = _lengths(residuals) / (tolerance * np.abs(estimates[:wanted]) + noise)
        done = wanted if (excess <= 1).all() else int(np.argmin(excess <= 1))
        values = np.concatenate([values, estimates[:done]])
        vectors = np.concatenate([vectors, block[:done]])
        if done == wanted:
            order = np.argsort(-values, kind="stable")
            return values[order], vectors[order]

        # The block's last few estimates are its poorest, and lie too low to cut at.
        top, cut = float(estimates[done]), float(estimates[-1 - (size - count) // 4])
        bottom = min(bottom, float(estimates[-1]))
        # The better the strongest vector is known, the less of it the others hold, so the more
        # growth they can bear.
        error = _lengths(residuals[done : done + 1])[0] / max(top - cut, noise)
        growth = _MOST_GROWTH / float(np.clip(error, 1 / _MOST_GROWTH, 1))
        if done:
            sums = estimates[:done] + bottom
            deflated = _deflated(chebyshev.matrix, block[:done], image[:done], sums)
            chebyshev = filter_for(deflated, chebyshev.stream)
            block = block[done:]
        position = (2 * estimates[wanted - 1] - cut - bottom) / max(cut - bottom, noise)
        degree = _degree_for(100 * excess.max(), position)
    return None


def _rayleigh_ritz(block: Floats, image: Floats) -> tuple[Floats, Floats, Floats]:
    """Rayleigh-Ritz: the best eigenvalues and vectors in the block's span, and their images."""
    estimates, rotation = np.linalg.eigh(image @ block.T)
    rotation = np.ascontiguousarray(rotation.T[::-1])
    return estimates[::-1], rotation @ block, rotation @ image


def _lanczos(matrix: Floats, start: Floats, size: int) -> tuple[float, float, float]:
    """Lanczos estimates of the lowest, the `size`-th highest and the highest eigenvalue."""
    basis = np.zeros((_LANCZOS_STEPS + 1, len(matrix)))
    images = np.zeros((_LANCZOS_STEPS, len(matrix)))
    basis[0] = start / np.linalg.norm(start)
    for step in range(_LANCZOS_STEPS):
        images[step] = rest = matrix @ basis[step]
        for _ in range(2):
            rest = rest - (basis @ rest) @ basis
        if (length := float(np.linalg.norm(rest))) <= _ROUNDING * np.linalg.norm(images[step]):
            break
        basis[step + 1] = rest / length
    nodes, rotation = np.linalg.eigh(images[: step + 1] @ basis[: step + 1].T)
    # A node's weight is the share of the eigenvalues that lie near it.
    weights = rotation[0] ** 2
    cut = np.interp(1 - 1.25 * size / len(matrix), np.cumsum(weights) - weights / 2, nodes)
    bottom = max(nodes[0] - length * abs(rotation[-1, 0]), min(nodes[0], 0))
    return float(bottom), float(cut), float(nodes[-1])


def _degree_for(growth: float, position: float) -> int:
    """The degree at which a Chebyshev polynomial has grown by about `growth` at `position`."""
    return int(math.log(2 * growth) / math.acosh(max(position, 1 + 1e-9)))


def _lengths(rows: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return lengths


def _orthonormal(block: Floats, accepted: Floats) -> Floats:
    """Orthonormal rows that span `block`, less its part along `accepted`."""
    rows = block
    try:
        for _ in range(2):
            if len(accepted):
                rows = rows - (rows @ accepted.T) @ accepted
            factor = np.linalg.cholesky(rows @ rows.T)
            rows = np.linalg.inv(factor) @ rows
        # A second pass that had little left to do proves that the result is orthonormal.
        if np.abs(factor - np.eye(len(factor))).sum(axis=1).max() < 0.5:
            return rows
    except np.linalg.LinAlgError:
        pass
    return np.linalg.qr(np.concatenate([accepted, block]).T)[0].T[len(accepted) :]


def _deflated(matrix: Floats, vectors: Floats, images: Floats, sums: Floats) -> Floats:
    """The matrix with `vectors` projected out. Each gets `sums` less its old eigenvalue."""
    others = images - sums[:, None] / 2 * vectors
    change: Floats = np.concatenate([vectors, others]).T @ np.concatenate([others, vectors])
    return np.subtract(matrix, change, out=change)
