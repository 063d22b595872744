import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.preprocessing import normalize as unit

import fastml
from fastml import ContrastiveMetric, Pairs, retrieval_scores
from fastml._methods.contrastive import choice, estimator
from fastml._methods.linear import principal
from fastml._tasks.tuples import draw_pairs


def topics(rng, n_classes, size, width=24):
    """Classes whose rows also vary, by much more, along four directions of style."""
    codes = np.repeat(np.arange(n_classes), size)
    X = rng.normal(size=(n_classes, width))[codes] + 0.5 * rng.normal(size=(len(codes), width))
    X[:, :4] += 4 * rng.normal(size=(len(codes), 4))
    return unit(X + 1), codes


def map_at_r(metric, X, y):
    return retrieval_scores(metric.transform(X) if metric else X, y)["map_at_r"]


def dense_objective(X, wanted, penalty, normalize, temperature=0.1):
    """As a function of A, for the weight `wanted[i, j]` of row i's picking row j."""
    X = X - X.mean(axis=0)
    length = np.sqrt(np.median((X**2).sum(axis=1)))

    def objective(A):
        A = A.reshape(X.shape[1], -1)
        Z = unit(X @ A) if normalize else X @ A / length
        logits = Z @ Z.T if normalize else -cdist(Z, Z, "sqeuclidean") / 2
        log_total = logsumexp(logits / temperature, b=1 - np.eye(len(X)), axis=1, keepdims=True)
        terms = wanted * (log_total - logits / temperature)
        return terms.sum() + penalty * ((A - np.eye(len(A))) ** 2).sum()

    return objective, length


def classmates(codes):
    same = (codes[:, None] == codes) * (1 - np.eye(len(codes)))
    return same / same.sum(axis=1, keepdims=True).clip(1)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("supervision", ["labels", "pairs"])
def test_the_fit_is_the_minimum_that_scipy_finds(rng, normalize, supervision):
    y = np.repeat(np.arange(6), 5)
    X = rng.normal(size=(6, 5))[y] + rng.uniform(0.3, 0.6, 5) * rng.normal(size=(30, 5))
    wanted = classmates(y)
    if supervision == "pairs":
        ends = np.column_stack([np.arange(29), np.arange(1, 30)])
        y = Pairs(ends, y[:-1] == y[1:], rng.uniform(0.5, 2, 29))
        wanted = np.diag(y.weights * y.similar, 1) + np.diag(y.weights * y.similar, -1)
    objective, length = dense_objective(X, wanted, 20.0, normalize)
    metric = ContrastiveMetric(penalty=20.0, normalize=normalize, tol=1e-10).fit(X, y)
    best = minimize(objective, np.eye(5).ravel(), method="L-BFGS-B")
    assert_allclose(metric.objective_, objective(metric.components_.T * length), rtol=1e-9)
    assert_allclose(metric.objective_, best.fun, rtol=1e-6)
    assert metric.objective_error_ == 0


def test_the_objective_counts_merged_copies(rng):
    X, y = (np.repeat(part, 3, axis=0) for part in topics(rng, 4, 5, width=5))
    metric = ContrastiveMetric(penalty=2.0, standardize=False).fit(X, y)
    objective, length = dense_objective(X, classmates(y), 2.0, True)
    assert_allclose(metric.objective_, objective(metric.components_.T * length), rtol=1e-4)


@pytest.mark.parametrize(("n_classes", "size"), [(10, 80), (400, 2)])
def test_batches_come_close_to_the_exact_fit(rng, n_classes, size):
    X, y = topics(rng, n_classes, size)
    start, exact, sampled = (
        ContrastiveMetric(penalty=penalty, max_queries=most, random_state=0).fit(X, y).objective_
        for penalty, most in ((1e9, None), (3.0, None), (3.0, 128))
    )
    assert sampled - exact < 0.05 * (start - exact)


def test_a_sample_of_a_mapped_file_estimates_the_objective(rng, monkeypatch, tmp_path):
    X, y = topics(rng, 10, 200, width=8)
    np.save(tmp_path / "rows.npy", X)
    monkeypatch.setattr(estimator, "MOST_SUMMED", 600)
    metric = ContrastiveMetric(penalty=3.0).fit(np.load(tmp_path / "rows.npy", "r"), y)
    objective, length = dense_objective(X, classmates(y), 3.0, True)
    exact = objective(metric.components_.T * length)
    assert 0 < abs(metric.objective_ - exact) < 3 * metric.objective_error_ < 0.05 * exact


@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("n_components", [None, 20])
def test_unseen_classes_are_found_better(rng, size, n_components):
    X, y = topics(rng, 120, size)
    metric = ContrastiveMetric(n_components, generalize="classes", random_state=0)
    metric.fit(X[y < 80], y[y < 80])
    assert map_at_r(metric, X[y >= 80], y[y >= 80]) > 0.3 + map_at_r(None, X[y >= 80], y[y >= 80])
    assert_allclose(np.linalg.norm(metric.transform(X), axis=1), 1)


def test_with_nothing_to_learn_the_cosine_is_kept(rng):
    y = np.repeat(np.arange(30), 4)
    X = 2 + np.eye(120)[y] * 30 + rng.normal(size=(120, 120))
    metric = ContrastiveMetric(random_state=0).fit(X, y)
    assert metric.penalty_ == np.inf
    assert_allclose(metric.transform(X), unit(X), atol=1e-12)


