import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import fastml

MODELS = {
    "knn": KNeighborsClassifier(1),
    "bayes": GaussianNB(),
    "again": GaussianNB(),
    "dummy": DummyClassifier(),
}


def test_scores_t_test_and_points(raw_wine):
    result = fastml.compare(MODELS, *raw_wine, cv=5, n_repeats=2, test="t")
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)
    assert_allclose(
        result.scores, [cross_val_score(model, *raw_wine, cv=folds) for model in MODELS.values()]
    )
    assert_allclose(result.p_values[0, 1], stats.ttest_rel(*result.scores[:2]).pvalue)
    assert_array_equal(result.outcomes[1], [1, 0, 0, 1])
    assert_array_equal(result.points, [1, 2.5, 2.5, 0])
    assert json.loads(json.dumps(result.to_dict()))["methods"][3]["outcome"] == "worse"
    assert "better" in str(result).splitlines()[2]


def test_the_default_test_allows_for_the_splits_overlap(iris):
    result = fastml.compare(MODELS, *iris, cv=5, n_repeats=2)
    assert result.test == "corrected_t"
    t = stats.ttest_rel(result.scores[0], result.scores[3]).statistic / np.sqrt(1 + 10 / 4)
    assert_allclose(result.p_values[0, 3], 2 * stats.t.sf(t, 9))


def test_a_fixed_split_gets_mcnemars_test(raw_wine):
    X, y = pd.DataFrame(raw_wine[0]), raw_wine[1]
    train = np.arange(178) % 2 == 0
    result = fastml.compare([KNeighborsClassifier(1), GaussianNB()], X, y, cv=[(train, ~train)])
    a, b = (
        m.fit(X[train], y[train]).predict(X[~train]) == y[~train]
        for m in (KNeighborsClassifier(1), GaussianNB())
    )
    assert (result.test, result.names) == ("mcnemar", ["KNeighborsClassifier", "GaussianNB"])
    assert_allclose(result.p_values[0, 1], 2 * stats.binom.cdf(np.sum(a & ~b), np.sum(a != b), 0.5))


def test_progress_and_repeated_names(iris, capsys):
    result = fastml.compare([GaussianNB(), GaussianNB()], *iris, cv=2, n_repeats=1, verbose=True)
    assert result.names == ["GaussianNB", "GaussianNB #2"]
    assert "fits" in capsys.readouterr().err


def test_mistakes_are_named(iris):
    with pytest.raises(TypeError, match="MetricKNNClassifier"):
        fastml.compare([fastml.LMNN()], *iris)
    with pytest.raises(ValueError, match="at most once"):
        fastml.compare(MODELS, *iris, test="mcnemar")
    with pytest.raises(ValueError, match="at least two splits"):
        fastml.compare(MODELS, *iris, cv=[([0, 60], [1])], test="t")


def test_precomputed_similarities_are_sliced_both_ways(wine):
    D, models = pairwise_distances(wine[0]), [KNeighborsClassifier(1, metric="precomputed")]
    expected = fastml.compare([KNeighborsClassifier(1)], *wine, n_repeats=1).scores
    assert_array_equal(fastml.compare(models, D, wine[1], n_repeats=1).scores, expected)


def test_weights_reach_the_fits_and_the_scores(iris, rng):
    (X, y), weights = iris, rng.random(150) ** 4
    split = train, held = np.arange(0, 150, 2), np.arange(1, 150, 2)
    model = GaussianNB().fit(X[train, :1], y[train], weights[train])
    found = fastml.compare([GaussianNB()], X[:, :1], y, cv=[split], sample_weight=weights)
    assert found.scores[0, 0] == model.score(X[held, :1], y[held], weights[held])
    with pytest.raises(TypeError, match="takes no sample_weight"):
        fastml.compare([KNeighborsClassifier()], X, y, sample_weight=weights)
