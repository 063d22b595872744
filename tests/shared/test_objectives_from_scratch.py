"""The shared behavioural suite: `objective_` is the documented sum over the user's own rows.

The rows lie on a grid, so distances tie. Some are copies, or most are, and a few copies are of
another class. Where a fit takes weights they vary, and one is 0.
"""

from inspect import signature

import numpy as np
import pytest
import reference
from catalogue import takes
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import fastml
from fastml._methods.fitting import guard

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=[8, 90], ids=["some copies", "mostly copies"])
def rows(request, rng):
    cells = rng.choice(64, 36, replace=False)
    X = np.column_stack(np.unravel_index(cells, (4, 4, 4))).astype(float)
    y = (X[:, 0] + X[:, 1] / 2 + rng.normal(size=36) > 2).astype(int)
    copies = rng.integers(36, size=request.param)
    X, y = np.vstack([X, X[copies], X[:2]]), np.concatenate([y, y[copies], 1 - y[:2]])
    order = rng.permutation(len(y))
    return X[order], y[order], rng.integers(1, 5, len(y)) / 2 * (np.arange(len(y)) != 5)


def fit_classes(model, X, y, weights):
    """Fit, and return the rows that count, with their weights."""
    if "sample_weight" not in signature(model.fit).parameters:
        model.fit(X, y)
        return X, y, np.ones(len(y))
    model.fit(X, y, sample_weight=weights)
    return X[weights > 0], y[weights > 0], weights[weights > 0]


def merged(X, y, weights):
    """As docs/methods.md has it: if half of the rows are copies, the first takes their weight."""
    first_of = np.array(
        [np.argmax((row == X).all(axis=1) & (y == c)) for row, c in zip(X, y, strict=True)]
    )
    kept = np.unique(first_of)
    if 2 * len(kept) > len(y):
        return X, y, weights
    return X[kept], y[kept], np.bincount(first_of, weights)[kept]


def listed_triplets(model, X, y, weights):
    settings = {"standardize": False, "pull_weight": 0.5}  # so that ties stay exact
    settings |= {"similarity": "gaussian"}  # "auto" picks its triplets after a map of its own
    model.set_params(**{name: settings[name] for name in settings.keys() & model.get_params()})
    X, y, weights = merged(*fit_classes(model, X, y, weights))
    D, triplets, penalty = model.pairwise_distances(X), reference.class_neighbors(X, y, 3, 10), 0
    if not isinstance(model, fastml.SBFIML | fastml.SBFIMLCV):
        D = D**2
    if isinstance(model, fastml.PLML):
        # It always rescales the rows, after which rounding settles their ties.
        triplets = fastml.kernels.class_neighbors(model._points(X), y, 3, 10)
        penalty = model.alpha * np.sum((model.components_.swapaxes(1, 2) @ model.components_) ** 2)
    margin = model.best_params_["margin"] if hasattr(model, "cv") else getattr(model, "margin", 1)
    by_target = np.outer(weights, np.ones(3))
    return penalty + reference.triplet_loss(
        D, *triplets, margin, model.pull_weight, weights=by_target
    )


def all_triplets(model, X, y, weights):
    X, y, weights = merged(*fit_classes(model.set_params(n_passes=1), X, y, weights))
    targets, impostors = reference.class_neighbors(X, y, 3, 3)
    by_target = np.outer(weights, np.ones(3))
    if isinstance(model, fastml.FBLMNN):
        ratios = fastml.kernels.feasibility_weights(X, targets, impostors, max_weight=100)
        by_target *= ratios / ratios.mean()
    return reference.lmnn_objective(model.transform(X), y, targets, weights=by_target)


def exponents(model, X):
    return np.where(np.eye(len(X)), -np.inf, -reference.sqeuclidean(*[model.transform(X)] * 2))


def nca(model, X, y, weights):
    X, y, weights = fit_classes(model, X, y, weights)
    return weights @ np.sum(softmax(exponents(model, X), axis=1) * (y[:, None] != y), axis=1)


def mlkr(model, X, y, weights):
    X, y, weights = fit_classes(model, X, y, weights)
    return weights @ (softmax(exponents(model, X), axis=1) @ y - y) ** 2


