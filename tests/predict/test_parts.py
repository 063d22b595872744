"""The default's numerical parts, each against a slow way to the same result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fastml._core import cholesky
from fastml._model.maps.ramps import Ramps
from fastml._predict.auto.calibration import blend_shares, calibrate
from fastml._predict.auto.ridge import Kernel, KernelRidge, unfitted_term
from fastml._predict.auto.scalings import STANDARDIZED, scalings
from fastml._predict.auto.views.additive import _Knots
from fastml._predict.auto.views.whitened import WithinClasses
from fastml._tasks.classes import Classes
from fastml._tasks.targets import RealValues

ROWS = np.arange(80)
FORMULAS = {"gaussian": lambda r: np.exp(-(r**2)), "matern": lambda r: (1 + r) * np.exp(-r)}


@pytest.fixture
def columns(rng):
    """Graded, skewed, mostly zero, few-valued, a flag, and constant."""
    n = 80
    graded = rng.normal(size=n), rng.lognormal(size=n), rng.normal(size=n) * (rng.random(n) < 0.2)
    return np.column_stack([*graded, rng.integers(4, size=n), rng.random(n) < 0.3, np.ones(n)])


@pytest.mark.parametrize("shape", FORMULAS)
@pytest.mark.parametrize("group_size", [1, 3])
@pytest.mark.parametrize("is_open", [True, False])
def test_left_out_predictions_are_those_of_refits(shape, group_size, is_open, columns, rng):
    task = RealValues(rng.normal(size=(80, 2)), rng.uniform(0.5, 2, 80), (79 - ROWS) // group_size)
    term, weights = unfitted_term(columns, Kernel(shape, 1.0)), task.capped_weights
    fit = KernelRidge(term, task, ROWS, 9, is_open).solve(0.3)
    K, Y = FORMULAS[shape](term.rate * cdist(columns, columns)), task.values - task.mean(weights)

    def refit(rows):
        return K[:, rows] @ np.linalg.solve((K + np.diag(0.3 / weights))[rows][:, rows], Y[rows])

    assert_allclose(fit.term(columns), refit(ROWS if is_open else ROWS[:71]), atol=1e-9)
    for row, guess in zip(ROWS[71:], fit.guesses, strict=True):
        assert_allclose(
            guess, refit(task.groups != task.groups[row] if is_open else ROWS[:71])[row]
        )


@pytest.mark.parametrize(("n", "n_last"), [(1, 1), (50, 7), (450, 300)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_threaded_solves_match_numpy(n, n_last, dtype, rng):
    root, sides = rng.normal(size=(n, n)), rng.normal(size=(n, 200)).astype(dtype)
    matrix, tolerance = root @ root.T / n + np.eye(n), 1e3 * np.finfo(dtype).eps
    factor = cholesky.factorize(matrix.astype(dtype), 2)
    assert_allclose(
        cholesky.solve(factor, sides, 2), np.linalg.solve(matrix, sides), atol=tolerance
    )
    W = cholesky.inverse_root(factor, n_last, 2)
    assert_allclose(W @ W.T, np.linalg.inv(matrix)[-n_last:, -n_last:], atol=tolerance)


def test_noise_gets_a_larger_ridge_than_signal(columns, rng):
    term = unfitted_term(columns, Kernel("gaussian", 0.5))
    noise, signal = (
        KernelRidge(term, RealValues(Y, np.ones(80)), ROWS, 80).best().ridge
        for Y in (rng.normal(size=(80, 1)), columns[:, :1])
    )
    assert noise > 100 * signal


@pytest.mark.parametrize("link", ["softmax", "logistic"])
def test_calibration_recovers_the_slope_that_drew_the_labels(link, rng):
    scores = rng.normal(size=(2, 6000, 3))
    if link == "softmax":
        truth = np.eye(3)[(2 * scores[0] + rng.gumbel(size=(6000, 3))).argmax(axis=1)]
    else:
        truth = 1.0 * (rng.random((6000, 3)) < special.expit(2 * scores[0]))
    found = calibrate(scores, truth, np.ones(6000), truth.mean(axis=0), link)
    assert_allclose(found.slopes, [[2] * 3, [0] * 3], atol=0.15)


def test_an_unshrunk_discriminant_is_scikit_learns(wine):
    X, y = wine
    slopes, intercepts = WithinClasses.of(X, Classes.of(y, np.ones(len(y)))).discriminant(1e-8)
    theirs = LinearDiscriminantAnalysis(priors=np.full(3, 1 / 3)).fit(X, y).decision_function(X)
    ratios = np.diff(X @ slopes + intercepts) / np.diff(theirs)
    assert_allclose(ratios, np.median(ratios), rtol=1e-3)


@pytest.mark.parametrize("shape", FORMULAS)
def test_jacobians_match_finite_differences(shape, columns, rng):
    ramps = Ramps.over_quantiles(columns, 4, 100)
    term = unfitted_term(columns, Kernel(shape, 1.0), ramps, rng.normal(size=(ramps.n_outputs, 3)))
    term = (
        KernelRidge(term, RealValues(rng.normal(size=(80, 2)), np.ones(80)), ROWS, 0)
        .solve(0.1)
        .term
    )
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
        scalings(rows, [None], False)[STANDARDIZED] for rows in (X, np.vstack([X, [[-1e300]]]))
    )
    assert_allclose(stray.transform(X), clean.transform(X))
    assert_allclose(stray.transform(np.array([[-1e300], [1e308]])), [[-4], [4]])


def test_values_that_differ_only_by_rounding_share_their_ramps(rng):
    before, steps = rng.integers(10, 90, size=(500, 1)), rng.integers(6, size=(500, 1))
    computed, exact = (before + steps) / 10 - before / 10, steps / 10
    assert len(np.unique(computed)) > 6
    ramps = Ramps.over_quantiles(computed, 64, 64)
    assert ramps.n_outputs == 5
    assert_allclose(ramps.transform(computed), ramps.transform(exact), atol=1e-12)
