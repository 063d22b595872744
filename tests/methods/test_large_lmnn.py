"""LMNN beyond the rows for which its objective is exact."""

import numpy as np
import pytest
import reference
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier

from fastml import FBLMNN, LMNN
from fastml._methods.lmnn import sampled, subsample
from fastml._numerics import population
from fastml._numerics.blocks import Blocks
from fastml._numerics.search import streamed


@pytest.fixture
def small_scale(monkeypatch):
    monkeypatch.setattr(population, "EXACT_UP_TO", 1000)
    monkeypatch.setattr(population, "_EVALUATED_ROWS", 3000)
    monkeypatch.setattr(subsample, "_ROWS", 200)
    monkeypatch.setattr(LMNN, "_auto_queries", 1500)


def test_a_plain_subsample_is_kept_where_its_neighbours_are_better(small_scale):
    X, y = make_classification(16_000, 12, n_informative=5, n_classes=5, random_state=0)
    chosen, terms = (
        LMNN(max_queries=most, random_state=2).fit(X[4000:], y[4000:]) for most in ("auto", 1500)
    )

    def accuracy(model):
        Z = model.transform(X)
        return KNeighborsClassifier(3).fit(Z[4000:], y[4000:]).score(Z[:4000], y[:4000])

    assert accuracy(chosen) > accuracy(terms) + 0.01
    assert terms.objective_ < chosen.objective_ < 1.5 * terms.objective_


@pytest.mark.parametrize("n_components", [2, 5])
def test_the_mean_metric_is_the_nearest_of_its_rank_in_standard_units(n_components, rng):
    X = rng.normal(size=(200, 5)) * [1, 10, 100, 0.1, 1]
    spread = X.std(axis=0)
    maps = list(rng.normal(size=(4, n_components, 5)) / spread)
    values, vectors = np.linalg.eigh(np.mean([(L * spread).T @ (L * spread) for L in maps], axis=0))
    values[:-n_components] = 0
    found = subsample.mean_metric(maps, X) * spread
    assert found.shape == (n_components, 5)
    np.testing.assert_allclose(found.T @ found, vectors * values @ vectors.T, atol=1e-10)


def test_classes_too_small_for_a_subsample_keep_the_sampled_terms(small_scale, rng):
    y = np.arange(6000) // 4
    X = rng.normal(size=(1500, 5))[y] + rng.normal(scale=0.1, size=(6000, 5))
    chosen, terms = (LMNN(max_queries=most).fit(X, y) for most in ("auto", 1500))
    np.testing.assert_array_equal(chosen.components_, terms.components_)


def test_agreement_compares_classmates_with_impostors_rank_by_rank(rng):
    X, y = rng.normal(size=(90, 3)), np.arange(90) // 30
    everyone = population.Population.of(Blocks(X), y, np.ones(90), 0)
    queries = streamed.Queries.of(everyone, np.arange(90), np.asarray)
    near, far = (
        np.linalg.norm(X[each] - X[:, None], axis=2)
        for each in reference.class_neighbors(X, y, 3, 3)
    )
    found = streamed.agreement(everyone, queries, np.asarray, 3)
    np.testing.assert_array_equal(found, np.mean(near < far, axis=1))


def test_only_the_last_pass_searches_for_all_of_max_queries(monkeypatch):
    monkeypatch.setattr(sampled, "_FIRST_SAMPLE", 100)
    monkeypatch.setattr(sampled, "_WORTH_GROWING", -1.0)
    sizes, search = [], streamed.neighbors

    def counted(everyone, queries, *rest):
        sizes.append(len(queries.rows))
        return search(everyone, queries, *rest)

    monkeypatch.setattr(streamed, "neighbors", counted)
    X, y = make_classification(1200, 6, n_informative=4, n_classes=3, random_state=0)
    FBLMNN(n_passes=3, max_queries=900).fit(X, y)
    assert sizes == [100, 300, 300, 300, 900, 1200]
