import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastml


@pytest.fixture(params=["torch bfloat16", "torch gradients", "numpy bfloat16"])
def rows(request, iris):
    """Some rows in that form, and their values."""
    X = iris[0].astype(np.float32)
    if request.param == "numpy bfloat16":
        X = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
        return X, X.astype(np.float32)
    tensor = pytest.importorskip("torch").tensor(X, requires_grad=True)
    tensor = tensor.bfloat16() if request.param == "torch bfloat16" else tensor
    return tensor, tensor.detach().float().numpy()


def test_a_tensor_is_read_as_its_values(rows, iris):
    (given, X), y = rows, iris[1]
    for kind in (fastml.LFDA, fastml.AutoMetric, fastml.NCA, fastml.ContrastiveMetric):
        found = kind().fit(given, y).transform(given)
        assert_array_equal(found, kind().fit(X, y).transform(X), strict=True)
    model = fastml.MetricKNNClassifier().fit(given, y).add(given[:3], y[:3])
    assert_array_equal(model.predict_proba(given), model.predict_proba(X))
    assert fastml.retrieval_scores(given, y) == fastml.retrieval_scores(X, y)


def test_so_are_targets_and_weights(rows, iris):
    (given, X), y = rows, iris[1]
    for kind in (fastml.MetricKNNRegressor, fastml.AutoMetric, fastml.MLKR):
        found, expected = (kind().fit(X[:, :3], each[:, 3]) for each in (given, X))
        method = "predict" if kind is fastml.MetricKNNRegressor else "transform"
        assert_array_equal(getattr(found, method)(X[:, :3]), getattr(expected, method)(X[:, :3]))
    ends = np.column_stack([np.arange(150), np.arange(150)[::-1]])
    assert_array_equal(fastml.Pairs(ends, y == 1, given[:, 0]).weights, X[:, 0])
