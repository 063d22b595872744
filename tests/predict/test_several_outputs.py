import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import f1_score, r2_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import FunctionTransformer

import fastml
from fastml import AutoMetric, MetricKNNClassifier, MetricKNNRegressor


@pytest.fixture
def rows(rng):
    """Rows, and three amounts in unlike units."""
    X = rng.normal(size=(600, 6))
    Y = np.column_stack([X[:, 0] + X[:, 1], X[:, 1] * X[:, 2], np.sin(2 * X[:, 3])])
    return X, rng.normal(Y, 0.1) * [1, 1e6, 1e-3]


def test_flags_are_about_as_good_as_one_model_for_each(rows):
    X, Y = rows[0], rows[1] > 0
    together, apart = (
        f1_score(Y[300:], model.fit(X[:300], Y[:300]).predict(X[300:]), average="micro")
        for model in (MetricKNNClassifier(), MultiOutputClassifier(MetricKNNClassifier()))
    )
    assert together > apart - 0.04


def test_each_value_is_learned_whatever_its_unit(rows):
    X, Y = rows
    found = MetricKNNRegressor().fit(X[:400], Y[:400]).predict(X[400:])
    assert r2_score(Y[400:], found, multioutput="raw_values").min() > 0.8


def test_sparse_flags_are_dense_ones_and_a_constant_flag_stays_so(rows):
    X, Y = rows[0][:150], np.c_[rows[1][:150] > 0, np.zeros(150), np.ones(150)]
    model = MetricKNNClassifier().fit(X, sparse.csr_array(Y))
    assert_array_equal(model.predict_proba(X), MetricKNNClassifier().fit(X, Y).predict_proba(X))
    assert model.predict_proba(X).shape == (150, 5)
    assert_array_equal(model.predict(X + 1)[:, 3:], Y[:, 3:])


def test_a_plain_vote_is_scikit_learns(rows):
    X, Y = rows
    for kind, theirs, targets in (
        (MetricKNNClassifier, KNeighborsClassifier(5), 1 * (Y > 0)),
        (MetricKNNRegressor, KNeighborsRegressor(5), Y),
    ):
        ours = kind(FunctionTransformer(), 5, weights="uniform").fit(X, targets)
        assert_allclose(ours.predict(X + 0.1), theirs.fit(X, targets).predict(X + 0.1))


@pytest.mark.parametrize("kind", [MetricKNNClassifier, MetricKNNRegressor])
def test_adding_saving_and_comparing(kind, rows, tmp_path):
    X, Y = rows[0][:120], rows[1][:120] if kind is MetricKNNRegressor else rows[1][:120] > 0
    model = kind().fit(X[:100], Y[:100]).add(X[100:], Y[100:])
    model.save(tmp_path / "model")
    assert_array_equal(fastml.load(tmp_path / "model").predict(None), model.predict(None))
    assert_array_equal(model.targets_, Y)
    with pytest.raises(ValueError, match="3 columns"):
        model.add(X[:2], Y[:2, :2])
    assert fastml.compare([kind()], X, Y, cv=2, n_repeats=1).scores.min() > 0.15


def test_the_metric_tells_flags_from_values(rows):
    X, Y = rows[0][:100], rows[1][:100]
    assert [AutoMetric().fit(X, each).target_ for each in (Y > 0, Y)] == ["flags", "values"]


def test_columns_of_classes_are_refused_with_the_cure(iris):
    with pytest.raises(ValueError, match=r"y\[100, 0\] is 2.*MultiOutputClassifier"):
        MetricKNNClassifier().fit(iris[0], np.c_[iris[1], iris[1]])
