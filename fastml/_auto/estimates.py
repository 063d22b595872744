"""Several kernel fits of the target, weighed and calibrated on rows that each left out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from fastml._auto.examples import Examples
from fastml._auto.feature_machine import MachineFit, fit_feature_machine, input_gradients
from fastml._auto.ridge import Kernel, fit_ridge, unfitted_term
from fastml._data.scaling import dense
from fastml._maps.estimate import EstimateMap
from fastml._maps.ramps import Ramps
from fastml._typing import Array

_ROUGH, _SMOOTH, _LOCAL = Kernel("matern", 0.87), Kernel("gaussian", 0.47), Kernel("gaussian", 1.18)
_RAMPS_EACH, _RAMPS_IN_ALL, _WIDEST_WITH_RAMPS = 8, 320, 512
_EVENNESS = 4  # the pull towards equal shares, in rows' worth of error
_LEAST_SHARE = 0.05
_ROWS_FOR_IMPORTANCES, _CELLS_FOR_IMPORTANCES = 300, 100_000


class Estimate(NamedTuple):
    """The map, the last rows' points had each been left out, and the learned view."""

    map: EstimateMap
    left_out: Array
    machine: MachineFit


def fit_estimate(examples: Examples, n_judged: int) -> Estimate:
    """A rough fit on ramps and one under a learned view. Few rows also get two smooth ones."""
    X, weights, targets = examples.X, examples.weights, dense(examples.targets)
    means = np.average(targets, axis=0, weights=weights)
    Y = targets - means
    is_wide = X.shape[1] > _WIDEST_WITH_RAMPS
    ramps = None if is_wide else Ramps.over_quantiles(X, _RAMPS_EACH, _RAMPS_IN_ALL)
    terms = [unfitted_term(X, _ROUGH, ramps)]
    if n_judged == len(X):
        terms += [unfitted_term(X, _SMOOTH), unfitted_term(X, _LOCAL)]
    fits = [fit_ridge(term, Y, weights, n_judged) for term in terms]
    machine = fit_feature_machine(X, Y, weights, _ROUGH, max(fits[0].ridge, 1e-3), n_judged)
    fits.append(machine.fit)

    judged = slice(-n_judged, None)
    guesses = np.array([fit.left_out for fit in fits])
    shares = blend_shares(guesses, Y[judged], weights[judged])
    sums, sharpness, intercepts = np.tensordot(shares, guesses, 1), 1.0, means
    if examples.of_classes:
        sharpness, intercepts = _calibrate(sums, targets[judged], weights[judged])
    kept = [
        replace(fit.term, coefficients=fit.term.coefficients * float(share * sharpness))
        for fit, share in zip(fits, shares, strict=True)
        if share
    ]
    fitted = EstimateMap(kept, intercepts, examples.of_classes)
    return Estimate(fitted, fitted.points(sharpness * sums), machine)


def blend_shares(guesses: Array, truth: Array, weights: Array) -> Array:
    """The mixture of predictions (m, n, t) with the least squared error. Small shares are 0."""
    errors = ((guesses - truth) * np.sqrt(weights)[:, None]).reshape(len(guesses), -1)
    products = errors @ errors.T
    products /= products.diagonal().min() + 1e-12
    products += np.eye(len(guesses)) * (_EVENNESS / truth.size + 1e-9 * products.max())
    # On the simplex s' P s is least along the non-negative s that minimizes s' P s - 2 sum(s).
    root = np.linalg.cholesky(products)
    shares = optimize.nnls(root.T, np.linalg.solve(root, np.ones(len(guesses))))[0]
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()


def _calibrate(scores: Array, truth: Array, weights: Array) -> tuple[float, Array]:
    """The s and b for which softmax(s * scores + b) has the least log loss, both kept modest."""
    penalties = np.append(0.01, np.full(scores.shape[1], 0.05))

    def loss(point: Array) -> tuple[float, Array]:
        logs = special.log_softmax(point[0] * scores + point[1:], axis=1)
        excess = weights[:, None] * (np.exp(logs) - truth)
        slope = np.append((excess * scores).sum(), excess.sum(axis=0))
        value = penalties @ point**2 - weights @ (truth * logs).sum(axis=1)
        return value, slope + 2 * penalties * point

    start = np.append(4.0, np.zeros(scores.shape[1]))
    bounds = [(0, None)] + [(None, None)] * scores.shape[1]
    point = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12).x
    return float(point[0]), point[1:]


def estimate_effects(estimate: EstimateMap, X: Array, sources: Array, n_columns: int) -> Array:
    """For each of the table's columns, the mean squared change when it takes another row's cell.

    The change is that of the terms, to first order.
    """
    X = X[-int(np.clip(_CELLS_FOR_IMPORTANCES // X.shape[1], 10, _ROWS_FOR_IMPORTANCES)) :]
    effects = np.zeros(n_columns)
    for term in estimate.terms:
        inputs = X if term.ramps is None else term.ramps.transform(X)
        origins = sources if term.ramps is None else sources[term.ramps.columns]
        steps = inputs - np.roll(inputs, 1, axis=0)
        parts = (input_gradients(term, term.view(X)) * steps[:, None]).transpose(2, 0, 1)
        changes = np.zeros((n_columns, *parts.shape[1:]))
        np.add.at(changes, origins, parts)
        effects += np.sqrt((changes**2).sum(axis=(1, 2)))
    return effects**2
