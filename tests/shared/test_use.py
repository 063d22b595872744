"""The shared behavioural suite: the ways in which an estimator is used."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catalogue import as_dask_sends, one_nn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastml


def test_threads_do_not_change_the_model(learner_or_default):
    X, y = make_classification(1100, 12, n_informative=6, n_classes=3, random_state=0)
    one, three = (one_nn(learner_or_default).set_params(n_threads=n).fit(X, y) for n in (1, 3))
    assert_array_equal(one.kneighbors(X[:50] + 0.1, 3), three.kneighbors(X[:50] + 0.1, 3))


def test_a_refit_leaves_nothing_stale(learner_or_default, iris, wine):
    model = one_nn(learner_or_default).fit(pd.DataFrame(iris[0], columns=list("abcd")), iris[1])
    model.predict(pd.DataFrame(iris[0], columns=list("abcd")))
    expected = clone(model).fit(*wine).kneighbors(wine[0], 3)
    assert_array_equal(model.fit(*wine).kneighbors(wine[0], 3), expected)
    assert not hasattr(model, "feature_names_in_")
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.kneighbors(wine[0], 3), expected)
    with pytest.raises(NotFittedError):
        clone(copy).predict(wine[0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_model_works_wherever_its_arrays_are_unpickled(learner_or_default, form, iris):
    X, model = form(iris[0]), one_nn(learner_or_default)
    expected = model.fit(X, iris[1]).kneighbors(X, 3)
    assert_array_equal(as_dask_sends(model).kneighbors(X, 3), expected)


def test_a_failed_fit_keeps_the_earlier_one(learner, iris, wine):
    before = learner.fit(*iris).pairwise_distances(iris[0])
    with pytest.raises(ValueError, match="one class"):
        learner.fit(wine[0], np.zeros(178))
    assert_array_equal(learner.pairwise_distances(iris[0]), before)


def test_an_interrupted_fit_keeps_the_earlier_one(iterative, iris, wine):
    def interrupt(iteration, objective):
        raise KeyboardInterrupt

    before = iterative.fit(*iris).pairwise_distances(iris[0])
    with pytest.raises(KeyboardInterrupt):
        iterative.set_params(callback=interrupt).fit(*wine)
    assert_array_equal(iterative.pairwise_distances(iris[0]), before)


def test_max_iter(iterative, wine):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        iterative.set_params(max_iter=2).fit(*wine)
    assert (iterative.n_iter_, len(iterative.objective_history_), iterative.converged_) == (
        2,
        3,
        False,
    )


def test_history_falls_to_the_objective(iterative, wine):
    history = iterative.fit(*wine).objective_history_
    assert iterative.converged_
    assert history[-1] == iterative.objective_ < history[0]
    assert np.all(np.diff(history) <= 1e-4 * history[0])


def test_the_callback_can_stop_a_fit(iterative, wine):
    seen = []
    iterative.set_params(callback=lambda iteration, value: seen.append(iteration) or iteration == 3)
    with pytest.warns(ConvergenceWarning, match="callback"):
        iterative.fit(*wine)
    assert seen == [1, 2, 3]


def test_only_true_stops_a_fit(iterative, wine):
    assert iterative.set_params(callback=lambda iteration, value: 1).fit(*wine).converged_


def test_progress_only_if_asked(iterative, iris, capsys):
    iterative.fit(*iris)
    assert capsys.readouterr() == ("", "")
    iterative.set_params(verbose=True).fit(*iris)
    assert "objective" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_resumes(iterative, wine, iris):
    iterative.set_params(max_iter=3, warm_start=True)
    if hasattr(iterative, "n_passes"):
        iterative.set_params(n_passes=1)
    first = iterative.fit(*wine).objective_
    assert_allclose(iterative.fit(*wine).objective_history_[0], first, rtol=1e-4)
    assert iterative.objective_ < first
    with pytest.raises(ValueError, match="warm_start"):
        iterative.fit(*iris)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_warm_refit_takes_the_new_column_names(iterative, iris):
    first, second = (pd.DataFrame(iris[0], columns=list(names)) for names in ("abcd", "wxyz"))
    iterative.set_params(max_iter=2, warm_start=True).fit(first, iris[1]).fit(second, iris[1])
    assert iterative.pairwise_distances(second).shape == (150, 150)
    with pytest.raises(ValueError, match="feature names"):
        iterative.pairwise_distances(first)


def test_every_parameter_is_checked(learner, iris):
    for name in learner.get_params():
        with pytest.raises((ValueError, TypeError), match=f"{name}|nonsense"):
            clone(learner).set_params(**{name: "nonsense"}).fit(*iris)


def test_distances_are_a_metric_where_promised(learner_or_default, iris):
    learner = one_nn(learner_or_default).fit(*iris).learner_
    D = learner.pairwise_distances(iris[0][::2])
    assert_array_equal(D.diagonal(), 0)
    assert D.min() >= 0
    if not isinstance(learner, fastml.GLML | fastml.PLML):
        assert_array_equal(D, D.T)
        assert np.all(D[:, None] <= D[:, :, None] + D + 1e-9)


def test_paired_distances_are_the_diagonal(learner_or_default, iris):
    learner, X = one_nn(learner_or_default).fit(*iris).learner_, iris[0]
    expected = learner.pairwise_distances(X[:40], X[60:100]).diagonal()
    assert_allclose(learner.paired_distances(X[:40], X[60:100]), expected, rtol=1e-7)
    with pytest.raises(ValueError, match="do not pair up"):
        learner.paired_distances(X[:3], X[:4])


def test_transform_keeps_the_learned_order(transformer, iris):
    Z, D = transformer.fit_transform(*iris), transformer.pairwise_distances(iris[0])
    if isinstance(transformer, fastml.Chi2LMNN):
        assert_allclose(D**2, fastml.kernels.chi2_distances(Z), atol=1e-12)
    else:
        order = np.argsort(cdist(Z, Z), axis=1)
        assert np.diff(np.take_along_axis(D, order, 1)).min() > -1e-12


def test_the_classifier_searches_the_learned_distance(learner_or_default, wine):
    X, y = wine
    model = one_nn(learner_or_default).fit(X[::2], y[::2])
    D = model.learner_.pairwise_distances(X[1::2], X[::2])
    distances, found = model.kneighbors(X[1::2], 4)
    assert_allclose(distances, np.sort(D)[:, :4], rtol=1e-7)
    assert_allclose(distances, np.take_along_axis(D, found, 1), rtol=1e-7)


def test_the_tensor_gives_the_length_of_a_small_step(learner_or_default, raw_wine, rng):
    """Lemma 2: the ratio of the two distances tends to 1."""
    X, y = raw_wine
    learner = one_nn(learner_or_default).fit(X, y).learner_
    points = X[1::20] * 1.0137  # off the training values, at which a ramp has its corners
    steps = rng.normal(size=points.shape) * X.std(axis=0)
    lengths = np.sqrt(np.einsum("ni,nij,nj->n", steps, learner.metric_tensor(points), steps))
    for size, error in ((1e-3, 2e-2), (1e-5, 2e-4)):
        found = learner.pairwise_distances(points, points + size * steps).diagonal()
        assert_allclose(found / (size * lengths), 1, rtol=error)