def contrastive(model, X, y, weights):
    X, y, weights = fit_classes(model.set_params(penalty=2.0), X, y, weights)
    logs = log_softmax(exponents(model, X) / 2 / model.temperature, axis=1)
    terms = [-logs[i, (y == y[i]) & (np.arange(len(y)) != i)].mean() for i in range(len(y))]
    distinct = merged(X, y, weights)[0]
    length = np.sqrt(np.median(np.sum((distinct - distinct.mean(axis=0)) ** 2, axis=1)))
    return weights @ terms + 2 * np.sum((model.components_ * length - np.eye(3)) ** 2)


def fit_tuples(model, X, y, weights, size):
    """Fit to tuples that repeat, and some of whose rows are equal. Give their differences."""
    rng, count = np.random.default_rng(1), len(weights)
    indices = rng.integers(len(y), size=(count, size))
    equal = np.argwhere(np.triu(reference.sqeuclidean(X, X) == 0, 1))
    indices[:4, :2], indices[-6:] = equal[:4], indices[:6]
    similar = y[indices[:, 0]] == y[indices[:, 1]]
    if size == 2:
        model.fit(X, fastml.Pairs(indices, similar, weights))
    else:
        model.fit(X, fastml.Quadruplets(indices, weights))
    return X[indices[:, ::2]] - X[indices[:, 1::2]], model.get_mahalanobis_matrix(), similar


def squared(gaps, M):
    return np.einsum("mka,ab,mkb->km", gaps, M, gaps).clip(0).squeeze()


def divergence(M):
    return np.trace(M) - np.linalg.slogdet(M)[1] - len(M)


def itml(model, X, y, weights):
    gaps, M, similar = fit_tuples(model, X, y, weights, 2)
    ratios = squared(gaps, M) / np.where(similar, *model.bounds_**2)
    # No metric parts two equal rows, so their infinite term is left out.
    violated = np.where(similar, ratios > 1, ratios < 1) & gaps.any(axis=(1, 2))
    return divergence(M) + weights[violated] @ (ratios[violated] - 1 - np.log(ratios[violated]))


def mmc(model, X, y, weights):
    gaps, M, similar = fit_tuples(model, X, y, weights, 2)
    near = np.average(squared(gaps, M), weights=weights * similar)
    return near / np.average(np.sqrt(squared(gaps, M)), weights=weights * ~similar) ** 2


def sdml(model, X, y, weights):
    gaps, M, similar = fit_tuples(model.set_params(balance=1e-3), X, y, weights, 2)
    pull = 1e-3 * np.where(similar, weights, -weights) @ squared(gaps, M)
    return divergence(M) + len(M) + pull + model.sparsity * np.abs(M - np.diag(M.diagonal())).sum()


def lsml(model, X, y, weights):
    gaps, M, _ = fit_tuples(model, X, y, weights, 4)
    near, far = np.sqrt(squared(gaps, M))
    unit = np.average(squared(gaps, np.eye(3)).mean(axis=0), weights=weights)
    return divergence(M) + model.gamma / unit * weights @ np.maximum(near - far, 0) ** 2


def scml(model, X, y, weights):
    gaps, M, _ = fit_tuples(model, X, y, weights, 4)
    near, far = squared(gaps, M)
    hinge = np.average(np.maximum(1 + near - far, 0), weights=weights)
    return hinge + model.beta * model.weights_.sum()


FROM_SCRATCH = {
    **dict.fromkeys(["SBFIML", "SBFIMLCV", "Chi2LMNN", "SBMML", "KML", "PLML"], listed_triplets),
    **dict.fromkeys(["LMNN", "FBLMNN"], all_triplets),
    "NCA": nca,
    "MLKR": mlkr,
    "ContrastiveMetric": contrastive,
    "ITML": itml,
    "MMC": mmc,
    "SDML": sdml,
    "LSML": lsml,
    "SCML": scml,
}


def test_the_objective_is_the_sum_over_the_users_rows(iterative, rows):
    iterative.set_params(**{"early_stopping": False} if takes("early_stopping")(iterative) else {})
    expected = FROM_SCRATCH[type(iterative).__name__](iterative, *rows)
    assert expected > 0.01
    assert_allclose(iterative.objective_, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["MLKR", "ITML", "MMC", "SDML", "LSML", "SCML"])
def test_the_objective_of_a_fallback_to_the_plain_metric_is_its_own(name, rows, monkeypatch):
    monkeypatch.setattr(guard, "best_of", lambda *arguments: None)
    model = getattr(fastml, name)(early_stopping=True, standardize=False, random_state=0)
    expected = FROM_SCRATCH[name](model, *rows)
    assert model.n_iter_ == 0
    assert_allclose(model.objective_, expected, rtol=1e-6)
