"""The shared behavioural suite: the forms that the same data can take."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import one_nn, peak_megabytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastml


def test_float32_stays_float32(learner_or_default, wine):
    X, y = wine[0].astype(np.float32), wine[1]
    model = one_nn(learner_or_default).fit(X, y)
    D = model.learner_.pairwise_distances(X)
    assert D.dtype == model.learner_.metric_tensor(X[:2]).dtype == np.float32
    assert model.kneighbors(X)[0].dtype == np.float32
    assert_allclose(D, model.learner_.pairwise_distances(wine[0]), atol=2e-3 * D.max())


@pytest.mark.parametrize("width", [8, 200])
def test_sparse_as_dense(learner, rng, width):
    y = np.arange(60) % 2
    X = (rng.random((60, width)) + y[:, None]) * (rng.random((60, width)) < 0.6)
    learner.set_params(standardize=False)
    expected = learner.fit(X, y).pairwise_distances(X)
    assert_allclose(learner.pairwise_distances(sparse.csr_matrix(X)), expected, atol=1e-6)
    found = learner.fit(sparse.csr_matrix(X), y).pairwise_distances(sparse.coo_array(X))
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.98


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        fastml.SBFIML(),
        fastml.SBFIML("angular"),
        fastml.Chi2LMNN("histogram", n_components=4),
        fastml.KML("linear"),
        fastml.LMNN(n_components=3, max_impostors=50_000),
        fastml.FBLMNN(n_components=3, n_passes=1, n_impostors=5),
        fastml.NCA(5),
        None,
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_large_sparse_matrix_is_never_dense(learner, rng):
    n, d = 2400, 30_000  # 576 MB if it were
    y = np.arange(n) % 3
    words = np.hstack(
        [rng.integers(d, size=(n, 5)), rng.integers(12, size=(n, 10)) + 12 * y[:, None]]
    )
    X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(n + 1) * 15), (n, d))
    model = one_nn(learner).set_params(random_state=0)
    assert peak_megabytes(lambda: model.fit(X[200:], y[200:])) < 250
    assert model.score(X[:200], y[:200]) > 0.95


@pytest.mark.parametrize("cell", ["tall", None])
def test_text_and_gaps_are_pointed_to_the_learner_that_takes_them(learner, iris, cell):
    frame = pd.DataFrame(iris[0]).astype(object)
    frame.iloc[3, 1] = cell
    with pytest.raises(ValueError, match="AutoMetric"):
        learner.fit(frame, iris[1])


@pytest.mark.parametrize(("part", "at", "value"), [("indices", 5, 10**6), ("indptr", -1, 0)])
def test_a_malformed_sparse_matrix(learner_or_default, iris, part, at, value):
    X, learner = sparse.csr_array(iris[0]), learner_or_default or fastml.AutoMetric()
    getattr(X, part)[at] = value
    with pytest.raises(ValueError, match="malformed"):
        learner.fit(X, iris[1])


@pytest.mark.parametrize(
    "labels",
    [["b", "a", "c"], [-7, 0, -1], pd.Categorical(["x", "z", "y"]), pd.array([3, 1, 2], "Int64")],
)
def test_labels_come_back_as_given(learner_or_default, iris, labels):
    y = pd.Series(labels)[iris[1]]
    found = one_nn(learner_or_default).fit(iris[0], y).predict(iris[0])
    assert_array_equal(found, np.asarray(y), strict=True)


@pytest.mark.parametrize("holder", [pd.array, pd.Index, pd.Series])
@pytest.mark.parametrize(
    ("labels", "kind"), [([2**60, 2**60 + 1], "Int64"), ([False, True], "boolean")]
)
def test_nullable_labels_stay_as_they_are_in_any_holder(iris, holder, labels, kind):
    def is_unchanged(model, X, y):
        return float(y.dtype == plain.dtype)

    X, plain = iris[0], np.array(labels)[np.sign(iris[1])]
    y, model = holder(plain, dtype=kind), one_nn(fastml.RCA())
    assert_array_equal(model.fit(X, y).add(X, y).predict(X), plain, strict=True)
    pairs = fastml.PairClassifier(fastml.Covariance()).fit(np.stack([X, X[::-1]], axis=1), y)
    assert_array_equal(pairs.classes_, np.array(labels), strict=True)
    assert fastml.compare([model], X, y, cv=2, n_repeats=1, scoring=is_unchanged).scores.all()


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names(learner_or_default, iris, library):
    frame = library.DataFrame(dict(zip("abcd", iris[0].T, strict=True)))
    model = one_nn(learner_or_default).fit(frame, iris[1])
    assert list(model.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.raises(ValueError, match="same order"):
        model.learner_.pairwise_distances(frame[list("dcba")])


@pytest.mark.parametrize("library", [pd, pl])
def test_set_output(transformer, iris, library):
    frame = library.DataFrame(dict(zip("abcd", iris[0].T, strict=True)))
    transformer.set_params(n_components=2).set_output(transform=library.__name__)
    Z, prefix = transformer.fit_transform(frame, iris[1]), type(transformer).__name__.lower()
    assert isinstance(Z, library.DataFrame)
    assert list(Z.columns) == [f"{prefix}0", f"{prefix}1"]
    assert isinstance(transformer.pairwise_distances(frame), np.ndarray)
    on_frames = one_nn(transformer).fit(frame[::2], iris[1][::2]).kneighbors(frame[1::2])
    on_arrays = one_nn(transformer.set_output(transform="default")).fit(iris[0][::2], iris[1][::2])
    assert_array_equal(on_frames, on_arrays.kneighbors(iris[0][1::2]))


def test_a_weight_of_zero_removes_a_row(weighted, iris):
    X, y = iris
    kept = np.arange(150) % 5 > 0
    without = clone(weighted).fit(X[kept], y[kept]).pairwise_distances(X)
    assert_allclose(
        weighted.fit(X, y, sample_weight=kept).pairwise_distances(X), without, atol=1e-9
    )


@pytest.mark.parametrize(
    "weights", [np.ones(3), -np.ones(150), np.zeros(150), np.full(150, np.nan)]
)
def test_bad_weights(weighted, iris, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        weighted.fit(*iris, sample_weight=weights)
