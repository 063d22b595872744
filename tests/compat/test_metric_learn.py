"""The adapters for metric-learn's other classes."""

import json
import os
import pickle
import subprocess
from inspect import getsource

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml import compat

X, y = load_iris(return_X_y=True)
DRAWN = compat.Constraints(y).positive_negative_pairs(60, random_state=0)
PAIRS, SIGNS = compat.wrap_pairs(np.arange(150), DRAWN)
QUADRUPLETS = np.column_stack(DRAWN)
TRIPLETS = compat.Constraints(y).generate_knntriplets(X, 2, 3)
FROM_TUPLES = [
    (compat.ITML(), PAIRS, SIGNS),
    (compat.MMC(init="covariance"), PAIRS, SIGNS),
    (compat.MMC(diagonal=True), PAIRS, SIGNS),
    (compat.SDML(balance_param=1e-4), PAIRS, SIGNS),
    (compat.LSML(prior="random", random_state=0), QUADRUPLETS),
    (compat.SCML(random_state=0), TRIPLETS),
]
FROM_ROWS = [
    compat.ITML_Supervised(random_state=0),
    compat.MMC_Supervised(random_state=0),
    compat.SDML_Supervised(balance_param=1e-4, random_state=0),
    compat.LSML_Supervised(random_state=0),
    compat.SCML_Supervised(random_state=0),
    compat.RCA_Supervised(n_chunks=30, random_state=0),
    compat.RCA(),
]


def matrix(learner, *data):
    return clone(learner).fit(*data).get_mahalanobis_matrix()


@pytest.mark.parametrize("case", FROM_TUPLES, ids=lambda case: repr(case[0]))
def test_tuples_may_be_rows_or_identifiers(case):
    learner, tuples, *signs = case
    formed = clone(learner).fit(X[tuples], *signs)
    named = clone(learner).set_params(preprocessor=X).fit(tuples, *signs)
    assert_array_equal(formed.components_, named.components_)
    assert_array_equal(formed.predict(X[tuples]), pickle.loads(pickle.dumps(named)).predict(tuples))
    assert cross_val_score(named, tuples, *signs, cv=2).min() > 0.85
    with pytest.raises(ValueError, match="needs tuples of shape"):
        formed.fit(X[tuples][:, :1], *signs)


@pytest.mark.parametrize("learner", FROM_ROWS, ids=repr)
def test_a_negative_label_is_unknown(learner, rng):
    rows, labels = np.vstack([rng.normal(size=(20, 4)), X]), np.append(np.full(20, -1), y)
    assert_array_equal(matrix(learner, rows, labels), matrix(learner, X, y))


def test_the_objectives_are_the_native_ones():
    pairs, weights = fastml.Pairs(PAIRS, SIGNS), np.arange(60.0)
    quadruplets = fastml.Quadruplets(QUADRUPLETS, weights)
    squares = np.sum((X[QUADRUPLETS[:, ::2]] - X[QUADRUPLETS[:, 1::2]]) ** 2, axis=2).mean(axis=1)
    gamma = np.average(squares, weights=weights) / weights.sum()
    for adapter, data, native, told in [
        (compat.ITML(0.5), (X[PAIRS], SIGNS, [1, 9]), fastml.ITML(gamma=0.5, bounds=(1, 3)), pairs),
        (
            compat.SDML(1e-4, 0.02),
            (X[PAIRS], SIGNS),
            fastml.SDML(balance=1e-4, sparsity=0.02),
            pairs,
        ),
        (compat.LSML(), (X[QUADRUPLETS], weights), fastml.LSML(gamma=gamma), quadruplets),
        (compat.RCA(2), (X, y), fastml.RCA(2, shrinkage=0), y),
        (compat.Covariance(), (X,), fastml.Covariance(), None),
    ]:
        assert_allclose(matrix(adapter, *data), matrix(native, X, told), atol=3e-3)


def test_lfda_caps_k_and_weights_its_axes_as_the_original_does():
    weighted, white = (
        matrix(fastml.LFDA(n_neighbors=3, embedding=kind, shrinkage=0), X, y)
        for kind in ("weighted", "plain")
    )
    expected = (weighted + 2 * white) / len(X)
    assert_allclose(matrix(compat.LFDA(), X, y), expected)
    with pytest.warns(UserWarning, match="using 3"):
        assert_allclose(matrix(compat.LFDA(k=9), X, y), expected)


def test_the_closed_forms_have_the_originals_coordinates():
    cholesky = np.linalg.cholesky(np.linalg.inv(np.cov(X.T))).T
    assert_allclose(compat.Covariance().fit(X).components_, cholesky, atol=1e-9)
    L = compat.RCA().fit(X, y).components_
    within = sum(np.cov(X[y == c].T, bias=True) * np.mean(y == c) for c in np.unique(y))
    assert_allclose(L, L.T, atol=1e-9)
    assert_allclose(L @ within @ L, np.eye(4), atol=1e-9)


@pytest.mark.parametrize("diagonal", [False, True])
def test_mmc_has_the_originals_scale(diagonal):
    matches = X[PAIRS[SIGNS == 1]]
    model = compat.MMC(diagonal=diagonal, diagonal_c=3).fit(X[PAIRS], SIGNS)
    expected = 3 / 2 if diagonal else np.sum(np.diff(matches, axis=1) ** 2) / 100
    assert_allclose(np.sum(model.pair_distance(matches) ** 2), expected)