@pytest.mark.parametrize("only_matches", [False, True])
def test_pairs_teach_as_labels_do(rng, only_matches):
    X, y = topics(rng, 60, 10)
    pairs = draw_pairs(y[:400], 400, np.random.RandomState(0))
    pairs = pairs.subset(pairs.similar) if only_matches else pairs
    metric = ContrastiveMetric(generalize="classes", random_state=0).fit(X, pairs)
    assert map_at_r(metric, X[400:], y[400:]) > 0.3 + map_at_r(None, X[400:], y[400:])


def test_pairs_without_a_match_are_refused(iris):
    with pytest.raises(ValueError, match="similar pair of two different rows"):
        ContrastiveMetric().fit(iris[0], Pairs([[0, 0], [1, 2]], [True, False]))


@pytest.mark.parametrize("longest_span", [2048, 10])
def test_wide_sparse_rows_learn_as_dense_ones(rng, monkeypatch, longest_span):
    monkeypatch.setattr(principal, "_LONGEST_SPAN", longest_span)
    y = np.arange(200) % 5
    X = sparse.random(200, 5000, 0.002, random_state=0).toarray()
    X[np.arange(200), 3 * y + rng.integers(3, size=200)] = 0.5
    metric = ContrastiveMetric(8, penalty=0.3, tol=1e-3, random_state=0)
    fits = [clone(metric).fit(rows[:150], y[:150]) for rows in (sparse.csr_array(X), X)]
    scores = [map_at_r(fit, sparse.csr_array(X[150:]), y[150:]) for fit in fits]
    assert min(scores) > 0.3 + map_at_r(None, X[150:], y[150:])


@pytest.mark.parametrize("n_components", [None, 20])
def test_a_stream_of_new_classes_nears_the_whole_fit(rng, n_components):
    X, y = topics(rng, 440, 5)
    metric = ContrastiveMetric(n_components, penalty=3.0, random_state=0)
    whole = map_at_r(clone(metric).fit(X[:2000], y[:2000]), X[2000:], y[2000:])
    for rows in 2 * np.split(np.arange(2000), 40):
        metric.partial_fit(X[rows], y[rows])
    assert map_at_r(metric, X[2000:], y[2000:]) > whole - 0.03


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_a_stream_survives_saving_and_a_bad_batch(rng, tmp_path, begin):
    X, y = topics(rng, 30, 4)
    metric = getattr(ContrastiveMetric(random_state=0), begin)(X[:40], y[:40])
    before = metric.partial_fit(X[40:80], y[40:80]).components_
    metric.save(tmp_path / "model")
    copies = fastml.load(tmp_path / "model"), pickle.loads(pickle.dumps(metric))
    with pytest.raises(ValueError, match="only one class"):
        metric.partial_fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="features"):
        metric.partial_fit(X[:, :5], y)
    metric.partial_fit(X[80:], y[80:])
    assert not np.allclose(metric.components_, before)
    for copy in copies:
        assert_array_equal(copy.partial_fit(X[80:], y[80:]).components_, metric.components_)


def test_the_plain_metric_can_be_saved(tmp_path):
    metric = ContrastiveMetric().fit([[0.0], [1], [5]], [0, 0, 1])
    metric.save(tmp_path / "model")
    assert fastml.load(tmp_path / "model").penalty_ == np.inf


@pytest.mark.parametrize("normalize", [True, False])
def test_a_trial_map_has_the_stored_maps_distances(rng, normalize):
    X, queries = 3 + rng.normal(size=(2, 8, 30))
    frame, A = principal.Principal.of(X, None, standardize=True), rng.normal(size=(8, 8))
    trial, stored = frame.to_trial_map(A, normalize), frame.to_map(A, normalize)
    assert isinstance(trial, principal.TurnedMap)
    assert_allclose(*(cdist(m.transform(X), m.transform(queries)) for m in (trial, stored)))


@pytest.mark.filterwarnings("error")
def test_early_stopping_saves_a_fit_without_a_penalty(rng):
    y = np.tile(np.arange(40), 8)
    X = rng.normal(size=(40, 100))[y] + 1.5 * rng.normal(size=(320, 100))
    free, stopped = (
        ContrastiveMetric(penalty=0, early_stopping=stop, tol=1e-3).fit(X[:160], y[:160])
        for stop in (False, True)
    )
    plain = map_at_r(None, unit(X[160:]), y[160:])
    assert map_at_r(free, X[160:], y[160:]) < plain - 0.05
    assert map_at_r(stopped, X[160:], y[160:]) > plain - 0.01


@pytest.mark.parametrize("supervision", ["labels", "pairs"])
def test_the_penalty_of_many_rows_is_chosen_on_a_sample(rng, monkeypatch, supervision):
    monkeypatch.setattr(choice, "_MOST_QUERIES", 300)
    X, y = topics(rng, 500, 3)
    taught = y if supervision == "labels" else draw_pairs(y, 800, np.random.RandomState(0))
    assert map_at_r(ContrastiveMetric().fit(X, taught), X, y) > 0.3 + map_at_r(None, X, y)
