"""Programs for metric-learn and pylmnn, which need an old stack.

Run as a script in that stack, this file prints what the originals do. If FASTML_PEERS names
its Python, the last test holds the adapters to the same.
"""

import json
import os
import pickle
import subprocess
import warnings
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.preprocessing import scale

if __name__ == "__main__":
    from metric_learn import LMNN, NCA
    from metric_learn.exceptions import PreprocessorError
    from pylmnn import LargeMarginNearestNeighbor
else:
    from fastml.compat import LMNN, NCA, LargeMarginNearestNeighbor, PreprocessorError

X, y = scale(load_wine().data), load_wine().target
TARGETS = reference.class_neighbors(X, y, 3, 0)[0]
metric_learn = pytest.mark.parametrize("kind", [LMNN, NCA])
MISTAKES = [
    (LMNN, {"n_components": 14}, ValueError),
    (LMNN, {"n_neighbors": 49}, ValueError),
    (LMNN, {"init": "best"}, ValueError),
    (LMNN, {"init": np.eye(2, 13)}, ValueError),
    (LMNN, {"preprocessor": 3}, ValueError),
    (NCA, {"n_components": 0}, ValueError),
    (NCA, {"init": np.eye(3)}, ValueError),
    (LargeMarginNearestNeighbor, {"n_neighbors": 1.5}, TypeError),
    (LargeMarginNearestNeighbor, {"tol": 1}, TypeError),
    (LargeMarginNearestNeighbor, {"n_jobs": "all"}, TypeError),
    (LargeMarginNearestNeighbor, {"weight_push_loss": 0.0}, ValueError),
    (LargeMarginNearestNeighbor, {"impostor_store": "tree"}, ValueError),
    (LargeMarginNearestNeighbor, {"init": "lda"}, ValueError),
    (LargeMarginNearestNeighbor, {"callback": 1}, ValueError),
]


@metric_learn
def test_pairs_and_metrics_agree(kind):
    model, pairs = kind(max_iter=20), np.stack([X[:5], X[5:10]], axis=1)
    with pytest.raises(NotFittedError):
        model.transform(X)
    Z, metric = model.fit_transform(X, y), model.get_metric()
    expected, gap = np.linalg.norm(Z[:5] - Z[5:10], axis=1), X[0] - X[5]
    assert_allclose(model.pair_distance(pairs), expected)
    assert_allclose(model.pair_score(pairs), -expected)
    with pytest.warns(FutureWarning):
        assert_allclose(model.score_pairs(pairs), expected)
    assert_allclose(gap @ model.get_mahalanobis_matrix() @ gap, metric(X[0], X[5], squared=True))
    model.fit(X[::2], y[::2])
    assert_allclose(metric(X[0], X[5]), expected[0])
    for wrong in (X[:4], np.stack([X] * 3, axis=1), pairs * np.nan):
        with pytest.raises(ValueError):
            model.pair_distance(wrong)


@metric_learn
@pytest.mark.parametrize("preprocessor", [X, X.tolist(), X.__getitem__])
def test_a_preprocessor_looks_rows_up(kind, preprocessor):
    model = kind(max_iter=5, preprocessor=preprocessor).fit(np.arange(178), y)
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.transform([3, 4]), kind(max_iter=5).fit(X, y).transform(X[3:5]))
    assert_allclose(model.pair_distance([[3, 4]]), model.pair_distance([X[3:5]]))
    with pytest.raises(PreprocessorError):
        model.transform([999])


@metric_learn
@pytest.mark.parametrize(
    ("width", "n_components", "start"),
    [(13, 2, "lda"), (2, 2, "lda"), (13, 5, "pca"), (13, 13, "identity")],
)
def test_auto_picks_the_originals_start(kind, width, n_components, start):
    rows = load_wine().data[:, :width]
    auto, named = (
        kind(init=init, n_components=n_components, max_iter=3, random_state=0).fit(rows, y)
        for init in ("auto", start)
    )
    assert_allclose(auto.components_, named.components_)


