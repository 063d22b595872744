import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import roc_auc_score

from fastml import Pairs
from fastml._auto import pairs as recipe
from fastml._data.tuples import draw_pairs


def things(rng, noise, n_things=60):
    """Five rows of each thing, and pairs of them."""
    codes = np.arange(5 * n_things) % n_things
    X = (
        rng.normal(size=(n_things, len(noise)))[codes]
        + rng.normal(size=(len(codes), len(noise))) * noise
    )
    return X, draw_pairs(codes, 300, np.random.RandomState(0))


def auc(Z, pairs):
    return roc_auc_score(pairs.similar, -np.linalg.norm(np.subtract(*Z[pairs.indices.T]), axis=1))


def test_placements_average_to_the_auc(rng):
    X, pairs = things(rng, [1, 1])
    placements = recipe._placements(X.round(), pairs)  # with ties
    means = [placements[kind].mean() for kind in (pairs.similar, ~pairs.similar)]
    assert_allclose(means, auc(X.round(), pairs))


@pytest.mark.parametrize("form", ["dense", "sparse", "matches only", "two outputs", "reduced"])
def test_new_things_gain_what_was_promised(form, rng, monkeypatch):
    noise = [0.2] * 3 + [5] * 5
    (X, pairs), (new, new_pairs) = things(rng, noise), things(rng, noise)
    if form == "matches only":
        pairs = pairs.subset(pairs.similar)
    if form == "reduced":
        monkeypatch.setattr(recipe, "_WIDEST", 7)
        monkeypatch.setattr(recipe, "_PRINCIPAL_AXES", 8)
    rows, width = (
        sparse.csr_array(X) if form == "sparse" else X,
        2 if form == "two outputs" else None,
    )
    fitted, plain, score = recipe.fit_pairs(rows, pairs, n_components=width, seed=0)
    assert fitted.n_outputs == (width or 8)
    assert plain < 0.7
    assert auc(fitted.transform(new), new_pairs) > max(0.93, score - 0.04)


def test_the_plain_metric_stands_where_it_is_best(rng):
    X, pairs = things(rng, [0.5] * 40)
    fitted, plain, score = recipe.fit_pairs(X, pairs, n_components=None, seed=0)
    assert_allclose(fitted.transform(X), X)
    assert plain == score > 0.99


def test_collinear_columns(rng):
    X, pairs = things(rng, [0.2, 0.2, 5, 5])
    X = np.column_stack([X, X[:, 0] - X[:, 2]])
    assert recipe.fit_pairs(X, pairs, n_components=None, seed=0)[2] > 0.9


@pytest.mark.parametrize("similar", [[1, 0], [1, 1], [0, 0]])
def test_two_pairs_give_the_plain_metric(similar, rng):
    X = rng.normal(size=(3, 2))
    fitted = recipe.fit_pairs(X, Pairs([[0, 1], [1, 2]], similar), n_components=None, seed=0)[0]
    assert_allclose(fitted.transform(X), X)
