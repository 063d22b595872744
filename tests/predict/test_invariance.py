"""A change that should not matter does not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import MetricKNNClassifier, MetricKNNRegressor
from fastml._predict.auto import blend, default, metric, ridge, scalings, selection
from fastml._predict.auto.views import additive, feature_machine, view, whitened
from fastml._tasks import targets

N = 240
seeds = st.integers(0, 2**16)
widths = st.sampled_from([3, 12, 40])


def quick(n_examples):
    return settings(max_examples=n_examples, derandomize=True, database=None, deadline=None)


def blobs(seed, n=N, width=12, n_classes=3):
    """Training rows and their classes, then 600 others. Three columns tell the class."""
    rng, y = np.random.default_rng(seed), np.arange(n + 600) % n_classes
    X = rng.normal(size=(n + 600, width))
    X[:, :3] += 2.5 * np.eye(3)[y % 3] + 9 * (y // 3)[:, None]
    return X[:n], y[:n], X[n:], y[n:]


def accuracy(X, y, queries, labels):
    return MetricKNNClassifier().fit(X, y).score(queries, labels)


@quick(6)
@given(seeds, st.sampled_from([8, 300, 1100]), st.sampled_from([0.02, 0.5]))
def test_dense_or_csr(seed, width, density):
    X, y, queries, _ = blobs(seed, 60, width)
    X, queries = (rows * (np.abs(rows) % 1 < density) for rows in (X, queries[:20]))
    from_dense, from_csr = (
        MetricKNNClassifier().fit(form(X), y).predict_proba(form(queries))
        for form in (np.asarray, sparse.csr_matrix)
    )
    assert_array_equal(from_csr, from_dense)


@quick(6)
@given(seeds, st.integers(0, 11), st.integers(-30, 30), st.sampled_from([0, 1e4]))
def test_a_columns_unit(seed, column, exponent, origin):
    X, y, queries, _ = blobs(seed, 120)
    expected = MetricKNNClassifier().fit(X, y).predict_proba(queries)
    for rows in X, queries:
        rows[:, column] = (rows[:, column] + origin) * 10.0**exponent
    assert_allclose(MetricKNNClassifier().fit(X, y).predict_proba(queries), expected, atol=1e-3)


@quick(4)
@given(seeds, st.integers(-100, 100))
def test_the_targets_unit(seed, exponent):
    X, _, queries, _ = blobs(seed, 120)
    y, unit = X[:, 0] * X[:, 1], 10.0**exponent
    found = MetricKNNRegressor().fit(X, y * unit).predict(queries) / unit
    assert_allclose(found, MetricKNNRegressor().fit(X, y).predict(queries), atol=1e-4)


@quick(10)
@given(seeds, widths, st.sampled_from([1e7, -32768, 1e300, np.nan]), st.booleans())
def test_one_stray_cell_or_row_or_gap(seed, width, stray, is_whole_row):
    X, *rest = blobs(seed, width=width)
    expected = accuracy(X, *rest)
    X[seed % N, slice(None) if is_whole_row else seed % 3] = stray
    assert accuracy(X, *rest) > expected - 0.025


@quick(5)
@given(seeds, st.sampled_from([999999, -999, 1e300]))
def test_one_stray_target(seed, stray):
    X, _, queries, _ = blobs(seed)
    y, truth = (rows[:, 0] + np.sin(rows[:, 1]) for rows in (X, queries))
    expected = MetricKNNRegressor().fit(X, y).score(queries, truth)
    y[seed % N] = stray
    assert MetricKNNRegressor().fit(X, y).score(queries, truth) > expected - 0.01


@quick(9)
@given(seeds, widths, st.sampled_from(["row", "class", "column"]))
def test_one_more(seed, width, what):
    X, y, queries, labels = blobs(seed, width=width + 1)
    if what == "column":
        expected = accuracy(X[:, :-1], y, queries[:, :-1], labels)
    else:
        expected = accuracy(X[:-1], y[:-1], queries, labels)
        y[-1] = 3 if what == "class" else y[-1]
    assert accuracy(X, y, queries, labels) > expected - 0.025


# Each budget, the modules that read it, and the size of the data that it is set against.
BUDGETS = [
    ("MOST_ALL_HELD", [view, blend, additive], N),
    ("_ALWAYS_BLENDED", [selection], N),
    ("MOST_OUTPUTS", [selection, feature_machine], 3),
    ("_MOST_ROWS", [feature_machine], N // 2),
    ("_MOST_DIMENSIONS", [feature_machine], 12),
    ("_MOST_AXES", [whitened], 12),
    ("_WIDEST_WITH_RAMPS", [blend], 12),
    ("_MOST_IN_FLOAT64", [ridge], N),
    ("_WIDEST_DENSE", [scalings], 12),
    ("_FEWEST_IN_ONE_UNIT", [scalings], 13),
    ("_MOST_CELLS_IN_FLOAT64", [default], 12 * N),
    ("_MOST_SAMPLED", [metric], N),
]
# Those that only many rows meet.
LATER_BUDGETS = [
    ("_MOST_GROUPS_ALL_HELD", [targets], N),
    ("_MOST_ANCHORS", [blend], N),
    ("_WIDEST_UNTRIED", [additive], 12),
    ("_RAMPS_IN_ALL", [additive], 12),
]


@pytest.mark.parametrize("budget", BUDGETS + LATER_BUDGETS, ids=lambda budget: budget[0])
@quick(1)
@given(st.integers(1, 2**16))
def test_both_sides_of_a_budget(budget, seed):
    data, found = blobs(seed), []
    for over in 0, 1:
        with pytest.MonkeyPatch.context() as patch:
            for name, modules, size in [BUDGETS[0]] * (budget in LATER_BUDGETS):
                for module in modules:
                    patch.setattr(module, name, size // 2)
            name, modules, size = budget
            for module in modules:
                patch.setattr(module, name, size - over)
            found.append(accuracy(*data))
    assert found[1] == pytest.approx(found[0], abs=0.04)
    assert min(found) > 0.86  # 0.93 at best
