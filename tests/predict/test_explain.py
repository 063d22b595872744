from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fastml
from fastml import MetricKNNClassifier, MetricKNNRegressor


def as_shares(parts):
    return parts.clip(0) / parts.clip(0).sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("pack", [np.asarray, sparse.csr_array])
def test_a_linear_metric_is_divided_as_its_algebra_says(pack, wine):
    X, y = wine[0] * (wine[0] > -0.5), wine[1]
    model = MetricKNNClassifier(fastml.LFDA(), 3).fit(pack(X), y)
    steps = X[:30] - X[100:130]
    expected = as_shares(steps * (steps @ model.learner_.get_mahalanobis_matrix()))
    assert_allclose(model.explain(pack(X[:30]), pack(X[100:130])), expected, atol=1e-9)
    assert_allclose(model.explain(pack(X[:30]), X[100:130]), expected, atol=1e-9)


def test_a_curved_metric_gets_shapleys_values(rng):
    X = rng.normal(size=(300, 3))
    metric = fastml.AutoMetric().fit(X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]))
    A, B, earned = X[:20], X[20:40], np.zeros((20, 3))

    def progress(here):
        return metric.paired_distances(A, here) ** 2 - metric.paired_distances(B, here) ** 2

    for order in permutations(range(3)):
        here = A.copy()
        for column in order:
            earned[:, column] -= progress(here)
            here[:, column] = B[:, column]
            earned[:, column] += progress(here)
    assert_allclose(metric.explain(A, B), as_shares(earned), atol=1e-6)


def test_a_mixed_table(rng):
    n, words = 400, np.array(["a late payment", "paid in full"])
    kind, codes = rng.integers(2, size=n), rng.integers(90, size=n)
    X = pd.DataFrame(
        {
            "id": np.arange(n),
            "size": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "home": rng.choice(np.array(["rent", "own", None]), n),
            "postcode": [f"P{code}" for code in codes],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=n), "D"),
            "note": [f"{words[k]}, number {rng.integers(999)}" for k in kind],
        }
    )
    y = 2 * kind + rng.normal(size=90)[codes] + X["size"].fillna(0) + (X["home"] == "rent")
    model = MetricKNNRegressor().fit(X, y)
    A, B = X[:200], X[200:].reset_index(drop=True)
    shares = model.explain(A, B)
    assert shares.shape == (200, 6)
    assert shares.min() == 0
    assert_allclose(shares.sum(axis=1), 1)
    assert not shares[((A == B) | (A.isna() & B.isna())).to_numpy()].any()
    assert not shares[:, 0].any()
    assert not model.explain(A, A.assign(id=-1)).any()
    assert_allclose(model.explain(B, A), shares, atol=1e-6)
    assert_allclose(model.learner_.explain(A[7:8], B[7:8]), shares[7:8], atol=1e-6)
    assert_allclose(model.explain(pl.from_pandas(A), pl.from_pandas(B)), shares, atol=1e-6)
    for at, name in enumerate(X.columns[1:], 1):
        alone = model.explain(A, A.assign(**{name: B[name]}))
        assert_array_equal(np.flatnonzero(alone.any(axis=0)), [at])


def test_the_telling_columns_get_the_distance(rng):
    X = rng.normal(size=(300, 8))
    shares = MetricKNNClassifier().fit(X, X[:, 2] * X[:, 5] > 0).explain(X[:50], X[50:100])
    assert shares[:, [2, 5]].sum(axis=1).mean() > 0.5  # equal shares would give 0.25


@pytest.mark.parametrize("name", ["SBFIML", "Chi2LMNN", "GLML"])
def test_other_distances(name, iris):
    X, y = iris
    other = X[::-1].copy()
    other[:, 1] = X[:, 1]
    shares = MetricKNNClassifier(getattr(fastml, name)(), 3).fit(X, y).explain(X, other)
    assert_allclose(shares.sum(axis=1), 1)
    assert not shares[:, 1].any()


def test_through_another_librarys_steps(iris):
    X, y = pd.DataFrame(iris[0], columns=list("abcd")), iris[1]
    model = MetricKNNClassifier(make_pipeline(StandardScaler()), 3).fit(X, y)
    steps = (iris[0][:9] - iris[0][60:69]) / iris[0].std(axis=0)
    assert_allclose(model.explain(X[:9], X[60:69]), as_shares(steps**2), atol=1e-9)


def one_hot_first(table):
    cells = np.asarray(table).astype(object)
    return np.hstack([cells[:, :1] == list("abc"), cells[:, 1:]]).astype(float)


@pytest.mark.parametrize("form", ["pandas", "polars", "objects"])
def test_a_pipeline_explains_any_cells_that_it_takes(form, rng):
    cells = {"kind": rng.choice(list("abc"), 60), "x": rng.normal(size=60)}
    X = pd.DataFrame(cells | {"is_new": rng.random(60) < 0.5}, index=rng.permutation(60))
    parts = [2.0 * (X.kind.values[:30] != X.kind.values[30:])]
    parts += [np.subtract(*np.split(X[name].to_numpy(float), 2)) ** 2 for name in ("x", "is_new")]
    X = {"pandas": X, "polars": pl.from_pandas(X), "objects": X.to_numpy(object)}[form]
    encoder = FunctionTransformer(one_hot_first)
    model = MetricKNNClassifier(encoder, 3).fit(X, np.arange(60) % 2)
    assert_allclose(model.explain(X[:30], X[30:]), as_shares(np.column_stack(parts)), atol=1e-9)


@pytest.mark.parametrize("other", ["pandas", "other types"])
def test_and_two_tables_of_unlike_types(other, rng):
    X = pl.DataFrame({"kind": rng.choice(list("abc"), 60), "n": rng.integers(9, size=60)})
    encoder = FunctionTransformer(one_hot_first)
    model, A, B = MetricKNNClassifier(encoder, 3).fit(X, np.arange(60) % 2), X[:30], X[30:]
    unlike = B.to_pandas() if other == "pandas" else B.cast({"kind": pl.Categorical, "n": float})
    assert_allclose(model.explain(A, unlike), model.explain(A, B))


def test_bad_input(iris):
    X, y = iris
    for model in (fastml.AutoMetric(), MetricKNNClassifier()):
        with pytest.raises(NotFittedError):
            model.explain(X, X)
        with pytest.raises(ValueError, match="do not pair up"):
            model.fit(X, y).explain(X, X[:5])
        with pytest.raises(ValueError, match="3 features"):
            model.explain(X, X[:, :3])


def test_the_summary_says_whether_neighbours_are_consulted(wine, monkeypatch):
    X, y = wine
    model, searches = MetricKNNClassifier().fit(X, y), []
    search = MetricKNNClassifier._search
    monkeypatch.setattr(MetricKNNClassifier, "_search", lambda *a: searches.append(a) or search(*a))
    model.predict(X)
    assert ("no neighbour is consulted" in str(model.summary()), searches) == (True, [])
    model.add(X[:1], y[:1]).predict(X)
    assert searches
    assert "no neighbour" not in str(model.summary())
    assert "added rows vote" in str(model.summary())
    voted = str(MetricKNNClassifier(n_neighbors=5).fit(X, y).summary())
    assert voted.endswith("a vote of the 5 nearest rows, with fitted weights")
