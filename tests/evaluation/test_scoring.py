import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from fastml import compare, retrieval_scores


def test_any_scorer_and_any_grouped_splitter(iris):
    options = {"cv": GroupKFold(3), "groups": np.arange(150) % 7, "scoring": "neg_log_loss"}
    result = compare([DummyClassifier(), GaussianNB()], *iris, **options)
    assert_allclose(result.scores[1], cross_val_score(GaussianNB(), *iris, **options))
    assert result.to_dict()["methods"][1]["outcome"] == "better"
    assert "neg_log_loss" in str(result)
    assert "accuracy" not in json.dumps(result.to_dict())


def test_regressors_are_scored_by_r2(iris):
    X, y = iris[0][:, 1:], iris[0][:, 0]
    result = compare([Ridge()], X, y, cv=3, n_repeats=2)
    folds = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    assert result.scoring == "r2"
    assert_allclose(result.scores[0], cross_val_score(Ridge(), X, y, cv=folds))


def test_groups_stop_copies_from_leaking(rng):
    groups = np.repeat(np.arange(60), 5)
    X, y = rng.normal(size=(60, 3))[groups], groups % 2
    leaky, grouped = (
        compare([KNeighborsClassifier(1)], X, y, cv=5, n_repeats=2, groups=given).scores[0]
        for given in (None, groups.astype(str))
    )
    assert leaky.mean() > 0.95
    assert grouped.mean() < 0.7
    assert not np.array_equal(grouped[:5], grouped[5:])  # each repeat is shuffled anew


def test_a_retrieval_score_is_that_of_the_held_out_rows(raw_wine):
    X, y = raw_wine
    train = np.arange(178) % 2 == 0
    models = {"raw": FunctionTransformer(), "scaled": StandardScaler()}
    result = compare(models, X, y, cv=[(train, ~train)], scoring="r_precision")
    Z = StandardScaler().fit(X[train]).transform(X[~train])
    assert result.scores[1, 0] == retrieval_scores(Z, y[~train])["r_precision"]
    assert result.test == "none"
    assert "not tested" in str(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_classes_as_groups_are_held_out_whole():
    y, seen = np.arange(120) % 12, []
    spy = FunctionTransformer(lambda X: seen.append(set(X[:, 0])) or X)
    compare([spy], y[:, None], y, cv=4, n_repeats=1, groups=y, scoring="map_at_r")
    assert [len(classes) for classes in seen] == [3] * 4
    assert set.union(*seen) == set(y)


def test_workers_keep_the_configuration(iris):
    def configured(model, X, y):
        return get_config()["transform_output"] == "pandas"

    with config_context(transform_output="pandas"):
        result = compare([GaussianNB()], *iris, cv=2, n_repeats=1, n_jobs=2, scoring=configured)
    assert_array_equal(result.scores, 1)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([GaussianNB(), DummyRegressor()], {}, "Classifiers and regressors"),
        ([GaussianNB()], {"scoring": "map_at_r"}, "GaussianNB has none"),
        ([GaussianNB()], {"scoring": "map"}, "map_at_r; not 'map'"),
        ([GaussianNB()], {"scoring": "f1_macro", "test": "mcnemar"}, "is for accuracy"),
        ([GaussianNB()], {"scoring": lambda *_: np.nan}, "no finite"),
        ([GaussianNB()], {"groups": [0, 1]}, "inconsistent numbers"),
        ([GaussianNB()], {"groups": np.arange(150) % 7, "cv": KFold()}, "on both sides"),
        ([GaussianNB()], {"groups": np.arange(150) // 50}, "whole classes"),
        ([StandardScaler()], {"groups": np.arange(150) // 50, "scoring": "map_at_r"}, "one class"),
    ],
)
def test_mistakes_are_named(iris, models, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(models, *iris, **{"cv": 3, "n_repeats": 1} | options)
