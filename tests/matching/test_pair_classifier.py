import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

import fastml
from fastml import ITML, RCA, PairClassifier, Pairs
from fastml._tasks.thresholds import Thresholds
from fastml._tasks.tuples import draw_pairs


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


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("spread", [0, 1])
def test_one_pair_of_each_kind(spread, rng):
    X = np.arange(2.0)[:, None, None] + spread * rng.normal(size=(2, 2, 3))
    model = PairClassifier(ITML()).fit(X, [True, False])
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.filterwarnings("error::UserWarning")
def test_pairs_that_all_share_a_row_are_held_out_too(rng):
    """One row is compared with every other, and a metric of 25 columns memorizes its 30 matches."""

    def star(n):
        y = np.arange(n) % 2 == 0
        others = rng.normal(size=(n, 25)) * np.where(y, 1, 2)[:, None]
        return np.stack([np.zeros_like(others), others], axis=1), y

    train, (X, y) = star(60), star(600)
    model = PairClassifier(RCA(shrinkage=0.05), threshold=("recall", 0.9)).fit(*train)
    leaky = PairClassifier(FrozenEstimator(model.learner_), threshold=("recall", 0.9)).fit(*train)
    assert metrics.recall_score(y, leaky.predict(X)) < 0.3
    assert metrics.recall_score(y, model.predict(X)) > 0.8


@pytest.mark.parametrize(
    "labels", [("match", "no match"), ("genuine", "impostor"), ("same", "different"), (0, 1)]
)
def test_the_label_of_the_nearer_pairs_is_the_match(labels, tmp_path):
    (train, known), (X, y) = matched(0), matched(1)
    usual = PairClassifier(RCA()).fit(train, known)
    PairClassifier(RCA()).fit(train, np.where(known, *labels)).save(tmp_path / "model")
    model, named = fastml.load(tmp_path / "model"), np.where(y, *labels)
    assert model.match_label_ == labels[0]
    assert np.mean(model.predict(X) == np.where(usual.predict(X), *labels)) > 0.95
    for scores in (model.decision_function(X), model.predict_proba(X)[:, 1]):
        assert metrics.roc_auc_score(named, scores) > 0.9


def test_true_stays_the_match_when_non_matches_were_mined_to_be_near(rng):
    X, y = rng.normal(size=(200, 1, 6)).repeat(2, axis=1), np.arange(200) % 2 == 0
    X[:, 1] += rng.normal(size=(200, 6)) * np.where(y[:, None], [0.01, *[2] * 5], 0.5)
    assert PairClassifier(RCA()).fit(X, y).match_label_


def people(n, rng):
    """Row i matches row n + i. New people have new names."""
    names = [[f"name{code}" for code in rng.integers(10**6, size=n)] for _ in range(2)]
    once = pd.DataFrame({"surname": names[0], "street": names[1], "age": rng.integers(90, size=n)})
    X = pd.concat([once, once.assign(age=rng.permutation(once.age))], ignore_index=True)
    ends = np.arange(n)[:, None] + [0, n]
    others = np.column_stack([ends[:, 0], np.roll(ends[:, 1], 1)])
    return X.mask(rng.random(X.shape) < 0.05), Pairs([*ends, *others], np.arange(2 * n) < n)


def test_frames_with_names_that_the_fit_never_saw(rng, tmp_path):
    PairClassifier(cv=2).fit(*people(120, rng)).save(tmp_path / "model")
    model, (X, pairs) = fastml.load(tmp_path / "model"), people(200, rng)
    assert model.score(X, pairs) > 0.95
    assert model.predict_proba(X, pairs.indices).shape == (400, 2)
    with pytest.raises(ValueError, match=r"predict\(X, indices\)"):
        model.predict(X)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X.iloc[:, ::-1], pairs.indices)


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
