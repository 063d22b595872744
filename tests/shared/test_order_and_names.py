"""The default's probabilities depend on neither the rows' order nor the classes' names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.preprocessing import normalize

from fastml import MetricKNNClassifier


def table_and_classes(kind, rng):
    X, y = make_classification(240, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
    if kind == "frame":
        X[::9, 1] = np.nan
        return pd.DataFrame(X, columns=list("abcdef")).assign(g=rng.choice(list("xyz"), 240)), y
    if kind in ("numbers", "ties"):
        return X if kind == "numbers" else X[:, :3].round(), y
    y = np.arange(240) % 12
    X = normalize(rng.normal(size=(12, 120))[y] + 3 * rng.normal(size=(240, 120)))
    return X if kind == "embeddings" else sparse.csr_array(X * (X > 0.1)), y


@pytest.mark.parametrize("kind", ["numbers", "ties", "frame", "embeddings", "sparse"])
def test_neither_order_nor_names_change_the_probabilities(kind, rng):
    X, y = table_and_classes(kind, rng)
    rows, train = getattr(X, "iloc", X), np.arange(180)

    def probabilities(train, y):
        model = MetricKNNClassifier().fit(rows[train], y[train])
        return model.predict_proba(rows[np.arange(180, 240)])

    expected = probabilities(train, y)
    for order in (rng.permutation(180), np.argsort(y[train], kind="stable")):
        assert_allclose(probabilities(order, y), expected, atol=1e-6)
    names = np.array(list("abcdefghijkl"))
    assert_allclose(probabilities(train, names[y]), expected, atol=1e-6)
    assert_allclose(probabilities(train, -y)[:, ::-1], expected, atol=1e-6)
