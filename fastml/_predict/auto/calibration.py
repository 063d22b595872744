"""From several models' held-out guesses to one estimate: their blend, and then probabilities."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from fastml._typing import Array

_EVENNESS = 4  # the pull towards equal shares, in rows' worth of error
_LEAST_SHARE = 0.05
_PENALTY, _LATER_PENALTY = 0.1, 0.5  # the later models must earn their slopes
_OWN_EVIDENCE = 3.0  # standard errors, for a class to get a slope or an intercept of its own


def blend_shares(guesses: Array, truth: Array, weights: Array) -> Array:
    """The mixture of predictions (m, n, t) with the least squared error. Small shares are 0."""
    errors = ((guesses - truth) * np.sqrt(weights)[:, None]).reshape(len(guesses), -1)
    products = errors @ errors.T
    products /= products.diagonal().min() + 1e-12
    products += np.diag(_EVENNESS / truth.size + 1e-9 * products.diagonal())
    # On the simplex s' P s is least along the non-negative s that minimizes s' P s - 2 sum(s).
    root = np.linalg.cholesky(products)
    shares = optimize.nnls(root.T, np.linalg.solve(root, np.ones(len(guesses))))[0]
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()


class LogitCalibration(NamedTuple):
    """Logits are the sum of each model's scores times its slopes (m, t), plus the intercepts."""

    slopes: Array
    intercepts: Array

    def logits(self, scores: Array) -> Array:
        """For scores (m, n, t)."""
        return np.einsum("mnt,mt->nt", scores, self.slopes) + self.intercepts


def calibrate(
    scores: Array, truth: Array, weights: Array, prior: Array, link: str
) -> LogitCalibration:
    """The logits of least log loss, for some models' held-out scores (m, n, t).

    The outputs share one slope for each model, and one on their prior's logit. An output whose
    rows clearly ask for it gets its own slope on the first model, and its own intercept: a ridge
    that suits the common classes flattens a rare one, however well it stands apart.
    """
    m, _, t = scores.shape
    prior = prior.clip(1e-6, 1 - 1e-6)
    base = np.log(prior) if link == "softmax" else special.logit(prior)
    base = base - base.mean() * (link == "softmax")
    units = np.sqrt(np.einsum("mnt,mnt->m", scores, scores) / scores[0].size).clip(1e-2)
    own_units = np.sqrt(weights @ scores[0] ** 2 / weights.sum()).clip(1e-4)

    def unpack(point: Array, own: Array) -> LogitCalibration:
        slopes, intercepts = np.tile((point[:m] / units)[:, None], t), point[m] * base
        slopes[0, own] += point[m + 1 :: 2] / own_units[own]
        intercepts[own] += point[m + 2 :: 2]
        return LogitCalibration(slopes, intercepts)

    def loss(point: Array, own: Array) -> tuple[float, Array]:
        value, chances = _log_loss(unpack(point, own).logits(scores), truth, weights, link)
        excess = weights[:, None] * (chances - truth)
        by_slope, by_intercept = np.einsum("mnt,nt->mt", scores, excess), excess.sum(axis=0)
        by_own = np.column_stack([by_slope[0] / own_units, by_intercept])[own].ravel()
        gradient = np.concatenate([by_slope.sum(axis=1) / units, [by_intercept @ base], by_own])
        drift = point - (np.arange(len(point)) == m)
        pull = _PENALTY * drift
        pull[1:m] = _LATER_PENALTY * drift[1:m]
        return value + pull @ drift, gradient + 2 * pull

    def fit(start: Array, own: Array) -> Array:
        start = np.pad(start, (0, 2 * len(own)))
        bounds = [(0, None)] * m + [(None, None)] + [(0, None), (None, None)] * len(own)
        options = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "tol": 1e-7}
        return optimize.minimize(loss, start, (own,), **options).x

    own = np.empty(0, np.int64)
    point = fit(np.append(np.full(m, 1 / m), 1.0), own)
    chances = _log_loss(unpack(point, own).logits(scores), truth, weights, link)[1]
    excess, variances = chances - truth, chances * (1 - chances) + 1e-3 * prior
    evidence = [
        np.abs(weights @ (excess * feature))
        / np.sqrt(weights**2 @ (variances * feature**2) + 1e-12)
        for feature in (scores[0], 1.0)
    ]
    if len(own := np.flatnonzero(np.maximum(*evidence) > _OWN_EVIDENCE)):
        point = fit(point, own)
    return unpack(point, own)


def _log_loss(logits: Array, truth: Array, weights: Array, link: str) -> tuple[float, Array]:
    """The weighted sum of the rows' losses, and their probabilities."""
    if link == "logistic":
        losses = (np.logaddexp(0, logits) - truth * logits).sum(axis=1)
        return float(weights @ losses), special.expit(logits)
    logits = logits - logits.max(axis=1, keepdims=True)
    chances = np.exp(logits)
    totals = chances.sum(axis=1)
    losses = np.log(totals) - np.einsum("nt,nt->n", truth, logits)
    return float(weights @ losses), chances / totals[:, None]
