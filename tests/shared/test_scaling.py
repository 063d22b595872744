"""With no settings, a named learner minds neither a column's unit nor a stray row."""

import numpy as np
import pytest
from catalogue import each, held_out_accuracy, one_nn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

import fastml
from fastml._numerics.blocks import Blocks
from fastml._numerics.survey import Survey

learner = each()
shifted = each(lambda each: hasattr(each, "transform") and not hasattr(each, "distributions"))


@pytest.fixture
def blobs(rng):
    y = np.arange(400) // 2 % 2
    return rng.normal(size=(400, 6)) + 2.0 * y[:, None], y


def survey(X):
    return Survey.of(X, np.ones(X.shape[0], bool))


def test_a_noise_column_in_a_large_unit(learner, blobs, rng):
    X, y = np.c_[blobs[0], rng.normal(4e4, 1e4, 400)], blobs[1]
    auto, scaled = (
        clone(learner).set_params(standardize=each).fit(X, y) for each in ("auto", True)
    )
    assert_allclose(auto.pairwise_distances(X), scaled.pairwise_distances(X), atol=1e-9)


@pytest.mark.parametrize("cells", [np.s_[0], np.s_[[0, 2, 4], 1]], ids=["row", "cells"])
def test_strays_move_little(learner, blobs, cells):
    X, y = blobs
    spoiled = X.copy()
    spoiled[cells] = -9999
    clean, found = (held_out_accuracy(one_nn(learner), rows, y) for rows in (X, spoiled))
    assert found > clean - 0.04 and spoiled.min() == -9999


@pytest.mark.parametrize("form", ["sparse", "mapped"])
def test_a_stray_beyond_the_sample_is_found_in_any_storage(form, rng, tmp_path):
    X = rng.normal(size=(30_000, 3))
    X[12_345, 1], y = 1e7, X[:, 0] > 0
    np.save(tmp_path / "rows.npy", X)
    stored = sparse.csr_array(X) if form == "sparse" else np.load(tmp_path / "rows.npy", "r")
    found = survey(stored if form == "sparse" else Blocks(stored))
    assert 12_345 not in found.numbers and found.unit_ratio < 1.5
    mended = found.mended(stored if form == "sparse" else Blocks(stored))[np.arange(len(y))]
    assert abs(mended).max() < 6 and (mended != X).sum() == 1


def test_what_counts_as_another_unit(raw_wine, rng):
    pixels, flags = load_digits().data, rng.random((500, 8)) < 0.1
    counts = sparse.csr_array(rng.poisson(3 / np.arange(1, 301), (500, 300)) * 1.0)
    incomes = np.c_[flags, rng.normal(4e4, 1e4, 500)]
    tables = raw_wine[0], incomes, sparse.csr_array(incomes), pixels, scale(pixels), flags * 1.0
    assert [survey(X).unit_ratio > 3 for X in tables] == [True] * 3 + [False] * 3
    assert all(survey(X).outliers is None for X in (*tables, counts))


def test_large_columns_that_matter_more_stay_large(blobs, rng):
    X, y = np.c_[blobs[0][:, :2], 0.05 * rng.normal(size=(400, 15))], blobs[1]
    auto, raw = (fastml.LMNN(standardize=each).fit(X, y) for each in ("auto", False))
    assert survey(X).unit_ratio > 3
    assert_array_equal(auto.components_, raw.components_)


def test_outputs_suit_a_float32_index(shifted, rng):
    X = [48.85, 2.35] + 0.02 * rng.random((400, 2))
    Z = shifted.fit(X, (X[:, 0] > 48.86) == (X[:, 1] > 2.36)).transform(X)
    assert shifted.offset_.shape == Z.shape[1:]
    assert np.linalg.norm(np.median(Z, axis=0)) < np.linalg.norm(Z.std(axis=0))
    if hasattr(shifted, "get_mahalanobis_matrix"):
        assert_allclose(Z + shifted.offset_, X @ shifted.components_.T)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_contrastive_formula_has_its_centre(normalize, blobs):
    X, y = blobs[0] + 5, blobs[1]
    metric = fastml.ContrastiveMetric(penalty=1.0, normalize=normalize).fit(X, y)
    Z = (X - metric.mean_) @ metric.components_.T
    lengths = np.linalg.norm(Z, axis=1, keepdims=True) if normalize else 1
    assert_allclose(metric.transform(X), Z / lengths, atol=1e-9)


def test_a_long_tail_among_columns_of_one_unit_is_fitted_as_it_is(rng):
    y = np.arange(600) % 3
    X = rng.normal(size=(3, 60))[y] + 2 * rng.standard_t(8, size=(600, 60))
    X[:, 0] = np.where(rng.random(600) < 0.03, 12, rng.normal(0, 0.1, 600))
    auto, given = (fastml.LMNN(standardize=s, early_stopping=False) for s in ("auto", False))
    assert_allclose(auto.fit(X, y).objective_, given.fit(X, y).objective_)
