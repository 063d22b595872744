import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from fastml._core.sampled_softmax import LOSSES
from fastml._core.threads import threads
from fastml._numerics.optimize.softmax import Batch, Sample, SampledLoss, softmax_terms

each_loss = pytest.mark.parametrize("loss", LOSSES)
each_distance = pytest.mark.parametrize("squared", [True, False])


def batch_loss(loss, sample, n_queries=None, squared=True, merged=False):
    batch = Batch.of(sample.targets, sample.weights_as(float), slice(n_queries), merged)
    terms, gradient = batch.terms(loss, sample.rows, squared=squared)
    return (batch.weights * terms).sum(), gradient


def draw(rng, loss, n, width=5, dtype=np.float64):
    targets = 100 + rng.normal(size=n) if loss == "squared_error" else rng.integers(4, size=n)
    return Sample((3 + rng.normal(size=(n, width))).astype(dtype), targets, rng.uniform(0.5, 2, n))


def log_choices(queries, candidates, own, squared):
    """Each query's log probability of each candidate, without the candidate's weight."""
    distances = cdist(queries, candidates.rows, "sqeuclidean")
    distances = distances if squared else np.sqrt(distances + 1e-4)
    weights = candidates.weights * (np.arange(len(candidates.rows)) != own[:, None])
    return -distances - logsumexp(-distances, b=weights, axis=1, keepdims=True), weights


def reference(loss, queries, candidates, own, squared):
    log_p, weights = log_choices(queries.rows, candidates, own, squared)
    if loss == "squared_error":
        return ((weights * np.exp(log_p)) @ candidates.targets - queries.targets) ** 2
    classmates = weights * (queries.targets[:, None] == candidates.targets)
    if loss == "contrastive":
        return -(classmates * log_p).sum(axis=1) / classmates.sum(axis=1)
    log_share = logsumexp(log_p, b=classmates, axis=1)
    return -log_share if loss == "log_share" else 1 - np.exp(log_share)


@each_loss
@each_distance
@pytest.mark.parametrize(("m", "n", "width"), [(7, 45, 3), (500, 61, 5), (30, 1100, 140)])
def test_terms_and_gradients_match_a_dense_reference(rng, dtype, loss, squared, m, n, width):
    queries, candidates = draw(rng, loss, m, width, dtype), draw(rng, loss, n, width, dtype)
    queries, candidates = (s._replace(rows=s.rows * 2 / width**0.5) for s in (queries, candidates))
    own = np.where(rng.random(m) < 0.5, rng.integers(n, size=m), -1)
    found = softmax_terms(loss, queries, candidates, own=own, squared=squared)
    tolerance = 2e-3 if dtype == np.float32 else 1e-6
    expected = reference(loss, queries, candidates, own, squared)
    assert_allclose(found.values, expected, rtol=tolerance, atol=tolerance / 100)

    def moved(dQ, dC):
        Q, C = queries._replace(rows=queries.rows + dQ), candidates.rows + dC
        return queries.weights @ reference(loss, Q, candidates._replace(rows=C), own, squared)

    dQ, dC = 1e-6 * rng.normal(size=(m, width)), 1e-6 * rng.normal(size=(n, width))
    for gradient, step, rise in (
        (found.by_queries, dQ, moved(dQ, 0) - moved(-dQ, 0)),
        (found.by_candidates, dC, moved(0, dC) - moved(0, -dC)),
    ):
        assert gradient.dtype == dtype
        scale = 1e-6 * np.linalg.norm(gradient)
        assert_allclose((gradient * step).sum(), rise / 2, atol=10 * tolerance * scale)


@each_loss
@each_distance
def test_a_merged_row_counts_as_its_copies(rng, loss, squared):
    counts = rng.integers(1, 4, size=30)
    rows, targets, _ = draw(rng, loss, 30)
    source = np.repeat(np.arange(30), counts)
    value, gradient = batch_loss(loss, Sample(rows, targets, counts), squared=squared, merged=True)
    expected, by_copy = batch_loss(loss, Sample(rows[source], targets[source]), squared=squared)
    assert_allclose(value, expected)
    assert_allclose(gradient, np.add.reduceat(by_copy, np.cumsum(counts) - counts), atol=1e-8)


@pytest.mark.parametrize("loss", ["contrastive", "log_share"])
def test_a_far_classmate_keeps_its_pull(dtype, loss):
    batch = Sample(np.array([[0], [1], [30]], dtype), np.array([0, 1, 0]))
    value, gradient = batch_loss(loss, batch, 1)
    assert_allclose(value, 899, rtol=1e-6)
    assert_allclose(gradient.ravel(), [-58, -2, 60], rtol=1e-5)


@each_loss
def test_a_query_with_nobody_to_pick_has_no_gradient(dtype, loss):
    n = 1 if loss == "squared_error" else 3
    value, gradient = batch_loss(loss, Sample(np.eye(n, dtype=dtype), np.arange(n)))
    assert value == (n if loss == "miss" else 0)
    assert not gradient.any()


def test_codes_beyond_float32_stay_distinct(rng):
    batch = draw(rng, "miss", 20, dtype=np.float32)
    large = batch._replace(targets=batch.targets + 2**30)
    assert batch_loss("miss", large)[0] == batch_loss("miss", batch)[0]


@each_loss
def test_threads_do_not_change_a_bit(rng, loss):
    batch, found = draw(rng, loss, 1500, 20, np.float32), []
    for count in (1, 3):
        with threads(count):
            found.append(batch_loss(loss, batch, 700, squared=False))
    assert found[0][0] == found[1][0]
    assert_array_equal(found[0][1], found[1][1])


def test_memory_is_far_below_queries_by_candidates(rng):
    batch = draw(rng, "miss", 6000, 4, np.float32)
    tracemalloc.start()
    batch_loss("miss", batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 6000 * 4 / 10


def test_a_position_outside_the_candidates_is_refused(rng):
    batch = draw(rng, "miss", 5)
    with pytest.raises(ValueError, match="position among the candidates"):
        softmax_terms("miss", batch, batch, own=np.arange(1, 6))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_sampled_loss_has_the_gradient_of_its_batch(rng, container):
    F, codes, weights = draw(rng, "log_share", 200)
    objective = SampledLoss("log_share", container(F), codes, weights, 20, 90)
    A, step = rng.normal(size=(5, 3)), 1e-6 * rng.normal(size=(5, 3))
    (_, gradient), (above, _), (below, _) = (
        objective(point, np.random.default_rng(1)) for point in (A, A + step, A - step)
    )
    assert_allclose((gradient * step).sum(), (above - below) / 2, rtol=1e-5)


def test_a_sample_of_every_row_is_the_mean_term(rng):
    F, codes, weights = batch = draw(rng, "miss", 50)
    value = SampledLoss("miss", F, codes, weights)(np.eye(5), rng)[0]
    terms = reference("miss", batch, batch, np.arange(50), True)
    assert_allclose(value, np.average(terms, weights=weights))