def test_the_deprecated_k():
    with pytest.warns(FutureWarning):
        assert clone(LMNN(k=2)).n_neighbors == 2


@pytest.mark.parametrize("kind", [LMNN, NCA, LargeMarginNearestNeighbor])
def test_wide_rows_keep_the_originals_shape(kind):
    rows, labels = X[55:63], y[55:63]
    assert kind(init="identity", max_iter=5).fit(rows, labels).components_.shape == (13, 13)
    assert len(kind(max_iter=5).fit(rows, labels).components_) == (
        8 if kind is LargeMarginNearestNeighbor else 13
    )
    assert kind(n_components=2, max_iter=5).fit(rows, labels).transform(X).shape == (178, 2)


@pytest.mark.parametrize(("kind", "settings", "error"), MISTAKES)
def test_exception_types(kind, settings, error):
    with pytest.raises(error):
        kind(**settings).fit(X, y)


def test_pylmnns_small_classes_callback_and_warning():
    calls, labels = [], np.append(y[:-3], [7, 7, 8])
    model = LargeMarginNearestNeighbor(
        max_iter=2, callback=lambda L, n: calls.append((L, n)), verbose=1
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, labels)
    assert {ConvergenceWarning, UserWarning} <= {warning.category for warning in caught}
    assert (model.n_neighbors_, model.n_iter_, [n for _, n in calls]) == (1, 3, [1, 2])
    assert calls[0][0].shape == (169,)


def test_pylmnns_objective():
    model = LargeMarginNearestNeighbor(weight_push_loss=0.2, store_opt_result=True).fit(X, y)
    expected = reference.lmnn_objective(model.transform(X), y, TARGETS, 0.2, power=2) / 0.2
    assert_allclose(model.opt_result_.fun, expected)


def test_regularization_weighs_the_pull():
    maps = [LMNN(regularization=pull).fit_transform(X, y) for pull in (0.2, 0.8)]
    own, other = (reference.lmnn_objective(Z, y, TARGETS, mu=0.8) for Z in maps)
    assert own < 0.9 * other


def observations():
    models = LMNN(regularization=0.3), LargeMarginNearestNeighbor(), NCA(max_iter=5)
    Z = [model.fit_transform(X, y) for model in models]
    errors = []
    for kind, settings, _ in MISTAKES:
        with pytest.raises((ValueError, TypeError)) as raised:
            kind(**settings).fit(X, y)
        errors.append(isinstance(raised.value, ValueError))
    return {
        "signatures": [
            [[p.name, p.default] for p in signature(type(m)).parameters.values()] for m in models
        ],
        "errors": errors,
        "members": [
            [name for name in dir(model) if name[0] != "_" and hasattr(model, name)]
            for model in models
        ],
        "objectives": [
            reference.lmnn_objective(Z[0], y, TARGETS, 0.7),
            reference.lmnn_objective(Z[1], y, TARGETS, power=2),
        ],
        "nca": Z[2].tolist(),
    }


@pytest.mark.skipif("FASTML_PEERS" not in os.environ, reason="needs the peers' environment")
def test_the_originals_do_the_same():
    command = [os.environ["FASTML_PEERS"], __file__]
    environment = os.environ | {"PYTHONPATH": str(Path(reference.__file__).parent)}
    theirs, ours = json.loads(subprocess.check_output(command, env=environment)), observations()
    assert (ours["signatures"], ours["errors"]) == (theirs["signatures"], theirs["errors"])
    assert [set(a) - set(b) for a, b in zip(theirs["members"], ours["members"], strict=True)] == [
        set()
    ] * 3
    assert np.all(np.less(ours["objectives"], np.multiply(theirs["objectives"], 1.002)))
    assert_allclose(ours["nca"], theirs["nca"], atol=1e-6)


if __name__ == "__main__":
    print(json.dumps(observations()))
