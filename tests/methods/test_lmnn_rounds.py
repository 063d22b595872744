"""One pass of LMNN: its start, its penalty, and how many searches it takes."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification

from fastml import LMNN
from fastml._methods.linear.problem import LinearProblem, Penalty
from fastml._methods.lmnn.impostors import ImpostorSearch
from fastml._methods.lmnn.whitening import Whitening

X, y = make_classification(900, 6, n_informative=4, n_redundant=0, n_classes=3, random_state=0)


def fitted(**parameters):
    return LMNN(early_stopping=False, standardize=False, **parameters).fit(X, y)


@pytest.fixture
def searches(monkeypatch):
    seen, find = [], ImpostorSearch.find
    monkeypatch.setattr(ImpostorSearch, "find", lambda *given: seen.append(1) or find(*given))
    return seen


def test_a_start_at_the_optimum_takes_one_search_and_reports_the_exact_objective(searches):
    start = fitted().components_
    searches.clear()
    model = fitted(init=1.01 * start)
    assert len(searches) == 1
    assert model.n_iter_ <= 12
    assert_allclose(
        model.objective_, reference.lmnn_objective(model.transform(X), y, model.targets_)
    )


@pytest.mark.parametrize("rank", [1, 2])
def test_a_start_of_too_low_a_rank_reaches_the_optimum(rank):
    best = fitted()
    start = best.components_ * (np.arange(6) < rank)[:, None]
    assert_allclose(fitted(init=start).objective_, best.objective_, rtol=1e-3)


def test_a_few_iterations_at_a_time_keep_gaining():
    model, values = LMNN(early_stopping=False, warm_start=True, max_iter=2), []
    for _ in range(4):
        with pytest.warns(match="max_iter"):
            values.append(model.fit(X, y).objective_)
    assert np.all(np.diff(values) < 0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_penalty_is_the_same_in_whitened_variables(rng, form):
    whitening = Whitening(form(X), reference.class_neighbors(X, y, 3, 0)[0])
    origin, A = rng.normal(size=(2, 6, 4))
    stretch = rng.random((6, 1))
    K, centre = whitening.to_quadratic(Penalty(origin, stretch, 7.0).stiffness, origin)
    gap = whitening.to_variable(A) - centre
    expected = 7 * np.sum((stretch * (A - origin)) ** 2) / np.sum((stretch * origin) ** 2)
    assert_allclose(np.vdot(gap, K @ gap), expected)


def test_a_start_near_the_plain_metric_keeps_units_that_differ_little(rng):
    rows = rng.uniform(size=(200, 4)) * [1, 2, 3, 1e-6]
    problem = LinearProblem.of(rows, y[:200], "auto", 4, np.ones(4), None)
    spreads = np.std(problem.values @ problem.start_near_plain(), axis=0)
    assert_allclose(spreads, [*(rows.std(axis=0)[:3] / rows[:, 2].std()), 1 / 8])


@pytest.mark.parametrize("seed", range(3))
def test_classes_far_apart_converge_though_a_step_makes_them_collide(seed):
    rows, classes = make_blobs(900, 5, centers=8, cluster_std=0.3, random_state=seed)
    usual, tight = (LMNN(early_stopping=False, tol=tol).fit(rows, classes) for tol in (1e-4, 1e-7))
    assert_allclose(usual.objective_, tight.objective_, rtol=0.04)


@pytest.mark.parametrize("max_impostors", [100, 10**6])
def test_a_tiny_start_grows_though_its_first_rounds_gain_little(max_impostors):
    found = fitted(init=1e-4 * np.eye(6), max_impostors=max_impostors).objective_
    assert_allclose(found, fitted().objective_, rtol=0.02)


def test_the_descent_leaves_a_start_whose_scale_is_already_best():
    X, y = make_blobs(30, centers=[[0, 0, 0], [1, 1, 1]], cluster_std=0.1, random_state=0)
    assert LMNN(random_state=0).fit(X, y).objective_ < 0.18  # it is 0.47 at that start
