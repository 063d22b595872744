import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from fastml import geometry


def test_lemma_1_is_the_expected_square_of_the_score(rng):
    p = rng.dirichlet(np.ones(5))
    scores = np.vstack([np.eye(4), -np.ones(4)]) / p[:, None]  # d log p(outcome) / d theta
    assert_allclose(geometry.fisher_matrix(p[:4]), scores.T * p @ scores)
    with pytest.raises(ValueError, match="less than 1"):
        geometry.fisher_matrix([0.5, 0.5])


@pytest.mark.parametrize("similarity", ["gaussian", "angular"])
def test_lemma_3_against_numerical_jacobians(similarity, rng):
    x, anchors, widths = rng.normal(size=3), rng.normal(size=(7, 3)), rng.uniform(1, 3, 7)

    def s(point):
        if similarity == "gaussian":
            return np.exp(-np.sum((anchors - point) ** 2, axis=1) / widths)
        cosines = anchors @ point / np.linalg.norm(anchors, axis=1) / np.linalg.norm(point)
        return 1 - np.arccos(cosines) / np.pi

    def theta(point):
        return (s(point) / s(point).sum())[:-1]

    raw, chart = (np.array([reference.slope(f, x, axis) for axis in np.eye(3)]) for f in (s, theta))
    given = {"similarity": similarity, "width": widths}
    assert_allclose(geometry.proximity_pullback([x], anchors, **given)[0], raw @ raw.T, atol=1e-7)
    expected = chart @ geometry.fisher_matrix(theta(x)) @ chart.T
    assert_allclose(geometry.fisher_pullback([x], anchors, **given)[0], expected, atol=1e-7)


def test_only_the_fisher_pullback_is_zero_across_a_line_of_anchors():
    along, across = np.array([0.6, 0.8]), np.array([0.8, -0.6])
    anchors, X = np.outer(np.linspace(-2, 2, 9), along), [0.7 * across, along - across]
    assert_allclose(geometry.fisher_pullback(X, anchors) @ across, 0, atol=1e-12)
    assert np.all(along @ geometry.fisher_pullback(X, anchors) @ along > 0.1)
    assert np.all(across @ geometry.proximity_pullback(X, anchors) @ across > 0.1)
