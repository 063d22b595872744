"""The recipe's numerical parts, each against a slow way to the same result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.spatial.distance import cdist

from fastml._auto.additive import _Knots
from fastml._auto.estimates import blend_shares
from fastml._auto.ridge import Kernel, fit_ridge, unfitted_term
from fastml._maps.columns import ColumnEncoder
from fastml._maps.ramps import Ramps

FORMULAS = {"gaussian": lambda r: np.exp(-(r**2)), "matern": lambda r: (1 + r) * np.exp(-r)}


@pytest.fixture
def columns(rng):
    """Graded, skewed, mostly zero, few-valued, a flag, and constant."""
    n = 80
    graded = rng.normal(size=n), rng.lognormal(size=n), rng.normal(size=n) * (rng.random(n) < 0.2)
    return np.column_stack([*graded, rng.integers(4, size=n), rng.random(n) < 0.3, np.ones(n)])


@pytest.mark.parametrize("shape", FORMULAS)
def test_left_out_predictions_are_those_of_refits(shape, columns, rng):
    Y, weights = rng.normal(size=(80, 2)), rng.uniform(0.5, 2, 80)
    term = unfitted_term(columns, Kernel(shape, 1.0))
    fit = fit_ridge(term, Y, weights, n_judged=5, ridge=0.3)
    K = FORMULAS[shape](term.rate * cdist(columns, columns))
    system = K + np.diag(0.3 / weights)
    assert_allclose(fit.term(columns), K @ np.linalg.solve(system, Y), atol=1e-9)
    for row, guess in zip(range(75, 80), fit.left_out, strict=True):
        rest = np.arange(80) != row
        assert_allclose(guess, K[row, rest] @ np.linalg.solve(system[rest][:, rest], Y[rest]))


def test_noise_gets_a_larger_ridge_than_signal(columns, rng):
    term, weights = unfitted_term(columns, Kernel("gaussian", 0.5)), np.ones(80)
    noise, signal = (
        fit_ridge(term, Y, weights, 80).ridge for Y in (rng.normal(size=(80, 1)), columns[:, :1])
    )
    assert noise > 100 * signal


@pytest.mark.parametrize("shape", FORMULAS)
def test_jacobians_match_finite_differences(shape, columns, rng):
    ramps = Ramps.over_quantiles(columns, 4, 100)
    term = unfitted_term(columns, Kernel(shape, 1.0), ramps, rng.normal(size=(ramps.n_outputs, 3)))
    term = fit_ridge(term, rng.normal(size=(80, 2)), np.ones(80), 0, 0.1).term
    point = columns[3] + 0.01
    numeric = optimize.approx_fprime(point, lambda x: term(x[None])[0], 1e-7)
    assert_allclose(term.jacobians(point[None])[0], numeric, atol=1e-4)


def test_a_graded_columns_ramps_share_a_variance_of_one(columns):
    ramps = Ramps.over_quantiles(columns, 8, 100)
    variances = np.bincount(ramps.columns, ramps.transform(columns).var(axis=0))
    assert_allclose(variances, [1, 1, 1, 1, columns[:, 4].var()])


def test_knots_give_the_ramps_product_and_its_transpose(columns, rng):
    ramps = Ramps.over_quantiles(columns, 8, 100)
    knots, X = _Knots.of(ramps), np.vstack([columns, 3 * columns - 1])
    A, dZ = rng.normal(size=(ramps.n_outputs, 3)), rng.normal(size=(len(X), 3))
    H, F = knots.interpolation(X), ramps.transform(X)
    assert_allclose(H @ knots.values(A), F @ A, atol=1e-5)
    assert_allclose(knots.gradient_by_ramps(H.T @ dZ), F.T @ dZ, atol=1e-4)


def test_the_blend_weighs_independent_errors_by_their_precision(rng):
    truth = rng.normal(size=(20_000, 1))
    guesses = truth + np.array([1, 2, 30])[:, None, None] * rng.normal(size=(3, 20_000, 1))
    assert_allclose(blend_shares(guesses, truth, np.ones(20_000)), [0.8, 0.2, 0], atol=0.02)


def test_a_stray_value_neither_scales_its_column_nor_lands_far_out(rng):
    X = rng.normal(size=(100, 1))
    clean, stray = (
        ColumnEncoder.standardizing(rows, [None]) for rows in (X, np.vstack([X, [[-1e300]]]))
    )
    assert_allclose(stray.transform(X), clean.transform(X))
    assert_allclose(stray.transform(np.array([[-1e300], [1e308]])), [[-4], [4]])
