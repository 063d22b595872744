import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer

from fastml import MetricKNNClassifier

EUCLIDEAN = FunctionTransformer()


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_matches_scikit_learn_after_any_transformer(weights, wine):
    X, y = wine
    ours = MetricKNNClassifier(PCA(2), 5, weights=weights).fit(X[::2], y[::2])
    Z = ours.learner_.transform(X)
    theirs = KNeighborsClassifier(5, weights=weights, algorithm="kd_tree").fit(Z[::2], y[::2])
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(Z), atol=1e-9)
    assert_allclose(ours.kneighbors(), theirs.kneighbors())


def test_linear_votes_fall_to_zero_at_the_next_row():
    model = MetricKNNClassifier(EUCLIDEAN, 2, weights="linear")
    model.fit([[1], [4], [5], [9]], list("abab"))
    assert_allclose(model.predict_proba([[0]]), [[0.8, 0.2]])


def test_the_vote_is_large_for_noisy_labels_and_small_for_fine_detail(rng):
    x = np.linspace(0, 1, 600)[:, None]
    noisy, fine = (x[:, 0] > 0.5) ^ (rng.random(600) < 0.2), np.arange(600) // 3 % 2
    model = MetricKNNClassifier(EUCLIDEAN, weights="linear")
    assert model.fit(x, noisy).n_neighbors_ == 15
    assert model.fit(x + fine[:, None] / 2000, fine).n_neighbors_ <= 3


def test_the_default_is_repeatable(raw_wine):
    X, y = raw_wine
    learner, again = (MetricKNNClassifier().fit(X, y).learner_ for _ in range(2))
    assert_array_equal(again.transform(X), learner.transform(X))
    assert np.any(
        MetricKNNClassifier(random_state=1).fit(X, y).learner_.transform(X) != learner.transform(X)
    )


def test_the_default_sees_through_correlated_noise(rng):
    y = np.arange(300) % 2
    X = 30 * rng.normal(size=(300, 3)) @ rng.normal(size=(3, 8)) + rng.normal(size=(300, 8))
    X[:, 0] += 8 * y
    assert cross_val_score(MetricKNNClassifier(), X, y).mean() > 0.95


def test_mistakes_are_named(iris):
    with pytest.raises(ValueError, match="n_neighbors=151"):
        MetricKNNClassifier(n_neighbors=151).fit(*iris)
    with pytest.raises(ValueError, match="learner must be"):
        MetricKNNClassifier("lmnn").fit(*iris)
    with pytest.raises(ValueError, match="n_neighbors=150"):
        MetricKNNClassifier(EUCLIDEAN).fit(*iris).kneighbors(n_neighbors=150)


@pytest.mark.parametrize("weights", ["auto", "linear"])
def test_copies_do_not_shrink_the_vote(rng, weights):
    x = rng.random((300, 1))
    y = (x[:, 0] > 0.5) ^ (rng.random(300) < 0.2)
    once, twice = (
        MetricKNNClassifier(EUCLIDEAN, weights=weights).fit(np.repeat(x, n, 0), np.repeat(y, n))
        for n in (1, 2)
    )
    assert_allclose(twice.predict_proba(x + 1e-3), once.predict_proba(x + 1e-3))


def test_the_default_warns_of_a_tiny_class(iris):
    with pytest.warns(UserWarning, match=r"9 \(1\)"):
        MetricKNNClassifier().fit(iris[0], np.append(9, iris[1][1:]))


def test_the_default_beats_plain_neighbours_on_overlapping_clusters():
    X, y = make_classification(4000, 32, n_informative=16, n_classes=10, random_state=1)
    ours, plain = (
        model.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:])
        for model in (MetricKNNClassifier(), KNeighborsClassifier(15))
    )
    assert ours > plain


@pytest.mark.filterwarnings("ignore:y has .* different numbers", "ignore:Some classes have too few")
@pytest.mark.parametrize("repeated", [np.arange(40), np.arange(10).repeat(8)])
def test_classes_of_one_row_are_predicted_too(repeated, rng):
    centres, y, truth = rng.normal(size=(120, 10)), np.r_[:120, repeated], np.arange(120).repeat(3)
    X, queries = (centres[c] + 0.4 * rng.normal(size=(len(c), 10)) for c in (y, truth))
    plain = np.mean(y[np.linalg.norm(queries[:, None] - X, axis=2).argmin(axis=1)] == truth)
    assert MetricKNNClassifier().fit(X, y).score(queries, truth) > plain - 0.05
