import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml._methods.lmnn.impostors import ImpostorSearch
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.index import LocalIndex, RowIndex
from fastml._numerics.search.packing import best_leading_count


def check(found, D, k, close=1e-9):
    expected = np.argsort(D, axis=1, kind="stable")[:, :k]
    assert_array_equal(found[1], expected)
    assert_allclose(found[0], np.take_along_axis(D, expected, 1), atol=close)


@pytest.mark.parametrize("distance", reference.DISTANCES)
def test_queries(rng, dtype, distance):
    for n, m in zip(reference.HEIGHTS[1:], reference.HEIGHTS[:0:-1], strict=True):
        P, Q = reference.distributions(rng, n, 9, dtype), reference.distributions(rng, m, 9, dtype)
        D = reference.DISTANCES[distance](Q, P)
        rows, queries = (np.sqrt(P), np.sqrt(Q)) if distance == "fisher" else (P, Q)
        found = RowIndex(rows, distance).query(queries, min(n, 3))
        check(
            found, D if distance == "fisher" else np.sqrt(D), min(n, 3), reference.tolerance(dtype)
        )


def test_many_neighbours_with_ties(rng):
    rows, queries = rng.integers(5, size=(900, 3)) * 1.0, rng.integers(5, size=(9, 3)) * 1.0
    for k in (2, 31, 32, 900):
        check(RowIndex(rows).query(queries, k), np.sqrt(reference.sqeuclidean(queries, rows)), k)


@pytest.mark.parametrize("n_leading", [1, 5, 15])
def test_a_bound_from_the_leading_columns_loses_no_neighbour(rng, dtype, n_leading, monkeypatch):
    rows, queries = (
        (rng.normal(size=(n, 16)) * 0.7 ** np.arange(16)).astype(dtype) for n in (700, 50)
    )
    monkeypatch.setattr("fastml._numerics.search.sweep.best_leading_count", lambda *_: n_leading)
    check(RowIndex(rows).query(queries, 4), np.sqrt(reference.sqeuclidean(queries, rows)), 4)


def test_the_leading_columns_are_used_only_where_the_rest_vary_little(rng):
    rows = rng.standard_normal((100_000, 32), np.float32)
    assert best_leading_count(rows, rows[:2000] + 0.1, 3) is None
    rows[:, 8:] *= 0.01
    assert best_leading_count(rows, rows[:2000] + 0.1, 3) == 8


def test_a_query_too_far_for_float32(rng):
    distances, found = RowIndex(rng.normal(size=(40, 2))).query(np.array([[1e100, 0]]), 2)
    assert_allclose(distances, 1e100)
    assert found.min() >= 0


def test_local_metrics(rng, simd_level):
    for n, d in ((1, 1), (255, 3), (256, 8), (257, 9)):
        rows, queries = rng.normal(size=(n, d)), rng.normal(size=(7, d))
        index = LocalIndex(rows, lambda Q: Q[:, :, None] * Q[:, None] + np.eye(Q.shape[1]))
        D = np.sqrt([((rows - q) @ q) ** 2 + np.sum((rows - q) ** 2, axis=1) for q in queries])
        assert_allclose(index.distances(queries), D)
        check(index.query(queries, min(n, 4)), D, min(n, 4))


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_sparse_rows_by_class(rng, offset):
    X, y = rng.integers(3, size=(80, 6)).astype(float), np.repeat([0, 1, 2], [50, 28, 2])
    X[:, 2] += offset
    found = ClassSearch(y, np.arange(80)).neighbors(sparse.csr_array(X), 3, 3)
    assert_array_equal(found, reference.class_neighbors(X, y, 3, 3))


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("budget", [1, 10**6])
def test_a_search_counts_every_triplet_however_few_it_keeps(rng, simd_level, squared, budget):
    for n in (17, 49, 241, 577):
        Z, y = rng.normal(size=(n, 3)), np.sort(rng.integers(3, size=n))
        targets = reference.class_neighbors(Z, y, 3, 0)[0]
        weights = rng.random(targets.shape) * (targets >= 0)
        loss = Loss("sqeuclidean", 1.0, 0.7, 0.3, squared)
        search = ImpostorSearch(ClassSearch(y, np.arange(n)), targets, weights, loss, budget)
        violations = search.find(Z)
        expected = reference.lmnn_objective(Z, y, targets, 0.3, weights, 1 + squared)
        assert_allclose(violations.value, expected, rtol=1e-12)
        on_working_set = search.working_set(violations).evaluate(Z, loss, 1)
        assert_allclose(on_working_set, expected, rtol=0.1 if budget == 1 else 1e-12)
        assert len(violations.kept) <= budget + 16 * n


@pytest.mark.parametrize("n", [700, 2500])
@pytest.mark.parametrize("budget", [1, 10**6])
def test_lists_that_serve_again_lose_no_triplet(rng, n, budget):
    X, y = 9 * rng.normal(size=(n, 3)), np.sort(rng.integers(3, size=n))
    classes, loss = ClassSearch(y, np.arange(n)), Loss("sqeuclidean", 1.0, 0.7, 0.3)
    targets = classes.neighbors(X, 3, 0)[0]
    search = ImpostorSearch(classes, targets, np.ones((n, 3)), loss, budget)
    W, values = np.diag([1, 1, 0.003]), []
    violations = search.find(X @ W)
    for step in (0.003, 0.01, 0.03, 0.3):
        moved = W @ (np.diag([1, 1, 0]) + step * rng.normal(size=(3, 3)))
        values.append(search.value_from(violations, violations.floors(X, W, moved), X @ moved))
        if values[-1] is not None:
            assert_allclose(values[-1], search.find(X @ moved).value, rtol=1e-12)
    assert values[0] is not None or budget == 1
    assert search.value_from(violations, violations.floors(X, W, W / 2), X @ W / 2) is None


def test_rows_whose_squared_differences_underflow_are_ties(rng):
    X = np.column_stack([np.ones(40), 1e-200 * rng.normal(size=40)])
    assert_array_equal(RowIndex(X).query(X + np.array([3, 0]), 2)[0], np.full((40, 2), 3))
    assert_array_equal(RowIndex(X).query(X, 2)[0], np.zeros((40, 2)))
