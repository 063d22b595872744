import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

import fastml
from fastml import ITML, RCA, PairClassifier, Pairs
from fastml._data.tuples import draw_pairs
from fastml._neighbors.thresholds import Thresholds


def matched(seed, n_things=60, n_pairs=300, noise=(0.4, 0.4, 0.4, 4, 4)):
    """Pairs among five rows of each of some new things, and whether they match."""
    rng, codes = np.random.RandomState(seed), np.arange(5 * n_things) % n_things
    X = (
        rng.normal(size=(n_things, len(noise)))[codes]
        + rng.normal(size=(len(codes), len(noise))) * noise
    )
    pairs = draw_pairs(codes, n_pairs, rng)
    return X[pairs.indices], pairs.similar


def test_each_cut_is_the_best_of_all(rng):
    y, weights = rng.random(60) < 0.4, rng.uniform(0.5, 2, 60)
    distances = (rng.normal(size=60) - y).round(1)
    cuts = Thresholds(distances, y, weights)

    def measures(cut):
        said, options = distances <= cut, {"sample_weight": weights}
        tn, fp, fn, tp = metrics.confusion_matrix(y, said, **options).ravel()
        precision = tp / (tp + fp) if said.any() else 1
        f2 = metrics.fbeta_score(y, said, beta=2, zero_division=0, **options)
        return tp + tn, f2, tp / (tp + fn), tn / (tn + fp), precision

    right, f2, recall, specificity, precision = np.transpose(
        [*map(measures, [-9, *set(distances)])]
    )
    assert measures(cuts.most_accurate())[0] == right.max()
    assert measures(cuts.best_f(2))[1] == f2.max()
    assert measures(cuts.keeping("recall", 0.8))[3] == specificity[recall >= 0.8].max()
    assert measures(cuts.keeping("specificity", 0.8))[2] == recall[specificity >= 0.8].max()
    assert measures(cuts.keeping("precision", 0.7))[2] == recall[precision >= 0.7].max()


@pytest.mark.parametrize("learner", [None, ITML(), RCA()], ids=repr)
def test_new_things_are_told_apart_with_honest_chances(learner):
    model, (X, y) = PairClassifier(learner).fit(*matched(0)), matched(1, 400, 2000)
    chances = model.predict_proba(X)
    assert model.score(X, y) > 0.8
    assert_allclose(chances.sum(axis=1), 1)
    for low in (0, 0.35, 0.7):
        band = (low <= chances[:, 1]) & (chances[:, 1] < low + 0.35)
        assert abs(chances[band, 1].mean() - y[band].mean()) < 0.1


def test_a_metric_that_memorizes_still_keeps_its_recall():
    """Whitening 60 columns on 30 things draws the training matches together."""
    noise = np.full(60, 1.2)
    train, (X, y) = matched(0, 30, 200, noise), matched(1, 200, 1000, noise)
    model = PairClassifier(RCA(shrinkage=0), threshold=("recall", 0.9)).fit(*train)
    leaky = PairClassifier(FrozenEstimator(model.learner_), threshold=("recall", 0.9)).fit(*train)
    assert metrics.recall_score(y, leaky.predict(X)) < 0.3
    assert metrics.recall_score(y, model.predict(X)) > 0.85


@pytest.mark.parametrize(("rate", "label"), [("precision", 1), ("recall", 1), ("specificity", 0)])
def test_a_rate_is_kept_on_new_pairs(rate, label):
    model = PairClassifier(RCA(), threshold=(rate, 0.9)).fit(*matched(0, 300, 1500))
    X, y = matched(1, 400, 2000)
    score = metrics.precision_score if rate == "precision" else metrics.recall_score
    assert abs(score(y, model.predict(X), pos_label=label) - 0.9) < 0.04


def test_labels_thresholds_and_rows_by_number():
    X, y = matched(0)
    model = PairClassifier(RCA(), threshold=2).fit(X, np.where(y, 1, -1))
    distances = model.learner_.paired_distances(X[:, 0], X[:, 1])
    assert_array_equal(model.predict(X), np.where(distances <= 2, 1, -1))
    assert_allclose(model.decision_function(X), 2 - distances)
    rows, numbers = np.unique(X.reshape(-1, 5), axis=0, return_inverse=True)
    by_number = PairClassifier(RCA(), threshold=2).fit(rows, Pairs(numbers.reshape(-1, 2), y))
    assert_allclose(by_number.decision_function(X), 2 - distances)


@pytest.mark.parametrize("learner", [None, ITML()], ids=repr)
def test_a_saved_classifier_predicts_the_same(learner, tmp_path):
    X, y = matched(0, 20, 60)
    model = PairClassifier(learner, threshold=("precision", 0.9), cv=2).fit(X, y)
    model.save(tmp_path / "pairs.fastml")
    for copy in (fastml.load(tmp_path / "pairs.fastml"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert_array_equal(copy.predict(X), model.predict(X), strict=True)


def test_a_search_tunes_the_learner():
    search = GridSearchCV(
        PairClassifier(RCA()), {"learner__shrinkage": [1, 0]}, scoring="roc_auc", cv=2
    )
    assert search.fit(*matched(0)).best_params_ == {"learner__shrinkage": 0}


@pytest.mark.parametrize("spread", [0, 1])
def test_too_few_pairs_to_hold_out(spread, rng):
    X = np.arange(2.0)[:, None, None] + spread * rng.normal(size=(2, 2, 3))
    with pytest.warns(UserWarning, match="metric has seen"):
        model = PairClassifier(ITML()).fit(X, [True, False])
    assert np.isfinite(model.predict_proba(X)).all()


def test_bad_input_is_named():
    X, y = matched(0, 20, 60)
    holed = X.copy()
    holed[7, 1, 2] = np.nan
    for settings, rows, labels, message in [
        ({}, X[:, 0], y, r"shape \(n_pairs, 2, n_features\)"),
        ({}, holed, y, "row 7"),
        ({}, X, y[:5], "inconsistent"),
        ({}, X, y * 0, "two labels"),
        ({"cv": 1}, X, y, "cv"),
        ({"threshold": ("recall", 2)}, X, y, "rate to keep"),
        ({"learner": fastml.NCA()}, X, y, "not from Pairs"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            PairClassifier(**settings).fit(rows, labels)
    with pytest.raises(NotFittedError):
        PairClassifier().predict(X)
    with pytest.raises(ValueError, match="has 3 features"):
        PairClassifier(RCA()).fit(X, y).predict(X[..., :3])
