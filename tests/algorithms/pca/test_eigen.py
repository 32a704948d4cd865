"""The leading eigenvectors of matrices whose spectrum is known by construction."""

import numpy as np
import pytest

from ferrule.algorithms.pca.eigen import subspace_iteration, top_eigenpairs
from ferrule.core.context import CallContext
from ferrule.ops.pca.chebyshev import ChebyshevFilter, filter_for
from tests.algorithms.reference import gaussian

WIDTH, COUNT = 257, 7
PLACES = np.arange(1.0, WIDTH + 1)
NOISE = np.random.default_rng(0).random(WIDTH)

SPECTRA = {
    "flat": 1 + np.linalg.eigvalsh(gaussian(WIDTH, WIDTH, 1, np.float64)) / 1000,
    "power law": 1 / PLACES,
    "steep": 0.5**PLACES,
    "one huge": np.append(1e10, 1 + NOISE[1:]),
    "rank 3": 1.0 * (PLACES <= 3),
    "repeated": 1 + 5.0 * (PLACES <= 3),
    "identity": np.ones(WIDTH),
    "wide plateau": 1 + (PLACES < 100) + 1e-6 * NOISE,
    "flat above a zero": np.append(0, 1 + NOISE[1:] / 100),
    "tiny": 1e-200 / PLACES,
    "zero": np.zeros(WIDTH),
}


def matrix_with(spectrum):
    rotation = np.linalg.qr(gaussian(WIDTH, WIDTH, 2, np.float64))[0]
    return rotation * spectrum @ rotation.T


def assert_leading(found, matrix, spectrum):
    (values, vectors), expected = found, np.sort(spectrum)[::-1][:COUNT]
    np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-13 * expected[0])
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(COUNT), atol=1e-12)
    assert np.abs(vectors @ matrix - values[:, None] * vectors).max() <= 2e-9 * expected[0]


@pytest.mark.parametrize("name", SPECTRA)
def test_any_spectrum(name):
    matrix = matrix_with(SPECTRA[name])
    original = matrix.copy()
    assert_leading(top_eigenpairs(matrix, COUNT), original, SPECTRA[name])
    np.testing.assert_array_equal(matrix, original)


@pytest.mark.parametrize("name", ["flat", "power law", "steep", "one huge", "rank 3", "repeated"])
def test_filtering_alone_succeeds_within_a_total_degree_of_200(device, name, monkeypatch):
    monkeypatch.setattr(ChebyshevFilter, "affordable_degree", lambda self, rows: 200)
    matrix = matrix_with(SPECTRA[name])
    with CallContext(device=device) as call:
        found = subspace_iteration(filter_for(matrix, call.stream), COUNT, COUNT + 16)
    assert_leading(found, matrix, SPECTRA[name])