def test_calibration():
    model = compat.ITML(max_iter=1).fit(X[PAIRS], SIGNS, calibration_params={"strategy": "f_beta"})
    best = f1_score(SIGNS, model.predict(X[PAIRS]))
    cuts = model.pair_distance(X[PAIRS])
    assert best == max(f1_score(SIGNS, np.where(cuts <= cut, 1, -1)) for cut in cuts)
    for strategy, kept in (("max_tnr", 1), ("max_tpr", -1)):
        model.calibrate_threshold(X[PAIRS], SIGNS, strategy, min_rate=1)
        assert recall_score(SIGNS, model.predict(X[PAIRS]), pos_label=kept) == 1
        assert recall_score(SIGNS, model.predict(X[PAIRS]), pos_label=-kept) > 0.3
    assert set(model.set_threshold(100).predict(X[PAIRS])) == {1}


@pytest.mark.parametrize(
    ("learner", "signs", "options", "error", "message"),
    [
        (compat.ITML(), SIGNS > 0, {}, ValueError, "1 or -1"),
        (compat.ITML(), SIGNS, {"bounds": [1, 2, 3]}, ValueError, "two squared"),
        (compat.ITML(prior=-np.eye(4)), SIGNS, {}, compat.NonPSDError, "semi-definite"),
        (compat.ITML(prior=np.ones((4, 4))), SIGNS, {}, np.linalg.LinAlgError, "invertible"),
        (compat.MMC(), SIGNS, {"calibration_params": {"strategy": "max_tpr"}}, ValueError, "min_"),
        (compat.SDML(), SIGNS, {}, RuntimeError, "allow balance_param=0.000"),
    ],
)
def test_exception_types(learner, signs, options, error, message):
    with pytest.raises(error, match=message):
        learner.fit(X[PAIRS], signs, **options)


def test_infinite_gamma_meets_the_bounds():
    pairs = X[[[0, 1], [0, 50]]]
    model = compat.ITML(gamma=np.inf).fit(pairs, [1, -1], bounds=[0.01, 100])
    assert_allclose(model.pair_distance(pairs) ** 2, [0.01, 100], rtol=0.01)


def test_deprecated_names_hand_on_their_values():
    with pytest.warns(FutureWarning):
        learner = compat.ITML_Supervised(num_constraints=7, convergence_threshold=0.5)
    assert repr(clone(learner)) == "ITML_Supervised(n_constraints=7, tol=0.5)"


def test_constraints_skip_unknown_rows_and_no_class():
    labels = np.array([-1, 5, 5, -1, 0, 0, 0, 0, 9, 9])
    constraints = compat.Constraints(labels)
    for seed in range(5):
        chunks = constraints.chunks(3, random_state=seed)
        assert sorted(tuple(labels[chunks == c]) for c in range(3)) == [(0, 0), (5, 5), (9, 9)]
    with pytest.raises(ValueError, match="allow 4 chunks"):
        constraints.chunks(5)
    triplets = constraints.generate_knntriplets(np.arange(10.0)[:, None] ** 2, 1, 1)
    assert sorted(triplets.tolist())[:3] == [[1, 2, 4], [2, 1, 4], [4, 5, 2]]
    with pytest.warns(UserWarning, match="8 matching"):
        a, b, c, d = labels[np.array(constraints.positive_negative_pairs(10, same_length=True))]
    assert np.all((a == b) & (c != d) & (np.minimum(c, d) >= 0))


def test_a_metric_pickles():
    metric = compat.LMNN(max_iter=2).fit(X, y).get_metric()
    assert pickle.loads(pickle.dumps(metric))(X[0], X[60]) == metric(X[0], X[60])


def test_pylmnn_ignores_column_names():
    model = compat.LargeMarginNearestNeighbor(max_iter=2).fit(pd.DataFrame(X, columns=[*"abcd"]), y)
    assert_allclose(model.transform(pd.DataFrame(X, columns=[*"wxyz"])), X @ model.components_.T)


def describe(package, names):
    """Each class's parameters, and its methods' too."""
    from inspect import isfunction, signature

    def parameters(function):
        return [[p.name, repr(p.default)] for p in signature(function).parameters.values()]

    return {
        f"{name}.{member}": parameters(getattr(kind, member))
        for name in names
        for kind in [getattr(package, name)]
        for member in dir(kind)
        if (member == "__init__" or member[0] != "_") and isfunction(getattr(kind, member))
        if not member.endswith("_request")
    }


@pytest.mark.skipif("FASTML_PEERS" not in os.environ, reason="needs the peers' environment")
def test_every_class_has_the_originals_signatures():
    program = f"""{getsource(describe)}
import json, metric_learn
print(json.dumps(describe(metric_learn, set(metric_learn.__all__) - {{"__version__"}})))"""
    theirs = json.loads(subprocess.check_output([os.environ["FASTML_PEERS"], "-c", program]))
    ours = describe(compat, {name.partition(".")[0] for name in theirs})
    assert {name: ours.get(name) for name in theirs} == theirs


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([compat.ITML_Supervised(), compat.LFDA(), compat.Covariance()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
