import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import distributions

from fastml.kernels import chi2_distances, fisher_distances

both = pytest.mark.parametrize(
    ("kernel", "slow"),
    [(fisher_distances, reference.fisher_by_chord), (chi2_distances, reference.chi2)],
)


@both
def test_every_edge_of_a_vector_or_tile(rng, dtype, kernel, slow):
    shapes = [(7, 19, k) for k in reference.WIDTHS]
    shapes += [(n, m, 5) for n, m in zip(reference.HEIGHTS, reference.HEIGHTS[::-1], strict=True)]
    for n, m, k in shapes:
        P, Q = distributions(rng, n, k, dtype), distributions(rng, m, k, dtype)
        found = kernel(P, Q)
        assert found.dtype == dtype
        assert_allclose(found, slow(P, Q), atol=reference.tolerance(dtype))


def test_fisher_is_the_papers_arccos(rng, simd_level):
    P, Q = rng.dirichlet(np.full(4, 0.2), 200), rng.dirichlet(np.full(4, 0.2), 200)
    assert_allclose(fisher_distances(P, Q), reference.fisher(P, Q), atol=1e-10)


@both
def test_empty_bins(dtype, kernel, slow):
    P = np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0]], dtype)
    assert_allclose(kernel(P), slow(P, P), atol=reference.tolerance(dtype))


def test_near_pairs_keep_their_digits(rng, dtype):
    P = distributions(rng, 50, 30)
    Q = 0.999 * P + 0.001 * distributions(rng, 50, 30)
    found = fisher_distances(P.astype(dtype), Q.astype(dtype)).diagonal()
    assert_allclose(found, reference.fisher_by_chord(P, Q).diagonal(), rtol=1e-3)


@pytest.mark.parametrize("metric", [fisher_distances, lambda P: np.sqrt(chi2_distances(P))])
def test_is_a_metric(rng, dtype, metric):
    D = metric(rng.dirichlet(np.full(6, 0.3), 70).astype(dtype))
    assert_array_equal(D, D.T)
    assert_array_equal(D.diagonal(), 0)
    assert np.all(D[:, None] <= D[:, :, None] + D + reference.tolerance(dtype))


@both
def test_threads_do_not_change_the_result(rng, kernel, slow):
    P = distributions(rng, 700, 20)
    assert_array_equal(kernel(P, n_threads=1), kernel(P, n_threads=3))
